//! The step of a run that measures the ports from GPU memory.

use super::{Cutoff, FlowPair, Run, RunPhase, Tester};
use crate::measure::Obstacle;
use crate::mesh::gpu_tests;
use crate::mesh::infer::Inference;
use crate::mesh::infer::gpus::GpuVerdict;
use crate::mesh::measurement::LinkOutcome;
use crate::mesh::plan;
use crate::mesh::samples::{GpuResult, GpuTest};
use crate::mesh::schedule::{PortId, PortPair};
use crate::mesh::suspect::Code;

/// The second batch is for the ports that the first has not shown to be good.
const BATCHES: usize = 2;

impl<T: Tester> Run<'_, T> {
    pub(super) fn test_gpus(&mut self, mut inference: Inference) -> Result<Inference, Cutoff> {
        for _ in 0..BATCHES {
            let rounds = self.gpu_rounds(&inference);
            if rounds.is_empty() {
                break;
            }
            for (done, round) in rounds.iter().enumerate() {
                self.tester.progress(RunPhase::Gpus, done, rounds.len());
                self.test_gpu_round(round)?;
            }
            inference = self.settle_doubts()?;
        }
        Ok(inference)
    }

    fn gpu_rounds(&self, Inference { suspects, gpus, .. }: &Inference) -> Vec<Vec<PortPair>> {
        if gpus.is_empty() {
            return Vec::new();
        }
        let is_suspect = plan::suspect_ports(&self.fabric, suspects);
        // A slow port is tested too, because its GPU's memory may show that its cable is fine.
        let worse = suspects.iter().filter(|suspect| suspect.code != Code::Slow);
        let is_unfit = plan::suspect_ports(&self.fabric, worse);
        let is_wanted = |port: PortId| {
            gpus.get(&port).is_some_and(|&verdict| verdict != GpuVerdict::Good)
                && gpu_tests::has_gpu(&self.fabric, port)
                && self.fabric.is_usable(port)
                && !is_unfit[port as usize]
        };
        let is_healthy = |port| self.fabric.is_usable(port) && !is_suspect[port as usize];
        gpu_tests::rounds(&self.fabric, is_wanted, is_healthy)
    }

    /// The half from host memory is a test like any other, so a link that fails now is blamed itself.
    fn test_gpu_round(&mut self, round: &[PortPair]) -> Result<(), Cutoff> {
        let first_test = self.samples.tests.len();
        let links = round.iter().map(|&ends| self.samples.link_between(ends)).collect();
        self.test_round(links)?;

        let mut pairs = Vec::new();
        let mut on_host = Vec::new();
        let mut tests = self.samples.tests[first_test..].iter().peekable();
        for &ends in round {
            let link = self.samples.find_link(ends);
            let Some(test) = tests.next_if(|test| Some(test.link) == link) else { continue };
            let mut samples = test.samples;
            if self.samples.link(test.link).ends != ends {
                samples.reverse();
            }
            let is_timed = samples.iter().all(|sample| sample.mbit_per_s.is_some());
            if is_timed && test.obstacle.is_none() && self.fabric.are_usable(ends) {
                pairs.push(FlowPair { ends, flow: test.flow });
                on_host.push(samples);
            }
        }
        let outcomes = self.tester.write_from_gpus(&mut self.fabric, &pairs)?;
        for ((&FlowPair { ends, .. }, on_host), outcome) in pairs.iter().zip(on_host).zip(outcomes)
        {
            let test = result_of(outcome).map(|on_gpu| GpuTest { ends, on_host, on_gpu });
            self.samples.gpu_tests.extend(test);
        }
        self.samples.gpu_tests.sort_by_key(|test| test.ends[0]);
        Ok(())
    }
}

fn result_of(outcome: LinkOutcome) -> Option<GpuResult> {
    Some(match outcome {
        LinkOutcome::Skipped => return None,
        LinkOutcome::Failed(reason) => GpuResult::Failed(reason),
        LinkOutcome::Measured(measurement) => match measurement.test.obstacle {
            None => GpuResult::Timed(measurement.test.samples),
            Some(Obstacle::Corruption) => GpuResult::Corrupt,
            Some(Obstacle::Silence) => GpuResult::Failed("the writes stop".into()),
        },
    })
}
