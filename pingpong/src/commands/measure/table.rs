//! Showing measurements: as a table, a histogram or JSON.

use super::columns::{self, Column, Style};
use super::{heading, paths};
use crate::causes::paths::OneWayPaths;
use crate::commands::output::{self, complain, gap_lines, print, print_json};
use crate::diagnosis::{Circumstances, Diagnosis, Finding, Result};
use crate::measure::{IntervalRow, Measurement, Report, Row};
use crate::os::InterruptGuard;
use crate::run::{Bar, RoundTrips};
use crate::session::Observer;
use std::io::IsTerminal;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Sizes,
    Intervals,
}

#[derive(Default)]
pub struct Table {
    json: bool,
    histogram: bool,
    style: Style,
    under: Option<Section>,
    progress_shown: bool,
    /// Until the two sides have met, Ctrl-C simply ends the process.
    interrupts: Option<InterruptGuard>,
}

impl Table {
    pub fn new(json: bool, histogram: bool) -> Self {
        let style = if std::io::stdout().is_terminal() { Style::Terminal } else { Style::Piped };
        Self { json, histogram, style, ..Self::default() }
    }

    /// Shows what a failure's row has not shown, and returns the verdict.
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

    fn print(
        &mut self,
        under: Section,
        heading: impl FnOnce() -> String,
        columns: Vec<Column>,
        ending: &str,
    ) {
        let (names, cells): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        if self.under.replace(under) != Some(under) {
            print(heading() + &names.join(" ") + "\n");
        }
        print(cells.join(" ") + ending + "\n");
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
    fn paths(&mut self, found: &OneWayPaths) {
        if self.json {
            for line in paths::json_lines(found) {
                print_json(&line);
            }
        } else {
            print(paths::text(found));
        }
    }

    fn connected(&mut self) {
        self.interrupts = Some(InterruptGuard::install(libc::SIGINT));
    }

    fn progress(&mut self, size: u32, count: u64, elapsed: Duration) {
        if elapsed >= Duration::from_secs(1) && std::io::stderr().is_terminal() {
            complain(format_args!("\rsize {size}: {count} done in {} s\x1b[K", elapsed.as_secs()));
            self.progress_shown = true;
        }
    }

    fn interval(&mut self, row: &IntervalRow) {
        self.clear_progress();
        if self.json {
            return print_json(row);
        }
        let heading = || heading::of_intervals(&row.setup);
        self.print(Section::Intervals, heading, columns::of_interval(row, self.style), "");
    }

    fn row(&mut self, row: &Row) {
        self.clear_progress();
        if self.json {
            return print_json(row);
        }
        let style = self.style;
        let ending = match (row.complete, style) {
            (true, _) => "",
            (false, Style::Piped) => "  until the failure",
            (false, Style::Terminal) => "\n  until the failure",
        };
        self.print(
            Section::Sizes,
            || heading::of_sizes(row, style),
            columns::of_size(row, style),
            ending,
        );
        if style == Style::Terminal {
            print(columns::remarks(row));
        }
        print(row.gaps.as_ref().map(gap_lines).unwrap_or_default());
        if let (true, Some(times)) = (self.histogram, &row.rtt_ns) {
            print(histogram(times, style));
            self.under = None;
        }
        show_counters(&row.circumstances);
    }
}

/// The counters are shown as notes, so that the table keeps its shape.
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

fn histogram(times: &RoundTrips, style: Style) -> String {
    let width = if style == Style::Piped { 50 } else { 46 };
    let most = times.histogram.iter().map(|bar| bar.count).max().unwrap_or(1);
    let line = |Bar { up_to, count }| {
        let bar = "#".repeat((count * width).div_ceil(most) as usize);
        format!("  up to {:>10.2} us {count:>10} {bar}", up_to as f64 / 1e3).trim_end().to_owned()
            + "\n"
    };
    times.histogram.map(line).concat()
}
