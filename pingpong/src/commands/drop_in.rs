//! `ibv_rc_pingpong` and its four siblings.

use super::flags::{Flag, FlagValues, flags_of};
use super::getopt;
use super::output::{self, complain, print};
use crate::diagnosis::{Diagnosis, Dialect, Finding, Result};
use crate::peer::Record;
use crate::session::{LocalEndpoint, Observer, Outcome, Prepared, handshake, xsrq};
use crate::settings::Transport;
use crate::stall_limit::StallLimit;
use crate::verbs::XrcAddress;
use std::ffi::CStr;
use std::fmt::Write;
use std::net::Ipv6Addr;
use std::process::ExitCode;

pub fn drop_in(transport: Transport) -> ExitCode {
    let Some((values, host)) = parse(transport) else {
        print(usage(transport));
        return output::exit_status(Ok(ExitCode::FAILURE), ExitCode::FAILURE);
    };
    let dialect = if transport == Transport::Xrc { Dialect::Xsrq } else { transport.dialect() };
    let outcome = match run(values, host.as_deref()) {
        Ok(report) => {
            print_pass(&report);
            Ok(ExitCode::SUCCESS)
        }
        Err(error) => Err(error.in_dialect(dialect)),
    };
    output::exit_status(outcome, ExitCode::FAILURE)
}

/// Returns the flags and the host, or `None` where the original shows its usage.
fn parse(transport: Transport) -> Option<(FlagValues, Option<String>)> {
    let mut values = FlagValues::new(transport);
    if transport == Transport::Xrc {
        values.settings.iterations = 5;
    }
    let mut surprises = Vec::new();
    let apply = |flag: &Flag, text: &CStr| {
        match (flag.short, flag.value) {
            (_, None) => values.switch_on(flag),
            ('d', _) => values.local.device = Some(text.to_string_lossy().into_owned()),
            _ => {
                let (number, is_whole) = getopt::leading_number(text);
                let Some(value) = values.set(flag, number) else { return false };
                if !is_whole || value != number {
                    let text = text.to_string_lossy().into_owned();
                    surprises.push(Finding::ReadAs { flag: flag.short, text, value });
                }
            }
        }
        true
    };
    let flags: Vec<&Flag> = flags_of(transport).collect();
    let mut operands = getopt::parse(&flags, apply)?;
    if operands.len() > 1 {
        return None;
    }
    for finding in surprises {
        output::note(finding);
    }
    Some((values, operands.pop()))
}

fn usage(transport: Transport) -> String {
    let program = std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
    let clients = if transport == Transport::Xrc { "its clients" } else { "one client" };
    let mut text = format!(
        "Usage:\n  {program}            be the server: wait for {clients}\n  \
         {program} <host>     be the client of the server on <host>\n\nOptions:\n"
    );
    for flag in flags_of(transport) {
        let value = match (flag.short, transport) {
            ('l', Transport::Ud) => Some("SL"),
            _ => flag.value,
        };
        let name = value.map_or(flag.long.into(), |value| format!("{}=<{value}>", flag.long));
        let _ = writeln!(text, "  -{}, --{name:<21} {}", flag.short, flag.help(transport));
    }
    text
}

/// Returns the lines of a pass. Scripts take them alone as proof, so they are printed only once
/// nothing more can fail.
fn run(mut values: FlagValues, host: Option<&str>) -> Result<String> {
    values.local.stall_limit = StallLimit::from_environment()?;
    let (local, settings) = values.finish()?;
    if settings.transport == Transport::Xrc {
        xsrq::run(local, settings, host, &mut XsrqConsole)?;
        return Ok("success\n".into());
    }
    let console = &mut Console(settings.transport);
    let mut endpoint = LocalEndpoint::open(local, settings)?;
    if let Some(warning) = &endpoint.warning {
        complain(format_args!("{warning}\n"));
    }
    let connection = match host {
        Some(host) => handshake::call_for_pingpong(&mut endpoint, host, console)?,
        None => {
            let listener = endpoint.listen(console)?;
            handshake::accept_one_pingpong(&mut endpoint, listener, console)?
        }
    };
    let mut prepared = Prepared::new(&mut endpoint, connection, console)?;
    let outcome = prepared.run(&mut endpoint, settings.iterations.into(), None)?;
    for diagnosis in &outcome.notes {
        output::note(diagnosis.clone());
    }

    let mut report = figures(settings.size, settings.iterations, &outcome);
    if settings.check && !outcome.checked {
        let pages = endpoint.close_and_check_pages()?;
        report.extend(pages.iter().map(|page| format!("invalid data in page {page}\n")));
    } else {
        endpoint.close()?;
    }
    Ok(report)
}

/// The originals pass even if they cannot print.
fn print_pass(report: &str) {
    print(report);
    if let Err(error) = output::all_written() {
        for diagnosis in error.diagnoses() {
            output::note(diagnosis.clone());
        }
    }
}

fn figures(size: u32, iterations: u32, outcome: &Outcome) -> String {
    let bytes = u64::from(size) * u64::from(iterations) * 2;
    let micros = (outcome.elapsed.as_secs_f64() * 1e6).max(1e-3);
    let seconds = micros / 1e6;
    let rate = bytes as f64 * 8.0 / micros;
    let each = micros / f64::from(iterations);
    format!(
        "{bytes} bytes in {seconds:.2} seconds = {rate:.2} Mbit/sec\n\
         {} iters in {seconds:.2} seconds = {each:.2} usec/iter\n{}",
        iterations as i32,
        outcome.gaps.as_ref().map(output::gap_lines).unwrap_or_default()
    )
}

struct Console(Transport);

impl Observer for Console {
    fn local(&mut self, records: &[Record]) {
        let separator = if self.0 == Transport::Ud { ':' } else { ',' };
        print(address_lines("local address: ", separator, records));
    }

    fn remote(&mut self, records: &[Record]) {
        print(address_lines("remote address:", ',', records));
    }

    fn note(&mut self, diagnosis: Diagnosis) {
        output::note(diagnosis);
    }
}

struct XsrqConsole;

impl Observer for XsrqConsole {
    fn note(&mut self, diagnosis: Diagnosis) {
        output::note(diagnosis);
    }
}

impl xsrq::XsrqObserver for XsrqConsole {
    fn address(&mut self, whose: &str, record: &Record, XrcAddress { target, srq }: &XrcAddress) {
        let Record { lid, qpn, psn, .. } = record;
        let gid = as_inet_ntop(record.gid);
        print(format_args!(
            "{whose:>8}: LID {lid:04x}, QPN RECV {target:06x} SEND {qpn:06x}, PSN {psn:06x}, \
             SRQN {srq:06x}, GID {gid}\n"
        ));
    }

    fn warn(&mut self, line: &str) {
        complain(format_args!("{line}\n"));
    }
}

fn address_lines(label: &str, separator: char, records: &[Record]) -> String {
    let line = |Record { lid, qpn, psn, gid }: &Record| {
        format!(
            "  {label} LID {lid:#06x}, QPN {qpn:#08x}, PSN {psn:#08x}{separator} GID {}\n",
            as_inet_ntop(*gid)
        )
    };
    records.iter().map(line).collect()
}

/// glibc also writes an address that starts with exactly 96 zero bits in IPv4's notation.
fn as_inet_ntop(gid: Ipv6Addr) -> String {
    match (gid.segments(), gid.to_ipv4()) {
        ([0, 0, 0, 0, 0, 0, 1..=0xffff, _], Some(compatible)) => format!("::{compatible}"),
        _ => gid.to_string(),
    }
}

#[test]
fn gids_print_as_glibc_prints_them() {
    for text in
        ["::", "::1", "::1.2.3.4", "::ffff:198.51.100.1", "fe80::2:c903:1:2", "1:0:2:3:4:5:6:7"]
    {
        assert_eq!(as_inet_ntop(text.parse().unwrap()), text);
    }
}

#[test]
fn the_figures_count_both_ways() {
    let elapsed = std::time::Duration::from_millis(500);
    assert_eq!(
        figures(4096, 1000, &Outcome { elapsed, ..Outcome::default() }),
        "8192000 bytes in 0.50 seconds = 131.07 Mbit/sec\n\
         1000 iters in 0.50 seconds = 500.00 usec/iter\n"
    );
}
