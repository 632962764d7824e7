//! A row's cells. Scripts depend on the piped ones.

use crate::commands::figures::rate;
use crate::measure::{IntervalRow, QpRow, Row, Setup};
use crate::run::RoundTrips;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Style {
    #[default]
    Piped,
    /// A row fits in 80 columns.
    Terminal,
}

/// A name and a value, padded alike.
pub type Column = (String, String);

fn column(name: &str, width: usize, text: Option<String>) -> Column {
    (format!("{name:>width$}"), format!("{:>width$}", text.as_deref().unwrap_or("-")))
}

impl Style {
    /// The widths are for a pipe and for a terminal, where what does not fit gets a suffix.
    fn count(self, name: &str, widths: [usize; 2], count: Option<u64>) -> Column {
        let width = widths[self as usize];
        let shown = |count: u64| {
            let scaled = ["", "k", "M", "G", "T"].iter().zip(0..);
            let mut texts =
                scaled.map(|(unit, power)| format!("{}{unit}", count / 1000_u64.pow(power)));
            texts.find(|text| self == Self::Piped || text.len() <= width).unwrap_or_default()
        };
        column(name, width, count.map(shown))
    }

    fn rate(self, name: &str, mbit_per_s: Option<f64>) -> Column {
        match self {
            Self::Piped => column(name, 11, mbit_per_s.map(|rate| format!("{rate:.2}"))),
            Self::Terminal => column("rate", 11, mbit_per_s.map(rate)),
        }
    }

    fn times(self, times: Option<&RoundTrips>) -> [Column; 6] {
        // A percentile needs a sample beyond it.
        let needed =
            [("min", 1), ("median", 1), ("p99", 100), ("p99.9", 1000), ("max", 1), ("mean", 1)];
        std::array::from_fn(|index| {
            let (name, samples) = needed[index];
            let times = times.filter(|times| self == Self::Piped || times.samples >= samples);
            let micros = times
                .map(|at| [at.min, at.p50, at.p99, at.p999, at.max, at.mean][index] as f64 / 1e3);
            match self {
                Self::Piped => column(name, 9, micros.map(|micros| format!("{micros:.2}"))),
                Self::Terminal => column(name, 6, micros.map(short_time)),
            }
        })
    }

    /// Returns the columns of round trips, or else that of messages a second.
    fn speed(
        self,
        setup: &Setup,
        times: Option<&RoundTrips>,
        messages_per_s: Option<f64>,
    ) -> Vec<Column> {
        match setup.window {
            1 => self.times(times).into(),
            _ => vec![column("messages/s", 12, messages_per_s.map(|rate| format!("{rate:.0}")))],
        }
    }
}

/// Rounds to that many digits, but keeps all of those before the point.
fn digits(value: f64, count: usize) -> String {
    let whole = format!("{value:.0}").len();
    format!("{value:.*}", count.saturating_sub(whole))
}

fn short_time(micros: f64) -> String {
    match micros {
        ..99.5 => format!("{micros:.2}"),
        ..999_999.5 => digits(micros, 4),
        _ => digits(micros / 1e6, 3) + "s",
    }
}

fn size(row: &Row, style: Style) -> Column {
    let bytes = row.setup.size;
    let mark = if row.inline { "*" } else { " " };
    match style {
        Style::Piped => column("bytes", 10, Some(bytes.to_string())),
        Style::Terminal if bytes >= 1 << 20 && bytes % (1 << 20) == 0 => {
            column("bytes ", 11, Some(format!("{}M ", bytes >> 20)))
        }
        Style::Terminal => column("bytes ", 11, Some(format!("{bytes}{mark}"))),
    }
}

pub fn of_size(row: &Row, style: Style) -> Vec<Column> {
    let mut columns = vec![size(row, style), style.count("iters", [9, 7], Some(row.iters))];
    if row.seconds.is_some() {
        columns.extend(style.speed(&row.setup, row.rtt_ns.as_ref(), row.messages_per_s));
        columns.push(style.rate("Mbit/s", row.mbit_per_s));
    }
    let is_lossy = !row.setup.transport.caps().reliable;
    if is_lossy {
        columns.push(style.count("lost", [7, 5], row.lost));
    }
    // A terminal has no room for the rest, which `remarks` puts below the row.
    if style == Style::Terminal {
        return columns;
    }
    if is_lossy {
        columns.push(style.count("duplicates", [10; 2], row.duplicates));
        columns.push(style.count("reordered", [9; 2], row.reordered));
    }
    if row.setup.reliable {
        columns.push(style.count("retransmits", [11; 2], Some(row.retransmits)));
    }
    if row.setup.bidirectional && row.seconds.is_some() {
        columns.push(style.rate("forward", row.forward_mbit_per_s));
        columns.push(style.rate("reverse", row.reverse_mbit_per_s));
    }
    if let Some([slowest, fastest]) = row.spread() {
        columns.push(style.rate("slowest-QP", Some(slowest)));
        columns.push(style.rate("fastest-QP", Some(fastest)));
    }
    columns
}

fn of_spread([slowest, fastest]: [f64; 2], qps: &[QpRow]) -> Vec<String> {
    let spread = 100.0 * (1.0 - slowest / fastest.max(f64::MIN_POSITIVE));
    let from = rate(slowest);
    let to = rate(fastest);
    let mut lines = vec![format!("each QP from {from} to {to}, a spread of {spread:.0}%")];
    let idle = qps.iter().filter(|qp| qp.mbit_per_s.is_none()).count();
    if idle > 0 {
        lines.push(format!("QPs left out, with nothing measured: {idle}"));
    }
    lines
}

/// The lines below a row, for what a terminal has no columns for.
pub fn remarks(row: &Row) -> String {
    let mut lines = Vec::new();
    if let Some((there, back)) = row.forward_mbit_per_s.zip(row.reverse_mbit_per_s) {
        lines.push(format!("from the client {}, from the server {}", rate(there), rate(back)));
    }
    if let Some((extremes, qps)) = row.spread().zip(row.per_qp.as_ref()) {
        lines.extend(of_spread(extremes, qps));
    }
    let counts = [
        ("duplicates", row.duplicates),
        ("reordered", row.reordered),
        ("retransmits", Some(row.retransmits)),
    ];
    let counts = counts
        .iter()
        .filter_map(|(name, count)| Some(format!("{name}: {}", count.filter(|&count| count > 0)?)));
    lines.push(counts.collect::<Vec<_>>().join(", "));
    lines.iter().filter(|line| !line.is_empty()).map(|line| format!("  {line}\n")).collect()
}

pub fn of_interval(row: &IntervalRow, style: Style) -> Vec<Column> {
    let clock = row.circumstances.time.get(11..19).map(String::from);
    let mut columns = vec![
        column("UTC", 8, clock),
        column("s", 7, Some(digits(row.from_s + row.seconds, 4))),
        style.count("iters", [9, 7], Some(row.iters)),
    ];
    columns.extend(style.speed(&row.setup, row.rtt_ns.as_ref(), Some(row.messages_per_s)));
    columns.push(style.rate("Mbit/s", Some(row.mbit_per_s)));
    columns
}

#[test]
fn a_terminals_figures_keep_to_their_columns() {
    let times = [0.914, 99.49, 123.44, 999.99, 999_999.0, 2.5e6, 3.6e9].map(short_time);
    assert_eq!(times, ["0.91", "99.49", "123.4", "1000", "999999", "2.50s", "3600s"]);
    let counts = [99_999, 100_000, 4_000_000_000]
        .map(|count| Style::Terminal.count("", [0, 5], Some(count)).1);
    assert_eq!(counts, ["99999", " 100k", "4000M"]);
}

#[test]
fn any_rate_keeps_to_its_column() {
    for power in -80..70 {
        let text = rate(1.234 * 10f64.powf(f64::from(power) / 10.0));
        assert!(text.len() <= "1.23 Mbit/s".len(), "{text}");
    }
}

#[test]
fn a_spread_says_how_many_qps_it_leaves_out() {
    let qp = |mbit_per_s| QpRow { reverse: false, iters: None, mbit_per_s, sent: 0, lost: 0 };
    let qps = [Some(150.0), Some(200.0), None].map(qp);
    let spread = "each QP from 150 Mbit/s to 200 Mbit/s, a spread of 25%";
    assert_eq!(of_spread([150.0, 200.0], &qps[..2]), [spread]);
    assert_eq!(of_spread([150.0, 200.0], &qps), [spread, "QPs left out, with nothing measured: 1"]);
}
