//! A simulated fabric with planted faults. Tests and benchmarks use it to run everything but the
//! measurements, with no devices.

use super::fabric::{Fabric, Host};
use super::inventory::{HostInventory, PortFacts};
use super::measurement::{LinkMeasurement, LinkOutcome, Traffic};
use super::run::{Cutoff, FlowPair, Tester};
use super::samples::{Sample, Test};
use super::schedule::{PortId, PortPair};
use super::suspect::Code;
use super::topology::Part;
use crate::measure::Obstacle;
use crate::settings::Transport;

/// The bandwidth of a healthy 400 Gbit/s link.
pub const HEALTHY_MBIT_PER_S: f32 = 385e3;
const SECONDS_PER_ROUND: f32 = 0.3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Silence,
    Corruption,
    SmallMtu,
    Loss,
    /// The share `often` of the samples has only the share `bandwidth` of the healthy rate.
    Slow {
        often: f64,
        bandwidth: f32,
    },
    /// A port goes down and comes back during that round.
    Flap {
        round: u32,
    },
    /// A port's symbol errors grow during that round.
    Errors {
        round: u32,
    },
}

impl Fault {
    pub const HALF_SPEED: Self = Self::Slow { often: 1.0, bandwidth: 0.5 };
    pub const STEADY: [Self; 5] =
        [Self::Silence, Self::Corruption, Self::SmallMtu, Self::Loss, Self::HALF_SPEED];

    pub fn code(self) -> Code {
        match self {
            Self::Silence => Code::Unreachable,
            Self::Corruption => Code::Corrupt,
            Self::SmallMtu => Code::PathMtu,
            Self::Loss => Code::Loss,
            Self::Slow { .. } => Code::Slow,
            Self::Flap { .. } => Code::Flap,
            Self::Errors { .. } => Code::Errors,
        }
    }
}

/// Noise that affects all links alike, and that no CPU load explains.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// The standard deviation of every sample's bandwidth, as a share.
    pub spread: f32,
    /// The share of the tests in which one or both directions also lose up to 80% of their
    /// bandwidth.
    pub dips: f64,
}

impl Noise {
    pub const LOW: Self = Self { spread: 0.005, dips: 0.0 };
    pub const MEDIUM: Self = Self { spread: 0.02, dips: 0.02 };
    pub const HIGH: Self = Self { spread: 0.04, dips: 0.1 };
}

pub struct Planted {
    pub faults: Vec<(Part, Fault)>,
    pub noise: Noise,
    pub rng: fastrand::Rng,
    pub rounds: u32,
    pub tests: usize,
}

/// The port of host H on rail R is number R × `hosts` + H.
pub fn fabric(hosts: usize, rails: usize) -> Fabric {
    let port = |rail| PortFacts {
        device: format!("mlx5_{rail}"),
        number: 1,
        gbit_per_s: Some(400.0),
        counts_retransmits: true,
        reliable: Some(Transport::Rc),
        writes: true,
        ud: true,
        ..PortFacts::default()
    };
    let inventory =
        HostInventory { ports: (0..rails).map(port).collect(), ..HostInventory::default() };
    let host = |number| Host {
        name: format!("gpu{number:02}"),
        absent: None,
        inventory: inventory.clone(),
    };
    Fabric::new((0..hosts).map(host).collect())
}

pub fn healthy(rtt_ns: u32, mbit_per_s: [f32; 2]) -> Test {
    let sample = |rate| Sample {
        sent: 1000,
        packets: 1_000_000,
        mbit_per_s: Some(rate),
        ..Sample::default()
    };
    let samples = mbit_per_s.map(sample);
    Test { path_mtu: Some(4096), rtt_ns: Some(rtt_ns), samples, ..Test::default() }
}

pub fn silent() -> Test {
    Test { obstacle: Some(Obstacle::Silence), ..Test::default() }
}

pub fn measured(test: Test) -> LinkOutcome {
    let traffic = test.samples.map(|sample| {
        let rc_bytes = 4096 * u64::from(sample.packets);
        Traffic {
            datagram_bytes: 4096 * u64::from(sample.sent),
            rc_bytes,
            verified_bytes: rc_bytes / 2,
        }
    });
    LinkOutcome::Measured(LinkMeasurement { test, traffic, ..LinkMeasurement::default() })
}

impl Planted {
    pub fn new(faults: Vec<(Part, Fault)>, noise: Noise, seed: u64) -> Self {
        Self { faults, noise, rng: fastrand::Rng::with_seed(seed), rounds: 0, tests: 0 }
    }

    /// Draws two standard normal values by the Box-Muller method.
    fn normal_pair(&mut self) -> [f32; 2] {
        let radius = (-2.0 * (1.0 - self.rng.f32()).ln()).sqrt();
        let (sine, cosine) = (std::f32::consts::TAU * self.rng.f32()).sin_cos();
        [radius * sine, radius * cosine]
    }

    fn noisy_rates(&mut self) -> [f32; 2] {
        let mut rates = self
            .normal_pair()
            .map(|normal| HEALTHY_MBIT_PER_S * (1.0 + self.noise.spread * normal));
        if self.rng.f64() < self.noise.dips {
            for rate in &mut rates[[0..1, 1..2, 0..2][self.rng.usize(..3)].clone()] {
                *rate *= 1.0 - 0.8 * self.rng.f32();
            }
        }
        rates
    }

    fn measure(&mut self, fabric: &Fabric, ends: PortPair) -> Test {
        let mut test = healthy(self.rng.u32(3000..5000), self.noisy_rates());
        for (_, fault) in self.faults.iter().filter(|(part, _)| part.is_crossed_by(fabric, ends)) {
            match *fault {
                Fault::Silence => return silent(),
                Fault::Flap { round } if round == self.rounds => return silent(),
                Fault::Corruption => test.obstacle = Some(Obstacle::Corruption),
                Fault::SmallMtu => {
                    test.path_mtu = Some(1024);
                    test.narrow = true;
                }
                Fault::Loss => {
                    test.samples = [Sample { sent: 1000, lost: 30, ..Sample::default() }; 2]
                }
                Fault::Slow { often, bandwidth } => {
                    for sample in &mut test.samples {
                        if self.rng.f64() < often {
                            sample.mbit_per_s = sample.mbit_per_s.map(|rate| rate * bandwidth);
                        }
                    }
                }
                Fault::Flap { .. } | Fault::Errors { .. } => {}
            }
        }
        if test.obstacle.is_some() {
            test.samples = Default::default();
        }
        for sample in &mut test.samples {
            sample.at_s = self.seconds_into_run();
        }
        test
    }

    fn disturb(&self, fabric: &mut Fabric, port: PortId, fault: Fault) {
        match (fault, fabric.facts(port).cloned()) {
            (Fault::Flap { round }, Some(up)) if round == self.rounds => {
                let down = PortFacts { down: Some("it has no link".into()), ..up.clone() };
                fabric.change_port(port, f64::from(self.seconds_into_run()), &down);
                fabric.change_port(port, f64::from(self.seconds_into_run()) + 0.02, &up);
            }
            (Fault::Errors { round }, _) if round == self.rounds => {
                fabric.add_counters(port, &[("symbol_error".into(), 3)].into());
            }
            _ => {}
        }
    }
}

impl Tester for Planted {
    fn test(
        &mut self,
        fabric: &mut Fabric,
        pairs: &[FlowPair],
        _: bool,
    ) -> Result<Vec<LinkOutcome>, Cutoff> {
        for (part, fault) in &self.faults {
            if let Part::Port(port) = *part {
                self.disturb(fabric, port, *fault);
            }
        }
        let outcomes = pairs.iter().map(|pair| measured(self.measure(fabric, pair.ends))).collect();
        self.tests += pairs.len();
        self.rounds += 1;
        Ok(outcomes)
    }

    fn read_counters(&mut self, _: &mut Fabric) -> Result<(), Cutoff> {
        Ok(())
    }

    fn seconds_into_run(&self) -> f32 {
        self.rounds as f32 * SECONDS_PER_ROUND
    }
}
