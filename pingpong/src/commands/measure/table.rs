//! Showing measurements: as a table, a histogram or JSON.

use crate::commands::output::{self, complain, gap_lines, print, print_json};
use crate::diagnosis::{Circumstances, Diagnosis, Finding, Result};
use crate::measure::{Measurement, Report, Row};
use crate::os::InterruptGuard;
use crate::peer::Record;
use crate::run::{Bar, RoundTrips};
use crate::session::Observer;
use std::io::IsTerminal;
use std::time::Duration;

#[derive(Default)]
pub struct Table {
    json: bool,
    histogram: bool,
    headed: bool,
    progress_shown: bool,
    /// Until the two sides have met, Ctrl-C simply ends the process.
    interrupts: Option<InterruptGuard>,
}

impl Table {
    pub fn new(json: bool, histogram: bool) -> Self {
        Self { json, histogram, ..Self::default() }
    }

    /// Returns its verdict.
    pub fn conclude(&mut self, Measurement { rows, verdict }: Measurement) -> Result<()> {
        self.clear_progress();
        let shown = rows.last().is_some_and(|row| !row.complete);
        if let (Err(error), false) = (&verdict, shown || self.json) {
            if let Some(circumstances) = error.circumstances() {
                show_counters(circumstances);
            }
        }
        verdict
    }

    fn clear_progress(&mut self) {
        if std::mem::take(&mut self.progress_shown) {
            complain("\r\x1b[K");
        }
    }
}

impl Observer for Table {
    fn note(&mut self, diagnosis: Diagnosis) {
        self.clear_progress();
        output::note(diagnosis);
    }
}

impl Report for Table {
    fn connected(&mut self) {
        self.interrupts = Some(InterruptGuard::install(libc::SIGINT));
    }

    fn progress(&mut self, size: u32, count: u64, elapsed: Duration) {
        if elapsed >= Duration::from_secs(1) && std::io::stderr().is_terminal() {
            complain(format_args!("\rsize {size}: {count} done in {} s\x1b[K", elapsed.as_secs()));
            self.progress_shown = true;
        }
    }

    fn row(&mut self, row: &Row) {
        self.clear_progress();
        if self.json {
            return print_json(row);
        }
        let (names, cells): (Vec<_>, Vec<_>) = columns(row).into_iter().unzip();
        if !std::mem::replace(&mut self.headed, true) {
            print(title(row) + &names.join(" ") + "\n");
        }
        let ending = if row.complete { "\n" } else { "  until the failure\n" };
        print(cells.join(" ") + ending + &row.gaps.as_ref().map(gap_lines).unwrap_or_default());
        if let Some(times) = row.rtt_ns.as_ref().filter(|_| self.histogram) {
            print(histogram(times));
            self.headed = false;
        }
        show_counters(&row.circumstances);
    }
}

/// As notes, so that the table keeps its shape.
fn show_counters(circumstances: &Circumstances) {
    let Circumstances { host, device, remote_host, remote_device, counters, .. } =
        circumstances.clone();
    for side in
        [(Some(host), device, counters.local), (remote_host, remote_device, counters.remote)]
    {
        if let (Some(host), Some(device), Some(moved)) = side {
            if !moved.is_empty() {
                output::note(Finding::CountersMoved { host, device, moved });
            }
        }
    }
}

fn title(row: &Row) -> String {
    let (transport, device) =
        (row.transport, row.circumstances.device.as_deref().unwrap_or_default());
    let [local, remote] = [&row.local, &row.remote].map(|record: &Record| {
        if record.has_gid() { record.gid.to_string() } else { format!("LID {}", record.lid) }
    });
    let (op, reliable) = (row.op.name(), if row.reliable { ", reliable" } else { "" });
    let checked = if row.checked { ", every byte checked" } else { "" };
    let what = match (row.seconds, row.window) {
        (None, _) => "served; the client has the figures".into(),
        (_, 1) => "whole round trips, in microseconds".into(),
        (_, window) => format!("one way, with {window} messages in flight"),
    };
    let mtu = row.circumstances.mtu.map(|mtu| format!(", MTU {mtu}")).unwrap_or_default();
    format!("{transport} {op} on {device}, {local} to {remote}{mtu}{reliable}{checked}: {what}\n")
}

/// Each one's name and value, padded alike.
fn columns(row: &Row) -> Vec<(String, String)> {
    let figure = |name: &str, width: usize, decimals: usize, value: Option<f64>| {
        let text = value.map_or("-".into(), |value| format!("{value:.decimals$}"));
        (format!("{name:>width$}"), format!("{text:>width$}"))
    };
    let count = |name: &str, width: usize, count: u64| figure(name, width, 0, Some(count as f64));
    let mut columns = vec![count("bytes", 10, row.size.into()), count("iters", 9, row.iters)];
    if row.seconds.is_some() && row.window == 1 {
        let times =
            row.rtt_ns.as_ref().map(|at| [at.min, at.p50, at.p99, at.p999, at.max, at.mean]);
        for (index, name) in ["min", "median", "p99", "p99.9", "max", "mean"].iter().enumerate() {
            columns.push(figure(name, 9, 2, times.map(|times| times[index] as f64 / 1e3)));
        }
    } else if row.seconds.is_some() {
        columns.push(figure("messages/s", 12, 0, row.messages_per_s));
    }
    columns.extend(row.seconds.map(|_| figure("Mbit/s", 11, 2, row.mbit_per_s)));
    if !row.transport.service().resends() {
        columns.push(figure("lost", 7, 0, row.lost.map(|count| count as f64)));
        columns.push(figure("duplicates", 10, 0, row.duplicates.map(|count| count as f64)));
        columns.push(figure("reordered", 9, 0, row.reordered.map(|count| count as f64)));
    }
    columns.extend(row.reliable.then(|| count("retransmits", 11, row.retransmits)));
    columns
}

fn histogram(times: &RoundTrips) -> String {
    const WIDTH: u64 = 50;
    let most = times.histogram.iter().map(|bar| bar.count).max().unwrap_or(1);
    let line = |Bar { up_to, count }| {
        let bar = "#".repeat((count * WIDTH).div_ceil(most) as usize);
        format!("  up to {:>10.2} us {count:>10} {bar}", up_to as f64 / 1e3).trim_end().to_owned()
            + "\n"
    };
    times.histogram.map(line).concat()
}
