//! What every form of the report needs, worked out once.

use crate::mesh::blame::Suspect;
use crate::mesh::fabric::Fabric;
use crate::mesh::link::{Code, Figures, Link, State};
use crate::mesh::run::Findings;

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

    pub fn links<'own>(&'own self, suspect: &'own Suspect) -> impl Iterator<Item = &'own Link> {
        suspect.links.iter().map(|&index| &self.fabric.links[index as usize])
    }

    /// Its links' figures as one: their losses, their least MTU and their median times.
    pub fn figures(&self, suspect: &Suspect) -> (Option<f64>, Figures) {
        let all = || self.links(suspect).filter_map(Link::figures);
        let total = |count: fn(&Figures) -> u32| {
            all().map(|figures| f64::from(count(figures))).sum::<f64>()
        };
        let (lost, sent) = (total(|figures| figures.lost), total(|figures| figures.sent));
        let figures = Figures {
            path_mtu: all().filter_map(|figures| figures.path_mtu).min(),
            rtt_ns: median(all().filter_map(|figures| Some(figures.rtt_ns? as f32)))
                .map(|time| time as u32),
            mbit_per_s: median(all().filter_map(Figures::bandwidth)).map(|rate| [rate; 2]),
            ..Figures::default()
        };
        ((sent > 0.0).then(|| lost / sent), figures)
    }

    pub fn count(&self, state: State) -> usize {
        self.counts[state as usize]
    }
}
