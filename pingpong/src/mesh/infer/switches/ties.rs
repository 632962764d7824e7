//! Tells two links apart that every flow crosses together, as a fabric of two leaves has them.
//!
//! The switch between the two is asked from both sides, with probes that expire there. A probe and
//! its answer cross only one of the two cables, so the side that misses answers has the fault.

use super::crossings::PartIndex;
use super::search::Culprit;
use crate::causes::flows::HopWatch;
use crate::mesh::infer::candidate::stands_out;
use crate::mesh::infer::doubts::WatchRequest;
use crate::mesh::infer::marks::Analysis;
use crate::mesh::samples::FlowId;
use crate::mesh::suspect::{Code, Symptom};
use crate::mesh::switches::{SwitchLinkId, SwitchMap};
use crate::mesh::thresholds::{ODDS_FOR_A_LATE_SIDE, ODDS_FOR_A_LOSSY_SIDE};
use crate::mesh::topology::Part;
use std::collections::BTreeSet;

/// Drops the alternatives that the probes have ruled out, or else asks for more probes.
pub fn settle(analysis: &Analysis, symptom: Symptom, culprit: &mut Culprit) -> Vec<WatchRequest> {
    let map = &analysis.fabric.switches;
    let Some(sides) = two_sides(map, culprit) else { return Vec::new() };
    let (is_loaded, odds) = match symptom.code() {
        Code::Loss => (false, ODDS_FOR_A_LOSSY_SIDE),
        Code::Slow => (true, ODDS_FOR_A_LATE_SIDE),
        _ => return Vec::new(),
    };
    let answers = sides.map(|(_, upward)| {
        let key = map.link(upward).address.map(|address| (address, is_loaded));
        key.and_then(|key| analysis.samples.hop_answers.get(&key)).copied().unwrap_or_default()
    });
    match (0..2).find(|&side| stands_out(answers[side], answers[1 - side], odds.ln())) {
        Some(side) => {
            culprit.index = sides[side].0;
            culprit.alternatives.clear();
            Vec::new()
        }
        None => requests(analysis, culprit.index, sides.map(|(_, upward)| upward), is_loaded),
    }
}

/// Returns the two parts, each with its cable's link towards the switch between them.
fn two_sides(map: &SwitchMap, culprit: &Culprit) -> Option<[(usize, SwitchLinkId); 2]> {
    let mut sides = Vec::new();
    for &index in culprit.alternatives.iter().chain([&culprit.index]) {
        if let Part::SwitchLink { link, .. } = PartIndex(map).part(index) {
            sides.push((
                index,
                if map.link(link).is_upward { link } else { map.link(link).reverse? },
            ));
        }
    }
    let sides: [_; 2] = sides.try_into().ok()?;
    let [one, other] = sides.map(|(_, upward)| map.link(upward));
    // A switch that answers from one address on all links would add up both sides.
    (one.to == other.to && one.address != other.address).then_some(sides)
}

/// Pairs ports whose flows reach the switch over the two `upward` links.
fn requests(
    analysis: &Analysis,
    part: usize,
    upward: [SwitchLinkId; 2],
    is_loaded: bool,
) -> Vec<WatchRequest> {
    let Analysis { fabric, samples, .. } = analysis;
    let map = &fabric.switches;
    let Part::SwitchLink { link: faulty, .. } = PartIndex(map).part(part) else {
        return Vec::new();
    };
    let mut busy = BTreeSet::new();
    let mut requests = Vec::new();
    for &load in &map.link(faulty).flows {
        let link = samples.flows[load as usize].link;
        let watch = |end: usize| {
            let flows = upward
                .iter()
                .flat_map(|&upward| map.link(upward).flows.iter().map(move |&flow| (upward, flow)));
            let own = |&(_, flow): &(_, FlowId)| samples.flows[flow as usize].link == link;
            flows.filter(own).find_map(|(upward, flow)| {
                let links = &map.path_of_flow(flow, end)?.links;
                let hop = links.iter().position(|&crossed| crossed == upward)? as u8 + 2;
                let watch = HopWatch { label: samples.flows[flow as usize].label, hop };
                Some((watch, map.link(upward).address?))
            })
        };
        let ends = samples.link(link).ends;
        if !fabric.are_usable(ends) || ends.iter().any(|end| busy.contains(end)) {
            continue;
        }
        if let [Some(near), Some(far)] = [0, 1].map(watch) {
            busy.extend(ends);
            let load = is_loaded.then_some(samples.flows[load as usize].label);
            requests.push(WatchRequest {
                ends,
                watches: [near.0, far.0],
                addresses: [near.1, far.1],
                load,
            });
        }
    }
    requests
}
