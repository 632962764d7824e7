//! The options of a measurement, and their help.

use super::perftest;
use crate::commands::arguments::{parse_grouped, usage_error};
use crate::commands::flags::measuring_flags;
use crate::diagnosis::Result;
use crate::settings::Transport;
use Entry::*;
use getopts::{Matches, Options};
use std::ffi::OsString;

/// Each but the first has a name, a value and its help, and is named for who takes it.
#[derive(Clone, Copy)]
enum Entry {
    /// One of the originals' flags, on the transports that have it.
    Classic(char),
    Client(&'static str, &'static str, &'static str),
    Server(&'static str, &'static str, &'static str),
    Both(&'static str, &'static str, &'static str),
}

#[rustfmt::skip]
const GROUPS: [(&str, &[Entry]); 7] = [
    ("Common", &[
        Classic('d'), Classic('s'), Classic('n'),
        Client("duration", "TIME", "run each size this long instead of -n times: 10, 500ms, 2m"),
        Client("op", "OP", "send, write, read, fetch-add or compare-swap (default send)"),
        Client("window", "N", "keep N messages in flight, and report bandwidth (up to 4096)"),
        Classic('c'),
        Both("json", "", "print one JSON object for each size"),
    ]),
    ("Traffic", &[
        Classic('q'),
        Client("bidirectional", "", "send both ways at once, -n each way, with a --window of 64 by default"),
        Client("watch", "", "see each write arrive in memory, as perftest does, and not as a completion"),
        Client("reliable", "", "on uc and ud, resend until every message has arrived in order"),
        Client("rate", "RATE", "with --window, send no faster: 10G in bits a second, or 100kpps in messages"),
        Client("warmup", "N", "exchanges before the measured ones (default a tenth of -n, up to 100)"),
    ]),
    ("Figures and health checks", &[
        Client("interval", "TIME", "also print a row for each stretch this long: 1, 100ms"),
        Client("histogram", "", "draw the distribution of round trips"),
        Classic('t'),
        Client("max-p99", "TIME", "fail if p99 is longer: 20 (microseconds), 1.5ms"),
        Client("max-loss", "P", "fail only if more is lost: 0.01 or 1% (default 0)"),
        Client("max-gap", "TIME", "fail if nothing is heard for longer: 50 (milliseconds), 2s"),
        Client("min-bw", "RATE", "fail if the largest size is slower, in bits a second: 370G, 900M"),
    ]),
    ("The path", &[
        Classic('i'), Classic('g'), Classic('m'), Classic('l'),
        Client("cm", "", "connect through rdma_cm, as iWARP does by itself"),
        Both("tclass", "N", "traffic class: DSCP times 4, plus ECN (default 0)"),
        Both("flow-label", "N", "flow label, from which RoCE v2 takes its UDP source port (default 0)"),
        Both("hop-limit", "N", "hop limit on InfiniBand; on RoCE the route usually sets it (default 64)"),
        Both("pkey-index", "N", "index in the port's partition table (default 0)"),
    ]),
    ("Queues", &[
        Classic('e'), Classic('r'), Classic('N'),
        Client("inline", "BYTES", "send messages up to this size inline, and no others (default: up to about 200)"),
        Client("qp-timeout", "N", "resend after 4.096 us times 2 to this power; 0 never does (default 14)"),
        Client("retry", "N", "resend so many times before failing, 0 to 7 (default 7)"),
    ]),
    ("Memory and cores", &[
        Both("cpu", "N|auto", "run on that core, or on one near the adapter, with buffers from its node"),
        Client("hugepages", "", "keep the buffers in huge pages"),
        Classic('o'), Classic('O'), Classic('P'), Classic('j'), Classic('U'),
    ]),
    ("Meeting the peer", &[
        Classic('p'),
        Both("bind", "ADDRESS", "local IP address for TCP"),
        Both("timeout", "SECONDS", "give up after this long without progress; 0 never does (default 10)"),
        Server("forever", "", "serve one client after another"),
    ]),
];

/// `None` after showing the help that was asked for.
pub fn parse(transport: Transport, arguments: &[OsString]) -> Result<Option<Matches>> {
    let brief = format!(
        "Usage: ibv_pingpong {transport} [OPTIONS]         be the server\n       \
         ibv_pingpong {transport} [OPTIONS] HOST    measure the link to the server on HOST\n\n\
         HOST/DEVICE picks the server's device. The server follows the client's options."
    );
    let (mut options, mut headings) = (Options::new(), Vec::new());
    for (heading, entries) in GROUPS {
        let added = entries.iter().filter_map(|entry| entry.add_to(&mut options, transport));
        headings.push((heading, added.count()));
    }
    let parsed = parse_grouped(transport.name(), options, &brief, &headings, arguments, 1);
    let Some(matches) = parsed.map_err(|error| perftest::hints(arguments).unwrap_or(error))? else {
        return Ok(None);
    };
    if matches.free.first().is_some_and(|host| perftest::is_a_value(host)) {
        perftest::hints(arguments).map_or(Ok(()), Err)?;
    }
    for entry in GROUPS.iter().flat_map(|(_, entries)| *entries) {
        let (name, whose) = match (entry, matches.free.first()) {
            (Server(name, ..), Some(_)) => (name, "the server, which has no HOST"),
            (Client(name, ..), None) => (name, "the client, which names a HOST"),
            _ => continue,
        };
        if matches.opt_present(name) {
            return Err(usage_error(transport.name(), format!("--{name} is for {whose}")));
        }
    }
    Ok(Some(matches))
}

impl Entry {
    /// `None` if that transport lacks it.
    fn add_to(self, options: &mut Options, transport: Transport) -> Option<()> {
        let (short, long, value, help) = match self {
            Classic(short) => {
                let flag = measuring_flags(transport).find(|flag| flag.short == short)?;
                let value = flag.value.unwrap_or_default().to_uppercase().replace("GID ", "");
                (short.to_string(), flag.long, value, flag.measuring_help(transport))
            }
            Client(long, value, help) | Server(long, value, help) | Both(long, value, help) => {
                (String::new(), long, value.into(), help.into())
            }
        };
        match &*value {
            "" => options.optflagmulti(&short, long, &help),
            value => options.optmulti(&short, long, &help, value),
        };
        Some(())
    }
}
