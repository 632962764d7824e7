//! The ports that do worse from their GPU's memory than from the host's, over the same cable.

use super::marks::Analysis;
use crate::mesh::gpu_tests::{self, GpuRates};
use crate::mesh::samples::{GpuResult, GpuTest};
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Code, Suspect};
use crate::mesh::thresholds::MinBandwidth;
use crate::mesh::topology::Part;

/// One test may have met a passing disturbance.
const LEAST_TESTS: usize = 2;

/// What a port's tests from GPU memory have shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuVerdict {
    Good,
    Corrupt,
    Failing,
    /// The port's own writes are slow, or those to it.
    Slow {
        ways: [bool; 2],
    },
    Unjudged,
}

/// Returns the suspects, and whether some port's GPU could not be judged.
pub fn judge(analysis: &Analysis) -> (Vec<Suspect>, bool) {
    let Analysis { fabric, .. } = analysis;
    let mut suspects = Vec::new();
    let mut has_unjudged = false;
    for port in fabric.port_ids().filter(|&port| gpu_tests::has_gpu(fabric, port)) {
        let verdict = verdict(analysis, port);
        let code = match verdict {
            GpuVerdict::Good | GpuVerdict::Unjudged => {
                has_unjudged |= verdict == GpuVerdict::Unjudged;
                continue;
            }
            GpuVerdict::Corrupt => Code::Corrupt,
            GpuVerdict::Failing => Code::Unreachable,
            GpuVerdict::Slow { .. } => Code::Slow,
        };
        suspects
            .push(Suspect { is_of_gpu: true, ..Suspect::new(Part::Port(port), code, Vec::new()) });
    }
    (suspects, has_unjudged)
}

pub fn verdict(analysis: &Analysis, port: PortId) -> GpuVerdict {
    let tests = gpu_tests::of_port(&analysis.samples.gpu_tests, port);
    let timed = tests.iter().filter_map(GpuTest::timed).count();
    if tests.iter().any(|test| matches!(test.on_gpu, GpuResult::Corrupt)) {
        return GpuVerdict::Corrupt;
    } else if tests.len() >= LEAST_TESTS && timed == 0 {
        return GpuVerdict::Failing;
    } else if timed < tests.len().max(LEAST_TESTS) {
        return GpuVerdict::Unjudged;
    }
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
        *is_slow = below == tests.len() && 2 * surely_below > tests.len();
        is_proven &= 2 * below <= tests.len();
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
