//! What the page needs for its picture of the switches.

use crate::commands::mesh::record::SwitchEnd;
use crate::commands::mesh::summary::Summary;
use crate::mesh::flows::covered_links;
use serde_json::{Value, json};

/// The suspects are found by their names, because in a soak they may be of an earlier pass.
pub fn facts(summary: &Summary) -> Value {
    let map = &summary.fabric.switches;
    let is_same = |one: &SwitchEnd, other: &SwitchEnd| match (one.address, other.address) {
        (Some(one), Some(other)) => one == other,
        _ => (&one.text, &one.port) == (&other.text, &other.port),
    };
    let mut blamed = Vec::new();
    for record in summary.records.iter().filter(|record| record.named.part.starts_with("switch")) {
        blamed.push((&record.named.switches[..], "bad"));
    }
    for part in summary.records.iter().flat_map(|record| &record.alternatives) {
        blamed.extend(part.part.starts_with("switch").then_some((&part.switches[..], "maybe")));
    }
    let state_of = |ends: &[SwitchEnd]| {
        let is_named = |named: &[SwitchEnd]| {
            named.len() == ends.len()
                && named.iter().all(|one| ends.iter().any(|end| is_same(one, end)))
        };
        blamed.iter().find(|(named, _)| is_named(named)).map(|&(_, state)| state)
    };

    let switches = (0..).zip(&map.switches).map(|(id, switch)| {
        let end = summary.switch(id);
        let name = match (&end.name, switch.ports.first(), end.address) {
            (Some(name), ..) => name.clone(),
            (_, Some(&port), _) => format!("leaf of {}", summary.fabric.host_of(port).name),
            (_, _, Some(address)) => address.to_string(),
            _ => "unknown".into(),
        };
        json!({"name": name, "ports": switch.ports.len(), "state": state_of(&[end])})
    });
    let is_covered = covered_links(map, summary.samples);
    let cables =
        (0..).zip(&map.links).filter(|&(id, _)| map.cable_of(id) == id).map(|(id, link)| {
            let is_tested = [Some(id), link.reverse]
                .iter()
                .all(|id| id.is_some_and(|id| is_covered[id as usize]));
            let state = state_of(&summary.switch_link_ends(id));
            let name = state.map(|_| summary.switch_link_words(id, true));
            json!([
                link.from,
                link.to,
                state.unwrap_or(if is_tested { "good" } else { "untested" }),
                name
            ])
        });
    json!({"nodes": switches.collect::<Vec<_>>(), "cables": cables.collect::<Vec<_>>()})
}
