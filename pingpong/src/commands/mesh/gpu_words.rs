//! What the reports say of the tests from GPU memory.

use super::summary::Summary;
use super::words::{counted, list, rate};
use crate::facts::GpuInUse;
use crate::mesh::gpu_tests::{self, GpuRates};
use crate::mesh::infer::gpus::{self, GpuVerdict};
use crate::mesh::samples::{GpuResult, median};
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{Code, Suspect};
use crate::mesh::topology::Part;
use serde_json::{Value, json};
use std::collections::BTreeSet;

impl Summary<'_> {
    pub fn gpu_of(&self, port: PortId) -> Option<&GpuInUse> {
        self.fabric.facts(port)?.gpu.as_ref()
    }

    pub fn gpu_rates(&self, port: PortId) -> GpuRates {
        GpuRates::of(gpu_tests::of_port(&self.samples.gpu_tests, port))
    }

    /// Returns the rate of the port's slower direction from GPU memory.
    pub fn gpu_mbit_per_s(&self, port: PortId) -> Option<f32> {
        self.gpu_rates(port).on_gpu.into_iter().flatten().reduce(f32::min)
    }

    /// Describes a fault that shows only with GPU memory.
    pub fn gpu_fault(&self, suspect: &Suspect) -> Option<String> {
        let Part::Port(port) = suspect.part else {
            return Some(
                "data was corrupted in a test from GPU memory, but too seldom to tell the GPU from the rest".into(),
            );
        };
        let gpu = self.gpu_of(port)?;
        Some(match self.findings.inference.gpus[&port] {
            GpuVerdict::Slow { ways } => {
                let way = usize::from(!ways[0]);
                let GpuRates { on_host, on_gpu } = self.gpu_rates(port);
                let towards = if ways == [true; 2] { "to and from" } else { ["from", "to"][way] };
                format!(
                    "slow {towards} the memory of {gpu}: {}, but {} with host memory",
                    rate(on_gpu[way]?),
                    rate(on_host[way]?)
                )
            }
            GpuVerdict::Corrupt => {
                format!("data is corrupted in the memory of {gpu}, but not in host memory")
            }
            _ => format!(
                "works with host memory, but not with that of {gpu}: {}",
                self.gpu_failure(port)?
            ),
        })
    }

    fn gpu_failure(&self, port: PortId) -> Option<&str> {
        gpu_tests::of_port(&self.samples.gpu_tests, port).iter().find_map(|test| {
            match &test.on_gpu {
                GpuResult::Failed(reason) => Some(reason.as_str()),
                _ => None,
            }
        })
    }

    /// Says so if a port is slow only from host memory.
    pub fn cleared_by_gpu(&self, suspect: &Suspect) -> Option<String> {
        let (&Part::Port(port), Code::Slow, false) =
            (&suspect.part, suspect.code, suspect.is_of_gpu)
        else {
            return None;
        };
        let on_gpu = rate(gpus::better_from_gpu(&self.analysis, port)?);
        Some(format!(
            "it reaches {on_gpu} with the memory of {}, so its PCIe path to host memory is slow, and not its cable",
            self.gpu_of(port)?
        ))
    }

    pub fn gpu_lines(&self) -> Vec<String> {
        let ports: Vec<_> =
            self.fabric.port_ids().filter(|&port| self.gpu_of(port).is_some()).collect();
        let mut lines = Vec::new();
        let rates: Vec<_> = ports.iter().filter_map(|&port| self.gpu_mbit_per_s(port)).collect();
        if let Some((usual, least)) =
            median(rates.iter().copied()).zip(rates.iter().copied().reduce(f32::min))
        {
            let ways: BTreeSet<_> = ports
                .iter()
                .filter_map(|&port| Some(self.gpu_of(port)?.registration.to_string()))
                .collect();
            lines.push(format!(
                "With GPU memory, by {}, the median of {} has {}, and the slowest {}.",
                list(ways),
                counted(rates.len(), "port"),
                rate(usual),
                rate(least)
            ));
        }
        let verdicts = self.findings.inference.gpus.iter();
        let unjudged = verdicts
            .filter(|(_, verdict)| matches!(verdict, GpuVerdict::Untested | GpuVerdict::Unjudged));
        let unjudged: Vec<_> = unjudged.map(|(&port, _)| port).collect();
        if !unjudged.is_empty() {
            let reason = unjudged.iter().find_map(|&port| self.gpu_failure(port));
            let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            let names = unjudged.iter().map(|&port| self.part(&Part::Port(port)));
            lines.push(format!("GPU memory could not be judged on {}{reason}.", list(names)));
        }
        lines
    }

    pub fn gpu_json(&self, port: PortId) -> Option<Value> {
        let mut fields = json!(self.gpu_of(port)?);
        let GpuRates { on_host, on_gpu } = self.gpu_rates(port);
        for (name, [sending, receiving]) in [("mbit_per_s", on_gpu), ("host_mbit_per_s", on_host)] {
            fields[name] = json!({"sending": sending, "receiving": receiving});
        }
        Some(fields)
    }
}
