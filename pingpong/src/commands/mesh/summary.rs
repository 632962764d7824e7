//! What every form of the report needs, worked out once.

use crate::mesh::campaign::Findings;
use crate::mesh::fabric::Fabric;
use crate::mesh::link::{Code, State};

pub struct Summary<'run> {
    pub findings: &'run Findings,
    pub fabric: &'run Fabric,
    pub ports: Vec<PortSummary>,
    /// By [`State`].
    pub counts: [usize; 3],
}

#[derive(Clone, Default)]
pub struct PortSummary {
    /// Its device's. Empty if that is not known.
    pub name: String,
    /// Of its links, by [`State`].
    pub counts: [usize; 3],
    /// Medians over its links.
    pub mbit_per_s: Option<f32>,
    pub rtt_ns: Option<f32>,
    /// The gravest that it is suspected of, alone or with others.
    pub code: Option<Code>,
}

pub fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f32::total_cmp).1)
}

impl<'run> Summary<'run> {
    pub fn of(findings: &'run Findings) -> Self {
        let fabric = &findings.fabric;
        let mut ports = vec![PortSummary::default(); fabric.ports.len()];
        let (mut samples, mut counts) = (vec![(Vec::new(), Vec::new()); ports.len()], [0; 3]);
        for link in &fabric.links {
            counts[link.state() as usize] += 1;
            for end in link.ends.map(|end| end as usize) {
                ports[end].counts[link.state() as usize] += 1;
                samples[end].0.extend(link.figures().and_then(|figures| figures.bandwidth()));
                samples[end]
                    .1
                    .extend(link.figures().and_then(|figures| Some(figures.rtt_ns? as f32)));
            }
        }
        for ((port, (rates, times)), id) in ports.iter_mut().zip(samples).zip(0..) {
            port.name = fabric.facts(id).map(|facts| facts.name()).unwrap_or_default();
            port.mbit_per_s = median(rates);
            port.rtt_ns = median(times);
        }
        for suspect in &findings.suspects {
            for port in suspect.part.ports(fabric) {
                ports[port as usize].code.get_or_insert(suspect.code);
            }
        }
        Self { findings, fabric, ports, counts }
    }

    pub fn count(&self, state: State) -> usize {
        self.counts[state as usize]
    }
}
