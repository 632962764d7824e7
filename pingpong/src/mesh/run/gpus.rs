//! The step of a run that measures the ports from GPU memory.

use super::{Cutoff, FlowPair, Run, RunPhase, Tester};
use crate::measure::Obstacle;
use crate::mesh::gpu_tests;
use crate::mesh::infer::marks::Analysis;
use crate::mesh::infer::{Inference, infer};
use crate::mesh::measurement::LinkOutcome;
use crate::mesh::plan;
use crate::mesh::samples::{GpuResult, GpuTest};
use crate::mesh::schedule::PortPair;
use crate::mesh::suspect::Code;

impl<T: Tester> Run<'_, T> {
    pub(super) fn test_gpus(&mut self, inference: Inference) -> Result<Inference, Cutoff> {
        if !self.fabric.port_ids().any(|port| gpu_tests::has_gpu(&self.fabric, port)) {
            return Ok(inference);
        }
        // A slow port takes part, because its GPU's memory may show that its cable is fine.
        let mut others = inference.suspects;
        others.retain(|suspect| suspect.code != Code::Slow);
        let is_suspect = plan::suspect_ports(&self.fabric, &others);
        let rounds = gpu_tests::rounds(&self.fabric, |port| {
            self.fabric.is_usable(port) && !is_suspect[port as usize]
        });
        for (done, round) in rounds.iter().enumerate() {
            self.tester.progress(RunPhase::Gpus, done, rounds.len());
            self.test_gpu_round(round)?;
        }
        self.tester.read_counters(&mut self.fabric)?;
        Ok(infer(&Analysis::new(&self.fabric, &self.samples, &self.limits)))
    }

    fn test_gpu_round(&mut self, round: &[PortPair]) -> Result<(), Cutoff> {
        let mut pairs = Vec::new();
        for &ends in round.iter().filter(|&&ends| self.fabric.are_usable(ends)) {
            let flow = match &mut self.picker {
                Some(picker) if self.fabric.has_flows(ends) => picker.fresh(1).first,
                _ => 0,
            };
            pairs.push(FlowPair { ends, flow });
        }
        let on_host = self.tester.write(&mut self.fabric, &pairs, false)?;
        let on_gpu = self.tester.write(&mut self.fabric, &pairs, true)?;
        for ((&FlowPair { ends, .. }, on_host), on_gpu) in pairs.iter().zip(on_host).zip(on_gpu) {
            // What fails from host memory too says nothing about the GPU.
            let LinkOutcome::Measured(on_host) = on_host else { continue };
            let (None, Some(on_gpu)) = (on_host.test.obstacle, result_of(on_gpu)) else { continue };
            self.samples.gpu_tests.push(GpuTest { ends, on_host: on_host.test.samples, on_gpu });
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
