//! The report as text: the verdict, the suspects, and then a heat map.

use super::provenance::VERSION;
use super::summary::{PortSummary, Summary};
use super::words;
use crate::commands::output::complain;
use crate::commands::wrap;
use crate::mesh::ranks::dispatch::RunObserver;
use crate::mesh::run::RunPhase;
use crate::mesh::samples::median;
use crate::mesh::suspect::Code;
use crate::mesh::topology::Part;
use crate::os;
use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

/// The most suspects, and the most notes, that a terminal shows. `--json` has them all.
const LINES_SHOWN: usize = 30;
/// Each shade's lowest share of the rail's best bandwidth, its character and its ANSI colour.
const SHADES: [(f32, char, u8); 4] =
    [(0.9, '#', 32), (0.75, '+', 32), (0.5, '-', 33), (0.0, '.', 33)];
const RED: u8 = 31;

#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub colour: bool,
    /// In a pipe or a log, each suspect stays on one line.
    pub wraps: bool,
}

impl Screen {
    pub fn of_output() -> Self {
        let from_environment =
            std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let plain = std::env::var_os("NO_COLOR").is_some_and(|set| !set.is_empty());
        Self {
            columns: from_environment.or_else(os::terminal_columns).unwrap_or(80),
            colour: io::stdout().is_terminal() && !plain,
            wraps: io::stdout().is_terminal(),
        }
    }

    /// Breaks long lines between their words, and indents what is carried over.
    pub fn fit(self, lines: Vec<String>) -> Vec<String> {
        if !self.wraps {
            return lines;
        }
        let options = textwrap::Options::new(self.columns)
            .subsequent_indent("    ")
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        lines.iter().flat_map(|line| textwrap::wrap(line, &options)).map(Into::into).collect()
    }
}

pub fn text(summary: &Summary, screen: Screen) -> String {
    let notes = summary.notes();
    let more = |all: usize| {
        let others = all.checked_sub(LINES_SHOWN).filter(|&others| others > 0)?;
        Some(format!("and {} more; --json lists them all", words::number(others as u64)))
    };
    let mut lines = vec![summary.first_line()];
    lines.extend(summary.records.iter().take(LINES_SHOWN).map(|one| one.text.clone()));
    lines.extend(more(summary.records.len()));
    lines.extend(summary.assessment_lines());
    lines.push(format!("The limits of ibv_pingpong {VERSION}: {}.", summary.limits_in_words()));
    lines = screen.fit(lines);
    if !summary.fabric.rails.is_empty() {
        lines.push(String::new());
        lines.extend(heat_map(summary, screen));
    }
    if !notes.is_empty() {
        lines.push(String::new());
    }
    let shown = notes.iter().take(LINES_SHOWN).map(|note| format!("note: {note}"));
    lines.extend(screen.fit(shown.collect()));
    lines.extend(more(notes.len()));
    lines.join("\n") + "\n"
}

fn letter(code: Code) -> char {
    match code {
        // The letter M already stands for `miscabled`.
        Code::Misconfigured => '!',
        _ => char::from(code.name().as_bytes()[0].to_ascii_uppercase()),
    }
}

/// Returns the character and the colour for the worst of the `ports`.
fn cell(ports: &[&PortSummary], best: f32) -> (char, u8) {
    let shares = ports.iter().map(|port| port.mbit_per_s.map(|rate| rate / best));
    let least = shares.reduce(|least, share| if share < least { share } else { least });
    match (ports.iter().flat_map(|port| port.codes.iter()).min(), least) {
        (Some(code), _) => (letter(code), RED),
        (_, Some(Some(share))) => SHADES
            .iter()
            .find(|shade| share >= shade.0)
            .map_or(('?', 0), |shade| (shade.1, shade.2)),
        (_, Some(None)) => ('?', 0),
        (_, None) => (' ', 0),
    }
}

/// Draws a row for each rail and a column for each host. On a narrow screen, hosts share a column.
fn heat_map(summary: &Summary, screen: Screen) -> Vec<String> {
    let Summary { fabric, .. } = summary;
    let hosts = fabric.hosts.len();
    let label_width = format!("rail {} ", fabric.rail_numbers.iter().max().unwrap_or(&0)).len();
    let per_column = hosts.div_ceil(screen.columns.saturating_sub(label_width).max(1));
    let each = if per_column > 1 {
        format!("the worst of {per_column} hosts")
    } else {
        "each host".into()
    };
    let [first, last] = [0, hosts - 1].map(|host| &fabric.hosts[host].name);
    let title = format!("A column for {each}, from {first} to {last}:");
    let mut lines = wrap::at_commas(&title, screen.columns);
    for rail in 0..fabric.rails.len() {
        let label = format!("rail {}", fabric.rail_numbers[rail]);
        let cells = cells_of_rail(summary, rail, per_column, screen);
        lines.push(format!("{label:label_width$}{cells}").trim_end().into());
    }
    lines.extend(wrap::at_commas(&legend(&summary.ports), screen.columns));
    lines.extend(
        screen.fit((0..fabric.rails.len()).map(|rail| medians_of_rail(summary, rail)).collect()),
    );
    lines
}

fn cells_of_rail(summary: &Summary, rail: usize, per_column: usize, screen: Screen) -> String {
    let Summary { fabric, ports, .. } = summary;
    let mut columns = vec![Vec::new(); fabric.hosts.len().div_ceil(per_column)];
    for &id in &fabric.rails[rail] {
        columns[fabric.port(id).host / per_column].push(&ports[id as usize]);
    }
    let best = columns.iter().flatten().filter_map(|port| port.mbit_per_s).fold(0.0, f32::max);
    let paint = |ports: &Vec<&PortSummary>| match cell(ports, best) {
        (shown, colour @ 1..) if screen.colour => format!("\x1b[{colour}m{shown}\x1b[0m"),
        (shown, _) => shown.into(),
    };
    columns.iter().map(paint).collect()
}

/// Explains the shades, and the letters that the map uses.
fn legend(ports: &[PortSummary]) -> String {
    let mut legend = "Key: # at least 90% of the rail's fastest port, + at least 75%, \
                      - at least 50%, . slower, ? not measured"
        .to_owned();
    let codes: BTreeSet<_> = ports.iter().filter_map(|port| port.codes.iter().next()).collect();
    for code in codes {
        legend += &format!(", {} {}", letter(code), code.name());
    }
    legend
}

fn medians_of_rail(summary: &Summary, rail: usize) -> String {
    let ports = summary.fabric.rails[rail].iter().map(|&port| &summary.ports[port as usize]);
    let rate = median(ports.clone().filter_map(|port| port.mbit_per_s));
    let time = median(ports.filter_map(|port| port.rtt_ns));
    let medians = match (rate, time) {
        (Some(rate), Some(time)) => {
            format!(
                "the median port has {}, and a round trip of {}",
                words::rate(rate),
                words::time(time)
            )
        }
        _ => "nothing was timed".into(),
    };
    format!("{}: {medians}", summary.part(&Part::Rails([rail; 2])))
}

/// Shows progress. A terminal has one line that is rewritten. Elsewhere, as under a launcher, a new
/// line is printed every 10 seconds.
pub struct ProgressLine {
    last_shown: Instant,
    pub on_terminal: bool,
}

impl Default for ProgressLine {
    fn default() -> Self {
        Self { last_shown: Instant::now(), on_terminal: io::stderr().is_terminal() }
    }
}

impl ProgressLine {
    pub fn show(&mut self, things: &str, done: usize, total: usize) {
        let interval = Duration::from_millis(if self.on_terminal { 100 } else { 10_000 });
        if self.last_shown.elapsed() < interval {
            return;
        }
        if self.on_terminal {
            complain(format_args!("\rpingpong: {done} of {total} {things}\x1b[K"));
        } else {
            complain(format_args!("pingpong: {done} of {total} {things}\n"));
        }
        self.last_shown = Instant::now();
    }

    pub fn clear(&self) {
        if self.on_terminal {
            complain("\r\x1b[K");
        }
    }
}

impl RunObserver for ProgressLine {
    fn progress(&mut self, phase: RunPhase, done: usize, total: usize) {
        self.show(words::stage(phase), done, total);
    }
}
