//! The report as text: the verdict, the suspects, and then a heat map.

use super::summary::{PortSummary, Summary};
use super::words;
use crate::commands::output::complain;
use crate::mesh::samples::median;
use crate::mesh::suspect::Code;
use crate::os;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

/// Of suspects, and of notes. `--json` has them all.
const LINES_SHOWN: usize = 30;
/// The least share of its rail's best for each shade, and its colour.
const SHADES: [(f32, char, u8); 4] =
    [(0.9, '#', 32), (0.75, '+', 32), (0.5, '-', 33), (0.0, '.', 33)];
const RED: u8 = 31;

#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub colour: bool,
}

impl Screen {
    pub fn of_output() -> Self {
        let told = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let plain = std::env::var_os("NO_COLOR").is_some_and(|set| !set.is_empty());
        Self {
            columns: told.or_else(os::terminal_columns).unwrap_or(80),
            colour: io::stdout().is_terminal() && !plain,
        }
    }
}

pub fn text(summary: &Summary, screen: Screen) -> String {
    let notes = summary.notes();
    let more = |all: usize| {
        let others = all.checked_sub(LINES_SHOWN).filter(|&others| others > 0)?;
        Some(format!("and {} more, which --json lists", words::number(others as u64)))
    };
    let mut lines = vec![summary.first_line()];
    lines.extend(summary.suspects.iter().take(LINES_SHOWN).map(|one| summary.accusation(one)));
    lines.extend(more(summary.suspects.len()));
    lines.extend(summary.proof_lines());
    if !summary.fabric.rails.is_empty() {
        lines.push(String::new());
        lines.extend(heat_map(summary, screen));
    }
    lines.extend((!notes.is_empty()).then(String::new));
    lines.extend(
        notes.iter().take(LINES_SHOWN).map(|note| format!("note: {note}")).chain(more(notes.len())),
    );
    lines.join("\n") + "\n"
}

fn letter(code: Code) -> char {
    match code {
        // A miscabled port has the M.
        Code::Misconfigured => '!',
        _ => char::from(code.name().as_bytes()[0].to_ascii_uppercase()),
    }
}

/// The worst of some ports.
fn cell(ports: &[&PortSummary], best: f32) -> (char, u8) {
    let shares = ports.iter().map(|port| port.mbit_per_s.map(|rate| rate / best));
    let least = shares.reduce(|least, share| if share < least { share } else { least });
    match (ports.iter().filter_map(|port| port.code).min(), least) {
        (Some(code), _) => (letter(code), RED),
        (_, Some(Some(share))) => SHADES
            .iter()
            .find(|shade| share >= shade.0)
            .map_or(('?', 0), |shade| (shade.1, shade.2)),
        (_, Some(None)) => ('?', 0),
        (_, None) => (' ', 0),
    }
}

/// A row for each rail, and a column for each host, or for as many as it takes.
fn heat_map(summary: &Summary, screen: Screen) -> Vec<String> {
    let Summary { fabric, ports, .. } = summary;
    let (hosts, margin) = (fabric.hosts.len(), format!("rail {} ", fabric.rails.len() - 1).len());
    let per_column = hosts.div_ceil(screen.columns.saturating_sub(margin).max(1));
    let width = hosts.div_ceil(per_column);
    let (mut lines, mut figures) = (Vec::new(), Vec::new());
    for (number, rail) in fabric.rails.iter().enumerate() {
        let (own, mut columns) =
            (|| rail.iter().map(|&port| &ports[port as usize]), vec![Vec::new(); width]);
        for (&id, port) in rail.iter().zip(own()) {
            columns[fabric.port(id).host / per_column].push(port);
        }
        let best = own().filter_map(|port| port.mbit_per_s).fold(0.0, f32::max);
        let painted = columns.iter().map(|ports| match cell(ports, best) {
            (shown, colour @ 1..) if screen.colour => format!("\x1b[{colour}m{shown}\x1b[0m"),
            (shown, _) => shown.into(),
        });
        lines.push(
            format!("{:margin$}{}", format!("rail {number}"), String::from_iter(painted))
                .trim_end()
                .into(),
        );
        let usual = median(own().filter_map(|port| port.mbit_per_s))
            .zip(median(own().filter_map(|port| port.rtt_ns)));
        let usual = usual.map_or("nothing was timed".into(), |(rate, time)| {
            format!("{}, round trip {}", words::rate(rate), words::time(time))
        });
        figures.push(format!("rail {number} ({}): {usual}", summary.rail_device(number)));
    }
    let (first, last) = (&fabric.hosts[0].name, &fabric.hosts[hosts - 1].name);
    let each = if per_column > 1 {
        format!(", the worst of {per_column} in each column")
    } else {
        String::new()
    };
    let mut codes = Vec::from_iter(ports.iter().filter_map(|port| port.code));
    codes.sort();
    codes.dedup();
    let codes = codes.into_iter().map(|code| format!(", {} {}", letter(code), code.name()));
    let legend = format!(
        "Of the rail's best bandwidth: # 90%, + 75%, - 50%, . less, ? none{}",
        String::from_iter(codes)
    );
    let title = format!("Ports from {first} to {last}{each}");
    [wrapped(&title, screen), lines, wrapped(&legend, screen), figures].concat()
}

/// At its commas.
fn wrapped(text: &str, screen: Screen) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for piece in text.split_inclusive(',') {
        match lines.last_mut().filter(|line| line.len() + piece.len() <= screen.columns) {
            Some(line) => *line += piece,
            None => lines.push(piece.trim_start().into()),
        }
    }
    lines
}

/// On a terminal one line is rewritten. Elsewhere, as under a launcher, a line comes now and then.
pub struct Progress {
    last_shown: Instant,
    on_terminal: bool,
}

impl Default for Progress {
    fn default() -> Self {
        Self { last_shown: Instant::now(), on_terminal: io::stderr().is_terminal() }
    }
}

impl Progress {
    pub fn show(&mut self, things: &str, done: usize, total: usize) {
        let (pause, start, end) =
            if self.on_terminal { (100, "\r", "\x1b[K") } else { (10_000, "", "\n") };
        if self.last_shown.elapsed() >= Duration::from_millis(pause) {
            complain(format_args!("{start}pingpong: {done} of {total} {things}{end}"));
            self.last_shown = Instant::now();
        }
    }

    pub fn clear(&self) {
        if self.on_terminal {
            complain("\r\x1b[K");
        }
    }
}
