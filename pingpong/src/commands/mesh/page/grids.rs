//! The figures of all links, packed so that the page of a large cluster opens quickly.
//!
//! A link is four 16-bit words: the position of its state in `states`, its rates there and back, and
//! its round trip. A rail lists its pairs of ports row by row, and a 0 skips as many pairs as the
//! next word says. maps.js reads this.

use crate::commands::mesh::summary::Summary;
use crate::mesh::samples::LinkId;
use crate::mesh::schedule::PortId;
use crate::mesh::topology::Part;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{self, Write};

/// A figure is stored as this multiple of its logarithm, which keeps it within 0.02%.
const STEPS: f32 = 2500.0;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
struct CellState {
    is_tested: bool,
    /// A bit for each code.
    faults: u16,
    lost: u64,
    sent: u64,
    mtu: Option<u16>,
}

struct Packer<'run> {
    summary: &'run Summary<'run>,
    /// The first is a placeholder, because 0 means a skip.
    states: Vec<CellState>,
    positions: HashMap<CellState, u16>,
}

impl Packer<'_> {
    fn words(&mut self, link: LinkId) -> [u16; 4] {
        /// This leaves room for every set of faults, with or without a test.
        const MOST_WITH_COUNTS: usize = 60_000;
        let Summary { samples, assessment, .. } = self.summary;
        let figures = self.summary.link_figures(link);
        let mut state = CellState {
            is_tested: samples.link(link).tests > 0,
            faults: assessment.codes[link as usize].0,
            ..CellState::default()
        };
        if self.states.len() < MOST_WITH_COUNTS {
            state = CellState {
                lost: figures.lost,
                sent: figures.sent,
                mtu: figures.path_mtu,
                ..state
            };
        }
        let position = *self.positions.entry(state).or_insert_with(|| {
            self.states.push(state);
            self.states.len() as u16 - 1
        });
        let packed = |figure: Option<f32>| {
            figure.map_or(0, |value| (STEPS * value.ln()).round().max(1.0) as u16)
        };
        let [there, back] = figures.mbit_per_s.map(|rate| packed(rate.map(|rate| rate * 1e3)));
        [position, there, back, packed(figures.rtt_ns.map(|time| time as f32))]
    }

    fn rail(&mut self, ports: &[PortId]) -> Vec<u8> {
        let samples = self.summary.samples;
        let mut words = Vec::new();
        let mut skipped = 0;
        for (row, &near) in ports.iter().enumerate() {
            let mut links = vec![None; ports.len()];
            for link in samples.links_of(near) {
                let far = samples.link(link).ends[1];
                if let Some(column) = links.get_mut(far.wrapping_sub(ports[0]) as usize) {
                    *column = Some(link);
                }
            }
            for &link in &links[row + 1..] {
                if skipped == u16::MAX || skipped > 0 && link.is_some() {
                    words.extend([0, std::mem::take(&mut skipped)]);
                }
                match link {
                    Some(link) => words.extend(self.words(link)),
                    None => skipped += 1,
                }
            }
        }
        words.into_iter().flat_map(u16::to_le_bytes).collect()
    }
}

/// Writes each rail, and returns what the script needs to unpack them.
pub fn write(summary: &Summary, out: &mut dyn Write) -> io::Result<Value> {
    let Summary { fabric, samples, .. } = summary;
    let mut packer =
        Packer { summary, states: vec![CellState::default()], positions: HashMap::new() };
    let mut rails = Vec::new();
    for (rail, ports) in fabric.rails.iter().enumerate() {
        let text = BASE64_STANDARD.encode(packer.rail(ports));
        writeln!(out, "<script type=\"text/plain\" id=\"rail{rail}\">{text}</script>")?;
        let leaves: Vec<_> = ports.iter().map(|&port| fabric.switches.leaf_of(port)).collect();
        rails.push(json!({"name": summary.part(&Part::Rails([rail; 2])), "first": ports[0], "leaves": leaves}));
    }
    let mut across = Vec::new();
    for (link, id) in samples.links.iter().zip(0..) {
        if fabric.port(link.ends[0]).rail != fabric.port(link.ends[1]).rail {
            across.push((link.ends, packer.words(id)));
        }
    }
    Ok(json!({"steps": STEPS, "states": packer.states, "rails": rails, "across": across}))
}
