//! What the scheduled rounds show by themselves. Retests come later and under less load, so their
//! good results must not outweigh the scheduled ones.

use super::marks::{Analysis, LinkMarks, Mark};
use crate::mesh::samples::LinkId;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Suspect, Symptom};
use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::{NOISE_SHARE, ODDS_FOR_A_SUSPECT, TESTS_OF_A_QUIET_FABRIC};
use crate::mesh::topology::Part;
use std::collections::BTreeSet;

/// Yields each scheduled test as a tally of one, for the links that no suspect explains.
fn scheduled(
    analysis: &Analysis,
    symptom: Symptom,
    is_blamed: &[bool],
) -> impl Iterator<Item = (LinkId, TestTally)> {
    let samples = analysis.samples;
    let tests = samples.tests.iter().take_while(|test| test.round < samples.scheduled_rounds);
    tests.filter(|test| !is_blamed[test.link as usize]).filter_map(move |test| {
        let [there, back] = analysis.mark(symptom, test);
        match there.max(back) {
            Mark::NotMeasured => None,
            Mark::Bad => Some((test.link, TestTally { bad: 1, good: 0 })),
            _ => Some((test.link, TestTally { bad: 0, good: 1 })),
        }
    })
}

/// Returns the tally of the scheduled tests, if more of them had the symptom than noise explains.
pub fn widespread(analysis: &Analysis, symptom: Symptom, is_blamed: &[bool]) -> Option<TestTally> {
    let all = scheduled(analysis, symptom, is_blamed)
        .fold(TestTally::default(), |sum, (_, one)| sum + one);
    let excess = all.surprise_at(NOISE_SHARE) - all.surprise();
    (all.bad_share() > NOISE_SHARE && excess > ODDS_FOR_A_SUSPECT.ln()).then_some(all)
}

/// Finds the ports that had a dip in every round, unless the noise on the other links explains
/// that. If the noise is not yet known, the other links are added to `doubts`.
pub fn slow_throughout(
    analysis: &Analysis,
    marks: &[LinkMarks],
    is_blamed: &[bool],
    doubts: &mut BTreeSet<LinkId>,
) -> Vec<Suspect> {
    let Analysis { fabric, samples, topology, .. } = analysis;
    let mut of_ports = vec![TestTally::default(); fabric.ports.len()];
    for (link, tally) in scheduled(analysis, Symptom::Dip, is_blamed) {
        for end in samples.link(link).ends {
            of_ports[end as usize] += tally;
        }
    }
    let was_slow =
        |port: PortId| of_ports[port as usize].good == 0 && of_ports[port as usize].bad > 1;
    let mut suspects = Vec::new();
    for port in fabric.port_ids().filter(|&port| was_slow(port)) {
        let tally = |link: LinkId| marks[link as usize].tally;
        let own: Vec<_> = samples.links_of(port).filter(|&link| tally(link).bad > 0).collect();
        let Some(&first) = own.first() else { continue };
        let others = || {
            let peers = topology.peer_groups[topology.peer_group_of(first)].links();
            peers.filter(|&link| {
                tally(link).total() > 0 && !samples.link(link).ends.into_iter().any(was_slow)
            })
        };
        let rest = others().fold(TestTally::default(), |sum, link| sum + tally(link));
        let noise = f64::from(rest.bad + 1) / f64::from(rest.total() + 1);
        let chance = fabric.ports.len() as f64 * noise.powf(of_ports[port as usize].bad.into());
        let is_quiet = rest.bad == 0 && rest.good >= TESTS_OF_A_QUIET_FABRIC;
        if is_quiet || chance < ODDS_FOR_A_SUSPECT.recip() {
            suspects.push(Suspect {
                symptom: Some(Symptom::Dip),
                tally: own.iter().fold(TestTally::default(), |sum, &link| sum + tally(link)),
                ..Suspect::new(Part::Port(port), Symptom::Dip.code(), own)
            });
        } else if rest.bad == 0 {
            doubts.extend(others());
        }
    }
    suspects
}
