//! A GPU is blamed only for what follows its memory.

use super::*;
use crate::facts::{GpuInUse, Registration};
use crate::measure::Obstacle;
use crate::mesh::assessment::Verdict;
use crate::mesh::thresholds::MinBandwidth;

/// Each two rails of a host share a GPU.
pub fn fabric_with_gpus(hosts: usize, rails: usize) -> Fabric {
    let mut fabric = made_up::fabric(hosts, rails);
    for host in &mut fabric.hosts {
        for (port, rail) in host.inventory.ports.iter_mut().zip(0..) {
            port.gpu = Some(GpuInUse {
                number: rail / 2,
                address: (rail / 2).to_string(),
                name: String::new(),
                registration: Registration::DmaBuf,
            });
        }
    }
    fabric
}

pub struct GpuTurn {
    pub ends: PortPair,
    /// Whether the first port has its buffers in its GPU.
    pub on_gpu: bool,
    /// The number of earlier tests from any GPU.
    gpu_tests: usize,
}

struct WithGpus<F> {
    script: F,
    gpu_tests: usize,
}

impl<F: Fn(&GpuTurn, &mut Test)> WithGpus<F> {
    fn outcome(&mut self, ends: PortPair, on_gpu: bool) -> LinkOutcome {
        let mut test = made_up::healthy(3000, [HEALTHY_MBIT_PER_S; 2]);
        (self.script)(&GpuTurn { ends, on_gpu, gpu_tests: self.gpu_tests }, &mut test);
        self.gpu_tests += usize::from(on_gpu);
        made_up::measured(test)
    }
}

impl<F: Fn(&GpuTurn, &mut Test)> Tester for WithGpus<F> {
    fn test(
        &mut self,
        _: &mut Fabric,
        pairs: &[FlowPair],
        _: bool,
    ) -> Result<Vec<LinkOutcome>, Cutoff> {
        Ok(pairs.iter().map(|pair| self.outcome(pair.ends, false)).collect())
    }

    fn write_from_gpus(
        &mut self,
        _: &mut Fabric,
        pairs: &[FlowPair],
    ) -> Result<Vec<LinkOutcome>, Cutoff> {
        Ok(pairs.iter().map(|pair| self.outcome(pair.ends, true)).collect())
    }

    fn read_counters(&mut self, _: &mut Fabric) -> Result<(), Cutoff> {
        Ok(())
    }

    fn seconds_into_run(&self) -> f32 {
        0.0
    }
}

pub fn scripted_with_gpus(fabric: Fabric, script: impl Fn(&GpuTurn, &mut Test)) -> Findings {
    let min_bandwidth = Some(MinBandwidth::Share(0.9));
    let limits = LinkLimits { needs_gpus: true, min_bandwidth, ..LinkLimits::default() };
    run(fabric, Scope::default(), limits, &mut WithGpus { script, gpu_tests: 0 })
}

/// Returns the verdict, and each suspect with whether it has shown only with a GPU.
fn outcome(
    fabric: Fabric,
    script: impl Fn(&GpuTurn, &mut Test),
) -> (Verdict, Vec<(Part, Code, bool)>) {
    let findings = scripted_with_gpus(fabric, script);
    let analysis = Analysis::new(&findings.fabric, &findings.samples, &findings.limits);
    let suspects = findings.inference.suspects.iter();
    let suspects = suspects.map(|one| (one.part.clone(), one.code, one.is_of_gpu)).collect();
    (Assessment::of(&findings, &analysis).verdict, suspects)
}

fn corrupt(test: &mut Test) {
    test.obstacle = Some(Obstacle::Corruption);
}

fn silence(test: &mut Test) {
    *test = made_up::silent();
}

pub fn halve(test: &mut Test) {
    for sample in &mut test.samples {
        sample.mbit_per_s = Some(HEALTHY_MBIT_PER_S / 2.0);
    }
}

type Harm = fn(&mut Test);

const HARMS: [(Harm, Code); 3] =
    [(corrupt, Code::Corrupt), (silence, Code::Unreachable), (halve, Code::Slow)];

#[test]
fn a_fault_that_follows_a_gpu_names_it() {
    for hosts in 2..7 {
        assert_eq!(outcome(fabric_with_gpus(hosts, 2), |_, _| {}), (Verdict::Pass, Vec::new()));
        for (harm, code) in HARMS {
            let found = outcome(fabric_with_gpus(hosts, 2), |turn, test| {
                if turn.on_gpu && turn.ends[0] == 1 {
                    harm(test);
                }
            });
            assert_eq!(found, (Verdict::Fail, vec![(Part::Port(1), code, true)]), "{hosts}");
        }
    }
}

#[test]
fn a_cable_that_fails_among_the_gpus_tests_neither_passes_nor_blames_a_gpu() {
    for hosts in [2, 3, 6] {
        for (harm, code) in HARMS {
            // The port still has a test to come after that many.
            for begins in 1..2 * hosts {
                let (verdict, suspects) = outcome(fabric_with_gpus(hosts, 1), |turn, test| {
                    if turn.gpu_tests >= begins && turn.ends.contains(&1) {
                        harm(test);
                    }
                });
                let case = format!("{code:?} from {begins} on {hosts} hosts: {suspects:?}");
                assert!(verdict != Verdict::Pass, "{case}");
                assert!(suspects.iter().all(|(.., is_of_gpu)| !is_of_gpu), "{case}");
            }
        }
    }
}

#[test]
fn one_corrupt_test_fails_its_link_and_not_the_gpu() {
    let found = outcome(fabric_with_gpus(4, 1), |turn, test| {
        if turn.on_gpu && turn.gpu_tests == 0 {
            corrupt(test);
        }
    });
    assert_eq!(found, (Verdict::Fail, vec![(Part::Link([0, 1]), Code::Corrupt, true)]));
}

#[test]
fn a_slow_cable_hides_no_slow_gpu_of_its_peers() {
    let (_, suspects) = outcome(fabric_with_gpus(4, 1), |turn, test| {
        if turn.ends.contains(&1) || turn.on_gpu && turn.ends[0] == 2 {
            halve(test);
        }
    });
    assert_eq!(suspects, [(Part::Port(1), Code::Slow, false), (Part::Port(2), Code::Slow, true)]);
}

#[test]
fn a_port_that_reports_no_gpu_is_no_pass() {
    let mut fabric = fabric_with_gpus(3, 1);
    fabric.hosts[2].inventory.ports[0].gpu = None;
    assert_eq!(outcome(fabric, |_, _| {}), (Verdict::Inconclusive, Vec::new()));
}

/// A soak forgives a few passes whose speed is unjudged, but only if they have tested everything.
#[test]
fn a_failed_test_from_a_gpu_is_more_than_an_unjudged_speed() {
    let findings = scripted_with_gpus(fabric_with_gpus(4, 1), |turn, test| {
        if turn.on_gpu && turn.gpu_tests == 0 {
            silence(test);
        }
    });
    let analysis = Analysis::new(&findings.fabric, &findings.samples, &findings.limits);
    let assessment = Assessment::of(&findings, &analysis);
    assert_eq!(assessment.verdict, Verdict::Inconclusive);
    assert!(!assessment.has_tested_everything(&findings));
}
