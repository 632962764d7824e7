//! The state of a port's cable, and of the path between two ports.

use crate::address::PortId;
use pingpong_adapters::{Fault, Flaw};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cable {
    pub loss: f64,
    pub corrupt: f64,
    pub delay_nanos: u64,
    pub bits_per_s: f64,
    pub gpu_bits_per_s: f64,
    pub mtu: u32,
    /// The network that the cable is plugged into.
    pub network: u8,
    pub down: bool,
}

impl Cable {
    /// Returns the state of a port's cable at the time `now`. `faults` must be sorted by time.
    pub fn at(now: u64, port: PortId, faults: &[Fault]) -> Self {
        let latest = |flaw: Flaw, default: f64| {
            let begun = faults.iter().rfind(|fault| fault.flaw == flaw && fault.from <= now);
            begun.map_or(default, |fault| fault.value)
        };
        Self {
            loss: latest(Flaw::Loss, 0.0),
            corrupt: latest(Flaw::Corrupt, 0.0),
            delay_nanos: latest(Flaw::Delay, 0.0) as u64,
            bits_per_s: latest(Flaw::Rate, f64::INFINITY),
            gpu_bits_per_s: latest(Flaw::GpuRate, f64::INFINITY),
            mtu: latest(Flaw::PathMtu, f64::INFINITY) as u32,
            network: PortId { device: latest(Flaw::Rail, port.device.into()) as u8, ..port }
                .network(),
            down: latest(Flaw::Down, 0.0) != 0.0,
        }
    }

    /// Adds the PCIe path between the port and a GPU.
    pub fn to_a_gpu(self) -> Self {
        Self { bits_per_s: self.bits_per_s.min(self.gpu_bits_per_s), ..self }
    }

    /// Returns the effect of passing through this cable and then `other`.
    pub fn then(self, other: Self) -> Self {
        let either = |one: f64, other: f64| 1.0 - (1.0 - one) * (1.0 - other);
        Self {
            loss: either(self.loss, other.loss),
            corrupt: either(self.corrupt, other.corrupt),
            delay_nanos: self.delay_nanos + other.delay_nanos,
            bits_per_s: self.bits_per_s.min(other.bits_per_s),
            gpu_bits_per_s: self.gpu_bits_per_s,
            mtu: self.mtu.min(other.mtu),
            network: self.network,
            down: self.down || other.down || self.network != other.network,
        }
    }

    pub fn nanos_for(&self, bytes: usize) -> u64 {
        (bytes as f64 * 8e9 / self.bits_per_s).ceil() as u64
    }
}

/// Returns each time at which the cable is pulled or plugged in, and whether it is down from then
/// on.
pub fn changes(faults: &[Fault]) -> Vec<(u64, bool)> {
    let mut changes = vec![(0, false)];
    changes.extend(
        faults
            .iter()
            .filter(|fault| fault.flaw == Flaw::Down)
            .map(|fault| (fault.from, fault.value != 0.0)),
    );
    changes.dedup_by_key(|change| change.1);
    changes.split_off(1)
}

#[test]
fn the_latest_fault_of_each_kind_holds_and_two_cables_add_up() {
    let fault = |flaw, value, from| Fault { device: 1, flaw, value, from };
    let faults = [
        fault(Flaw::Loss, 0.5, 0),
        fault(Flaw::Rate, 8e9, 0),
        fault(Flaw::Down, 1.0, 10),
        fault(Flaw::Down, 1.0, 15),
        fault(Flaw::Down, 0.0, 20),
        fault(Flaw::Rail, 2.0, 30),
    ];
    let port = PortId { host: 0, device: 1 };
    let at = |now| Cable::at(now, port, &faults);
    let fault_free = Cable::at(0, port, &[]);
    assert_eq!(
        [9, 10, 20, 30].map(|now| at(now).then(fault_free).down),
        [false, true, false, true]
    );
    assert_eq!(
        (at(0).then(at(0)).loss, at(0).nanos_for(1000), fault_free.nanos_for(1000)),
        (0.75, 1000, 0)
    );
    assert_eq!(changes(&faults), [(10, true), (20, false)]);
}
