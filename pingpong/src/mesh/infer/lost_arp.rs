//! Tells the moment in which a lossy link between switches carried nothing from a second fault.
//!
//! A router asks for its neighbour's address when a link is first used, which is by a round of
//! probes. If the link loses that ARP packet, it carries nothing until the router asks again.

use super::marks::Analysis;
use crate::measure::Obstacle;
use crate::mesh::samples::{Test, TestKind};
use crate::mesh::suspect::{Suspect, Symptom};
use std::collections::BTreeSet;

/// The indexes of the tests that were silent or narrow, and that no switch has explained.
pub struct BlockedTests(Vec<usize>);

impl BlockedTests {
    /// `is_excused` must be from before the search for lossy links.
    pub fn of(analysis: &Analysis, is_excused: &[bool]) -> Self {
        let tests = &analysis.samples.tests;
        // A probe takes a silence that begins after its small packets for a small MTU.
        let is_blocked = |test: &Test| test.obstacle == Some(Obstacle::Silence) || test.narrow;
        Self((0..tests.len()).filter(|&at| !is_excused[at] && is_blocked(&tests[at])).collect())
    }

    /// Removes the `earlier` suspects that failed only in such a moment, and gives their links to
    /// the `lossy` parts. `is_excused` marks the tests that may have crossed those.
    pub fn absorb(
        &self,
        analysis: &Analysis,
        is_excused: &[bool],
        earlier: &mut Vec<Suspect>,
        lossy: &mut [Suspect],
    ) {
        if lossy.is_empty() {
            return;
        }
        for suspect in std::mem::take(earlier) {
            if !self.failed_for_a_moment(analysis, is_excused, &suspect) {
                earlier.push(suspect);
                continue;
            }
            for link in suspect.links {
                if !lossy.iter().any(|part| part.links.contains(&link)) {
                    lossy[0].links.push(link);
                }
            }
        }
    }

    /// Returns whether all its blocked tests are probes of one round, and have been excused.
    fn failed_for_a_moment(
        &self,
        analysis: &Analysis,
        is_excused: &[bool],
        suspect: &Suspect,
    ) -> bool {
        let is_blocked = matches!(suspect.symptom, Some(Symptom::Silence | Symptom::SmallMtu));
        if !is_blocked || suspect.part.is_of_switches() || suspect.tally.good == 0 {
            return false;
        }
        let tests = &analysis.samples.tests;
        let links: BTreeSet<_> = suspect.links.iter().collect();
        let own: Vec<_> = self.0.iter().filter(|&&at| links.contains(&tests[at].link)).collect();
        let began_s = |at: usize| tests[at].samples[0].at_s;
        own.first().is_some_and(|&&first| {
            own.iter().all(|&&at| {
                is_excused[at] && tests[at].kind == TestKind::Probe && began_s(at) == began_s(first)
            })
        })
    }
}
