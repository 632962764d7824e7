//! A fabric with planted faults and no devices, for tests and benchmarks of all that follows measuring.

use super::blame::Part;
use super::fabric::{Fabric, Host, Port};
use super::inventory::{Inventory, PortFacts};
use super::link::{Code, Figures, Outcome};
use super::run::{Interrupted, Tester};
use super::schedule::Pair;
use crate::measure::Obstacle;

pub struct Planted {
    pub faults: Vec<(Part, Code)>,
    /// The share of measurements that something else on the machine spoils.
    pub noise: f64,
    pub rng: fastrand::Rng,
    pub tested: usize,
}

/// The port of host H on rail R is number R × `hosts` + H.
pub fn fabric(hosts: usize, rails: usize) -> Fabric {
    let port = |rail| PortFacts {
        device: format!("mlx5_{rail}"),
        number: 1,
        rc: true,
        ud: true,
        ..PortFacts::default()
    };
    let inventory = Inventory { ports: (0..rails).map(port).collect(), ..Inventory::default() };
    let host = |number| Host {
        name: format!("gpu{number:02}"),
        absent: None,
        inventory: inventory.clone(),
    };
    Fabric::new((0..hosts).map(host).collect())
}

pub fn sound(rtt_ns: u32, mbit_per_s: [f32; 2]) -> Figures {
    let (path_mtu, rtt_ns, mbit_per_s) = (Some(4096), Some(rtt_ns), Some(mbit_per_s));
    Figures { path_mtu, sent: 2000, rtt_ns, mbit_per_s, ..Figures::default() }
}

impl Planted {
    pub fn new(faults: Vec<(Part, Code)>) -> Self {
        Self { faults, noise: 0.0, rng: fastrand::Rng::with_seed(1), tested: 0 }
    }

    fn measure(&mut self, fabric: &Fabric, ends: Pair) -> Figures {
        let ([near, far], rng) = (ends.map(|end| fabric.port(end)), &mut self.rng);
        let is_struck = |part: &Part| match part {
            Part::Rails(rails) => *rails == [near.rail.min(far.rail), near.rail.max(far.rail)],
            Part::Host(host) => [near.host, far.host].contains(host),
            Part::Group { hosts, rails } => {
                let has = |port: &Port| rails.contains(&port.rail) && hosts.contains(&port.host);
                has(near) != has(far)
            }
            Part::Port(port) => ends.contains(port),
            Part::Link(link) => *link == ends,
        };
        let has =
            |code| self.faults.iter().any(|(part, planted)| *planted == code && is_struck(part));
        if has(Code::Unreachable) {
            return Figures { obstacle: Some(Obstacle::Silence), ..Figures::default() };
        }
        let narrow = has(Code::PathMtu);
        let figures = Figures {
            narrow,
            path_mtu: Some(if narrow { 1024 } else { 4096 }),
            ..Figures::default()
        };
        if has(Code::Corrupt) {
            return Figures { obstacle: Some(Obstacle::Corruption), ..figures };
        } else if has(Code::Loss) {
            return Figures { sent: 2000, lost: 60, ..figures };
        }
        let share = if has(Code::Slow) { 0.5 } else { 1.0 }
            * if rng.f64() < self.noise { rng.f32() } else { 1.0 };
        let mbit_per_s = [0; 2].map(|_| share * (385e3 + 10e3 * rng.f32()));
        Figures { narrow, path_mtu: figures.path_mtu, ..sound(rng.u32(3000..5000), mbit_per_s) }
    }
}

impl Tester for Planted {
    fn test(&mut self, fabric: &mut Fabric, pairs: &[Pair]) -> Result<Vec<Outcome>, Interrupted> {
        self.tested += pairs.len();
        Ok(pairs.iter().map(|&ends| Outcome::Measured(self.measure(fabric, ends))).collect())
    }
}
