//! The options of a measurement, and their help.

use crate::commands::arguments::{self, usage_error};
use crate::commands::flags::flags_of;
use crate::diagnosis::Result;
use crate::settings::Transport;
use getopts::{Matches, Options};
use std::ffi::OsString;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Client,
    Server,
    Both,
}

/// Name, value, who takes it, and help.
#[rustfmt::skip]
const OPTIONS: [(&str, &str, Side, &str); 18] = [
    ("op", "OP", Side::Client, "send, write or read (default send)"),
    ("window", "N", Side::Client, "keep N messages in flight, and report bandwidth (up to 4096)"),
    ("reliable", "", Side::Client, "on uc and ud, resend until every message has arrived in order"),
    ("duration", "TIME", Side::Client, "run each size this long instead of -n times: 10, 500ms, 2m"),
    ("warmup", "N", Side::Client, "exchanges before the measured ones (default a tenth of -n, up to 100)"),
    ("histogram", "", Side::Client, "draw the distribution of round trips"),
    ("max-p99", "TIME", Side::Client, "fail if p99 is longer: 20 (microseconds), 1.5ms"),
    ("max-loss", "P", Side::Client, "fail only if more is lost: 0.01 or 1% (default 0)"),
    ("max-gap", "TIME", Side::Client, "fail if nothing is heard for longer: 50 (milliseconds), 2s"),
    ("min-bw", "RATE", Side::Client, "fail if the largest size is slower, in bits a second: 370G, 900M"),
    ("tclass", "N", Side::Both, "traffic class: DSCP times 4, plus ECN (default 0)"),
    ("flow-label", "N", Side::Both, "flow label, from which RoCE v2 takes its UDP source port (default 0)"),
    ("hop-limit", "N", Side::Both, "hop limit on InfiniBand; on RoCE the route usually sets it (default 64)"),
    ("pkey-index", "N", Side::Both, "index in the port's partition table (default 0)"),
    ("bind", "ADDRESS", Side::Both, "local IP address for TCP"),
    ("timeout", "SECONDS", Side::Both, "give up after this long without progress; 0 never does (default 10)"),
    ("json", "", Side::Both, "print one JSON object for each size"),
    ("forever", "", Side::Server, "serve one client after another"),
];

/// `None` after showing the help that was asked for.
pub fn parse(transport: Transport, arguments: &[OsString]) -> Result<Option<Matches>> {
    let brief = format!(
        "Usage: ibv_pingpong {transport} [OPTIONS]         be the server\n       \
         ibv_pingpong {transport} [OPTIONS] HOST    measure the link to the server on HOST\n\n\
         HOST/DEVICE picks the server's device. The server follows the client's options.\n\
         --size also takes 4k, 1M and ranges such as 8..1M."
    );
    let Some(matches) = arguments::parse(options(transport), &brief, arguments, 1)? else {
        return Ok(None);
    };
    let host = matches.free.first();
    let (other, whose) = match host {
        Some(_) => (Side::Server, "the server, which has no HOST"),
        None => (Side::Client, "the client, which names a HOST"),
    };
    for (name, _, side, _) in OPTIONS {
        if side == other && matches.opt_present(name) {
            return Err(usage_error(format!("--{name} is for {whose}")));
        }
    }
    Ok(Some(matches))
}

fn options(transport: Transport) -> Options {
    let mut options = Options::new();
    let classic = flags_of(transport).map(|flag| {
        (
            flag.short.to_string(),
            flag.long,
            flag.value.map(str::to_uppercase),
            flag.measuring_help(transport),
        )
    });
    let own = OPTIONS.iter().map(|&(long, value, _, help)| {
        (String::new(), long, (!value.is_empty()).then(|| value.into()), help.into())
    });
    for (short, long, value, help) in classic.chain(own) {
        match value {
            Some(value) => options.optmulti(&short, long, &help, &value.replace("GID ", "")),
            None => options.optflagmulti(&short, long, &help),
        };
    }
    options
}
