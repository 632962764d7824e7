//! Showing measurements: as a table, a histogram or JSON, and holding them to their limits.

use super::drop_in::gap_lines;
use super::output::{self, complain, print};
use super::tool::SCHEMA;
use crate::diagnosis::{Diagnosis, Error, Finding, Kind, Result};
use crate::measure::{Report, Row, Samples};
use crate::peer::Record;
use crate::session::{Observer, Opened};
use serde_json::{Value, json};
use std::io::IsTerminal;
use std::time::Duration;

#[derive(Default)]
pub struct Table {
    pub max_p99: Option<Duration>,
    pub max_loss: f64,
    json: bool,
    histogram: bool,
    headed: bool,
    on_terminal: bool,
    progress_shown: bool,
    breaches: Vec<Finding>,
}

impl Table {
    pub fn new(json: bool, histogram: bool) -> Self {
        Self { json, histogram, on_terminal: std::io::stderr().is_terminal(), ..Self::default() }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    pub fn start_over(&mut self) {
        self.headed = false;
    }

    pub fn listening(&self, side: &Opened, port: u16) {
        let line = format!(
            "{} on {}: waiting for a client on port {port}\n",
            side.config.settings.transport,
            side.port.adapter().name()
        );
        if self.json { complain(line) } else { print(line) }
    }

    pub fn clear_progress(&mut self) {
        if std::mem::take(&mut self.progress_shown) {
            complain("\r\x1b[K");
        }
    }

    pub fn verdict(&self) -> Result<()> {
        if self.breaches.is_empty() {
            Ok(())
        } else {
            Err(Error::new(Kind::Limit).because_all(self.breaches.clone()))
        }
    }

    fn judge(&mut self, row: &Row) {
        if row.elapsed.is_some() && row.loss() > self.max_loss {
            self.breaches.push(Finding::LossAboveLimit {
                lost: row.lost(),
                sent: row.counts.sent,
                allowed: self.max_loss,
            });
        }
        let Some(allowed) = self.max_p99 else { return };
        match row.round_trips.as_ref().map(|samples| Duration::from_nanos(samples.quantile(0.99))) {
            Some(p99) if p99 > allowed => self.breaches.push(Finding::SlowerThanLimit {
                size: row.size,
                p99_ns: p99.as_nanos() as u64,
                allowed_ns: allowed.as_nanos() as u64,
            }),
            Some(_) => {}
            None => self.breaches.push(Finding::NoRoundTrips),
        }
    }
}

impl Observer for Table {
    fn note(&mut self, diagnosis: Diagnosis) {
        self.clear_progress();
        // A health check must not pass on the part that somebody else let it run.
        if diagnosis == Finding::CutShort.into() && (self.max_p99.is_some() || self.max_loss > 0.0)
        {
            self.breaches.push(diagnosis.finding);
        } else {
            output::note(diagnosis);
        }
    }
}

impl Report for Table {
    fn progress(&mut self, size: u32, done: u64, elapsed: Duration) {
        if self.on_terminal && elapsed >= Duration::from_secs(1) {
            complain(format_args!("\rsize {size}: {done} done in {} s\x1b[K", elapsed.as_secs()));
            self.progress_shown = true;
        }
    }

    fn row(&mut self, row: Row) {
        self.clear_progress();
        self.judge(&row);
        if self.json {
            return print(format_args!("{}\n", as_json(&row)));
        }
        let columns = columns(&row);
        let line = |text: fn(&Column) -> &str| {
            let cells = columns
                .iter()
                .map(|column| format!("{:>width$}", text(column), width = column.width));
            cells.collect::<Vec<_>>().join(" ") + "\n"
        };
        if !std::mem::replace(&mut self.headed, true) {
            print(title(&row) + &line(|column| column.name));
        }
        print(line(|column| &column.text));
        row.gaps.iter().for_each(|gaps| print(gap_lines(gaps)));
        if let Some(samples) = row.round_trips.as_ref().filter(|_| self.histogram) {
            print(histogram(samples));
            self.start_over();
        }
    }
}

fn title(row: &Row) -> String {
    let name = |record: &Record| {
        if record.has_gid() { record.gid.to_string() } else { format!("LID {}", record.lid) }
    };
    let traits =
        [(row.plan.segment.is_some(), ", reliable"), (row.checked, ", every byte checked")];
    let traits: String = traits.iter().filter(|(has, _)| *has).map(|(_, text)| *text).collect();
    let what = match (row.elapsed, row.plan.window) {
        (None, _) => "served; the client has the figures".into(),
        (_, 1) => "whole round trips, in microseconds".into(),
        (_, window) => format!("one way, with {window} messages in flight"),
    };
    format!(
        "{} {} on {}, {} to {}{traits}: {what}\n",
        row.transport,
        row.plan.op.name(),
        row.device,
        name(&row.local),
        name(&row.remote)
    )
}

struct Column {
    name: &'static str,
    width: usize,
    text: String,
}

fn columns(row: &Row) -> Vec<Column> {
    let count = |name: &'static str, count: u64| Column {
        name,
        width: name.len().max(7),
        text: count.to_string(),
    };
    let figure = |name: &'static str, width: usize, decimals: usize, value: Option<f64>| Column {
        name,
        width,
        text: value.map_or("-".into(), |value| format!("{value:.decimals$}")),
    };
    let mut columns = vec![
        figure("bytes", 10, 0, Some(row.size.into())),
        figure("iters", 9, 0, Some(row.iterations as f64)),
    ];
    if row.elapsed.is_some() {
        if row.plan.measures_latency() {
            let times = row.round_trips.as_ref().map(summary);
            let names = ["min", "median", "p99", "p99.9", "max", "mean"].into_iter().enumerate();
            columns
                .extend(names.map(|(index, name)| {
                    figure(name, 9, 2, times.map(|times| times[index] / 1e3))
                }));
        } else {
            columns.push(figure("messages/s", 12, 0, row.per_second()));
        }
        columns.push(figure("Mbit/s", 11, 2, row.megabits_per_second()));
    }
    if !row.transport.service().resends() {
        columns.extend([
            count("lost", row.lost()),
            count("duplicates", row.counts.duplicates),
            count("reordered", row.counts.reordered),
        ]);
    }
    if row.plan.segment.is_some() {
        columns.push(count("retransmits", row.counts.retransmits));
    }
    columns
}

/// Minimum, median, p99, p99.9, maximum and mean.
fn summary(samples: &Samples) -> [f64; 6] {
    let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|quantile| samples.quantile(quantile) as f64);
    [samples.min as f64, p50, p99, p999, samples.max as f64, samples.mean()]
}

/// Bars on a logarithmic axis, so that the tail shows beside the peak.
fn histogram(samples: &Samples) -> String {
    const BARS: usize = 16;
    const WIDTH: u64 = 50;
    let (low, high) = (samples.min.max(1) as f64, samples.max.max(samples.min + 1) as f64);
    let mut counts = [0_u64; BARS];
    for bucket in samples.histogram.iter_recorded() {
        let bar = (bucket.value_iterated_to() as f64 / low).log(high / low) * BARS as f64;
        counts[(bar as usize).min(BARS - 1)] += bucket.count_at_value();
    }
    let most = counts.iter().copied().max().unwrap_or(1);
    let line = |(bar, &count): (usize, &u64)| {
        let edge = low * (high / low).powf((bar + 1) as f64 / BARS as f64) / 1e3;
        let line = format!(
            "  up to {edge:>10.2} us {count:>10} {}",
            "#".repeat((count * WIDTH).div_ceil(most) as usize)
        );
        line.trim_end().to_owned() + "\n"
    };
    counts.iter().enumerate().map(line).collect()
}

fn as_json(row: &Row) -> Value {
    let round_trips = row.round_trips.as_ref().map(|samples| {
        let [min, p50, p99, p999, max, mean] = summary(samples).map(|nanos| nanos.round() as u64);
        json!({"min": min, "p50": p50, "p99": p99, "p999": p999, "max": max, "mean": mean})
    });
    json!({
        "schema": SCHEMA,
        "transport": row.transport,
        "op": row.plan.op,
        "reliable": row.plan.segment.is_some(),
        "checked": row.checked,
        "size": row.size,
        "iters": row.iterations,
        "window": row.plan.window,
        "seconds": row.elapsed.map(|elapsed| elapsed.as_secs_f64()),
        "rtt_ns": round_trips,
        "mbit_per_s": row.megabits_per_second(),
        "messages_per_s": row.per_second(),
        "sent": row.counts.sent,
        "lost": row.lost(),
        "duplicates": row.counts.duplicates,
        "reordered": row.counts.reordered,
        "retransmits": row.counts.retransmits,
        "old_acks": row.counts.old_acks,
        "device": row.device,
        "local": row.local,
        "remote": row.remote,
    })
}
