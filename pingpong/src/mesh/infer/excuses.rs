//! The tests that count against nothing else, because they may have crossed a faulty switch or link.

use super::marks::Analysis;
use crate::measure::Obstacle;
use crate::mesh::samples::Test;
use crate::mesh::suspect::Symptom;

pub struct Excuses<'run> {
    tests: &'run [Test],
    /// For each test, the most severe fault of a part that it may have crossed.
    faults: Vec<Option<Symptom>>,
    /// Whether each pair of ports has ever passed packets of the full size.
    has_worked: Vec<bool>,
}

impl<'run> Excuses<'run> {
    pub fn none(Analysis { samples, .. }: &Analysis<'run>) -> Self {
        let mut has_worked = vec![false; samples.links.len()];
        for test in samples.tests.iter().filter(|test| !is_blocked(test)) {
            has_worked[test.link as usize] = true;
        }
        Self { tests: &samples.tests, faults: vec![None; samples.tests.len()], has_worked }
    }

    pub fn add(&mut self, test: usize, fault: Symptom) {
        self.faults[test].get_or_insert(fault);
    }

    /// A fault explains its own symptom and all milder ones.
    pub fn covers(&self, test: usize, symptom: Symptom) -> bool {
        self.faults[test].is_some_and(|fault| {
            fault <= symptom || symptom != Symptom::Corruption && self.is_blocked_by_a_pause(test)
        })
    }

    /// A link that loses an ARP packet carries nothing until its router asks again. A probe takes
    /// that for a dead path, or for a narrow one if its small packets have already passed.
    pub fn is_blocked_by_a_pause(&self, at: usize) -> bool {
        let test = &self.tests[at];
        self.faults[at] == Some(Symptom::Loss)
            && is_blocked(test)
            && self.has_worked[test.link as usize]
    }
}

fn is_blocked(test: &Test) -> bool {
    test.obstacle == Some(Obstacle::Silence) || test.narrow
}

#[test]
fn a_lossy_links_good_tests_still_count_against_silence() {
    use crate::mesh::made_up::{HEALTHY_MBIT_PER_S, healthy};

    let good = healthy(3000, [HEALTHY_MBIT_PER_S; 2]);
    let tests = [good, Test { obstacle: Some(Obstacle::Silence), ..good }];
    let excuses =
        Excuses { tests: &tests, faults: vec![Some(Symptom::Loss); 2], has_worked: vec![true] };
    assert_eq!([0, 1].map(|test| excuses.covers(test, Symptom::Silence)), [false, true]);
}
