//! The ports that do worse from their GPU's memory than from the host's, over the same cable.

use super::marks::Analysis;
use crate::mesh::gpu_tests::{self, GpuRates, TESTS_OF_A_BATCH};
use crate::mesh::samples::{GpuResult, GpuTest};
use crate::mesh::schedule::{PortId, PortPair};
use crate::mesh::suspect::{Code, Suspect};
use crate::mesh::thresholds::MinBandwidth;
use crate::mesh::topology::Part;
use std::collections::{BTreeMap, HashMap};

/// What a port's tests from GPU memory have shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuVerdict {
    Good,
    Corrupt,
    /// Data was corrupt on this link, but too seldom to show whether the GPU matters.
    SeldomCorrupt(PortPair),
    Failing,
    /// The port's own writes are slow, or those to it.
    Slow {
        ways: [bool; 2],
    },
    /// Some tests failed or are missing, but the GPU cannot be blamed.
    Untested,
    /// Every test ran, but the speed is not proven.
    Unjudged,
}

impl GpuVerdict {
    pub fn suspect(self, port: PortId) -> Option<Suspect> {
        let (part, code) = match self {
            Self::Good | Self::Untested | Self::Unjudged => return None,
            Self::Corrupt => (Part::Port(port), Code::Corrupt),
            Self::SeldomCorrupt(ends) => (Part::Link(ends), Code::Corrupt),
            Self::Failing => (Part::Port(port), Code::Unreachable),
            Self::Slow { .. } => (Part::Port(port), Code::Slow),
        };
        Some(Suspect { is_of_gpu: true, ..Suspect::new(part, code, Vec::new()) })
    }
}

/// Judges each port that has a GPU, or should have one. `suspects` are those of the links' tests.
pub fn judge(analysis: &Analysis, suspects: &[Suspect]) -> BTreeMap<PortId, GpuVerdict> {
    let Analysis { fabric, samples, limits, .. } = analysis;
    if !limits.needs_gpus {
        return BTreeMap::new();
    }
    let mut blamed = HashMap::<_, Vec<_>>::new();
    for suspect in suspects {
        let ports =
            if suspect.part.has_an_inside() { suspect.part.ports(fabric) } else { Vec::new() };
        let of_ports = ports.into_iter().flat_map(|port| samples.links_of(port));
        for link in of_ports.chain(suspect.links.iter().copied()) {
            blamed.entry(link).or_default().push(suspect);
        }
    }
    // A faulty link says nothing about a GPU, unless all that is wrong is the port's own speed.
    let is_informative = |test: &&GpuTest| {
        let blamed = samples.find_link(test.ends).and_then(|link| blamed.get(&link));
        let is_own_speed =
            |one: &&Suspect| one.code == Code::Slow && one.part == Part::Port(test.ends[0]);
        blamed.into_iter().flatten().all(is_own_speed)
    };
    let is_due = |&port: &PortId| {
        let is_compute = fabric.port(port).rail < fabric.compute_rails.max(1);
        gpu_tests::has_gpu(fabric, port) || is_compute && fabric.is_usable(port)
    };
    let judged = |port| {
        let tests = gpu_tests::of_port(&samples.gpu_tests, port).iter().filter(is_informative);
        (port, verdict(analysis, port, &tests.collect::<Vec<_>>()))
    };
    fabric.port_ids().filter(is_due).map(judged).collect()
}

fn verdict(analysis: &Analysis, port: PortId, tests: &[&GpuTest]) -> GpuVerdict {
    let timed = tests.iter().filter_map(|test| test.timed()).count();
    let corrupt: Vec<_> =
        tests.iter().filter(|test| matches!(test.on_gpu, GpuResult::Corrupt)).collect();
    if corrupt.len() >= TESTS_OF_A_BATCH && 2 * corrupt.len() > tests.len() {
        GpuVerdict::Corrupt
    } else if let Some(test) = corrupt.first() {
        let [own, peer] = test.ends;
        GpuVerdict::SeldomCorrupt([own.min(peer), own.max(peer)])
    } else if tests.len() >= TESTS_OF_A_BATCH && timed == 0 {
        GpuVerdict::Failing
    } else if timed < tests.len().max(TESTS_OF_A_BATCH) {
        GpuVerdict::Untested
    } else {
        speed_verdict(analysis, port, tests)
    }
}

/// A direction is slow if three quarters of its tests are, and good if at most a third are.
fn speed_verdict(analysis: &Analysis, port: PortId, tests: &[&GpuTest]) -> GpuVerdict {
    let is_host_bound = analysis.fabric.is_host_bound(port, analysis.limits);
    let mut ways = [false; 2];
    let mut is_proven = true;
    for (way, is_slow) in ways.iter_mut().enumerate() {
        let mut below = 0;
        let mut surely_below = 0;
        for test in tests {
            let Some(sample) = test.timed().map(|samples| samples[way]) else { continue };
            let rate = sample.mbit_per_s.unwrap_or(0.0);
            let least = least_mbit_per_s(analysis, test, way);
            below += usize::from(rate < least);
            // A busy CPU may have kept the link idle for its share of the time.
            surely_below += usize::from(!is_host_bound && rate < least * (1.0 - sample.cpu_share));
        }
        *is_slow = 4 * below >= 3 * tests.len() && 2 * surely_below > tests.len();
        is_proven &= 3 * below <= tests.len();
    }
    // A software device's speed is its CPU's, and only a limit that was given must be proven there.
    let needs_proof = analysis.fabric.is_hardware(port) || analysis.limits.min_bandwidth.is_some();
    if ways.contains(&true) {
        GpuVerdict::Slow { ways }
    } else if is_proven || !needs_proof {
        GpuVerdict::Good
    } else {
        GpuVerdict::Unjudged
    }
}

/// `--min-bw` holds for GPU memory too, where the port has met it from host memory.
fn least_mbit_per_s(Analysis { fabric, limits, .. }: &Analysis, test: &GpuTest, way: usize) -> f32 {
    let on_host = test.on_host[way].mbit_per_s.unwrap_or(0.0);
    let capacity = || test.ends.into_iter().filter_map(|end| fabric.capacity(end)).reduce(f32::min);
    let asked = match limits.min_bandwidth {
        Some(MinBandwidth::MbitPerS(rate)) => Some(rate),
        Some(MinBandwidth::Share(share)) => capacity().map(|capacity| share * capacity),
        None => None,
    };
    asked.filter(|&asked| asked <= on_host).unwrap_or(0.0).max((1.0 - limits.margin) * on_host)
}

/// Returns the port's slower rate from GPU memory, if that is well above its slower one from host
/// memory. Its cable is then not what slows it.
pub fn better_from_gpu(analysis: &Analysis, port: PortId) -> Option<f32> {
    let GpuRates { on_host, on_gpu } =
        GpuRates::of(gpu_tests::of_port(&analysis.samples.gpu_tests, port));
    let slower = |[sending, receiving]: [Option<f32>; 2]| Some(sending?.min(receiving?));
    let on_host = slower(on_host)?;
    slower(on_gpu).filter(|on_gpu| on_host < (1.0 - 2.0 * analysis.limits.margin) * on_gpu)
}
