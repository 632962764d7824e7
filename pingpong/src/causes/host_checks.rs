//! The doctor's rules: what is unaddressed, unlike its siblings, miswired or not as expected.

use super::siblings;
use crate::diagnosis::Defect;
use crate::facts::{Bond, Card, EthernetSettings, Port, Routing, Wiring};
use crate::settings::{DeviceChoice, GpuChoice};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone)]
pub struct Inspected {
    pub port: Port,
    pub card: Card,
    pub gbit_per_s: Option<f64>,
    pub bond: Option<Bond>,
    pub ethernet: Vec<EthernetSettings>,
    pub routing: Routing,
}

/// What to check on a host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspection {
    pub choice: DeviceChoice,
    /// The port of each device to check. With none, all are checked.
    pub only_port: Option<u8>,
    pub expected: Expected,
    /// With this, each adapter must register its GPU's memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuChoice>,
}

/// What the operator expects of a host. A higher rate or MTU is accepted too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expected {
    pub devices: Option<usize>,
    pub gbit_per_s: Option<f64>,
    pub mtu: Option<u32>,
}

pub fn defects(all: &[Inspected], wiring: &[Wiring]) -> Vec<Defect> {
    let mut found = Vec::new();
    for one in all {
        for defect in one.defects(all, wiring) {
            // The ports of one card share its defects.
            if !found.contains(&defect) {
                found.push(defect);
            }
        }
    }
    found
}

impl Expected {
    /// Only the compute ports count.
    pub fn unmet(&self, all: &[Inspected]) -> Vec<Defect> {
        let rails = || all.iter().filter(|one| one.port.kind.is_compute());
        let found = rails().map(|one| &one.port.device).collect::<BTreeSet<_>>().len();
        let mut defects = Vec::new();
        if let Some(expected) = self.devices.filter(|&expected| expected != found) {
            defects.push(Defect::UnexpectedDevices { found, expected });
        }
        for one in rails() {
            defects.extend(self.unmet_rate(one));
            defects.extend(self.unmet_mtu(one));
        }
        defects
    }

    fn unmet_rate(&self, one: &Inspected) -> Option<Defect> {
        let found = one.gbit_per_s;
        let expected = self.gbit_per_s.filter(|&expected| found < Some(expected))?;
        let (device, port, interface) = one.names();
        Some(Defect::UnexpectedRate { device, port, interface, found, expected })
    }

    fn unmet_mtu(&self, one: &Inspected) -> Option<Defect> {
        let found = one.port.active_mtu;
        let expected = self.mtu.filter(|&expected| found < expected)?;
        let (device, port, interface) = one.names();
        Some(Defect::UnexpectedMtu { device, port, interface, found, expected })
    }
}

impl Inspected {
    fn defects(&self, all: &[Self], wiring: &[Wiring]) -> Vec<Defect> {
        let mut defects = Vec::new();
        defects.extend(self.odd_firmware(all));
        defects.extend(self.pcie_defects());
        // A port that is down is reported elsewhere, and its MTU and rate mean nothing.
        if self.port.is_active() {
            defects.extend(self.unaddressed());
            defects.extend(self.dead_bond_members());
            defects.extend(self.odd_mtu(all));
            defects.extend(self.odd_rate(all));
            defects.extend(self.odd_pfc(all));
            // On InfiniBand the port's interfaces are IPoIB's, which verbs do not use.
            if self.port.ethernet {
                defects.extend(self.wiring_defects(wiring));
                defects.extend(self.silent_gateway());
                defects.extend(self.duplicate_address(all));
            }
        }
        defects
    }

    /// Returns the device's name, the port's number, and on Ethernet the interface's name.
    fn names(&self) -> (String, u8, Option<String>) {
        let Port { device, number, ethernet, interfaces, .. } = &self.port;
        let interface = if *ethernet { interfaces.first() } else { None };
        (device.clone(), *number, interface.map(|interface| interface.name.clone()))
    }

    fn unaddressed(&self) -> Option<Defect> {
        let Port { gids, interfaces, .. } = &self.port;
        if !self.port.is_roce() || gids.is_empty() || self.port.has_routable_gid() {
            return None;
        }
        let device = self.port.device.clone();
        Some(match interfaces.first() {
            Some(first) => Defect::NoAddress { device, interface: first.name.clone() },
            None => Defect::NoOwnInterface { device },
        })
    }

    fn dead_bond_members(&self) -> Vec<Defect> {
        let Some(bond) = &self.bond else { return Vec::new() };
        let dead = bond.members.iter().filter(|member| !member.has_link);
        dead.map(|member| Defect::BondMemberDown {
            device: self.port.device.clone(),
            bond: bond.name.clone(),
            member: member.name.clone(),
        })
        .collect()
    }

    /// Returns this port's value and the usual value, if they differ. The port is compared with the
    /// cards of the same model on the same link layer.
    fn odd<T: PartialOrd>(
        &self,
        all: &[Self],
        value: impl Fn(&Self) -> Option<T>,
    ) -> Option<(T, T)> {
        let kind = |one: &Self| (one.port.ethernet, one.port.iwarp);
        let alike =
            |other: &&Self| other.card.model == self.card.model && kind(other) == kind(self);
        let (usual, _) = siblings::usual(all.iter().filter(alike).filter_map(&value))?;
        value(self).filter(|own| *own != usual).map(|own| (own, usual))
    }

    fn odd_mtu(&self, all: &[Self]) -> Option<Defect> {
        let (found, usual) =
            self.odd(all, |one| one.port.is_active().then_some(one.port.active_mtu))?;
        let (device, port, interface) = self.names();
        Some(Defect::OddMtu { device, port, interface, found, usual })
    }

    fn odd_rate(&self, all: &[Self]) -> Option<Defect> {
        let (found, usual) = self.odd(all, |one| one.gbit_per_s)?;
        let (device, port, interface) = self.names();
        Some(Defect::OddRate { device, port, interface, found, usual })
    }

    fn odd_pfc(&self, all: &[Self]) -> Option<Defect> {
        let pfc = |one: &Self| {
            let pfc = one.ethernet.first()?.pfc.as_ref()?;
            one.port.is_active().then(|| (pfc.priorities.len(), pfc.to_string()))
        };
        let ((_, found), (_, usual)) = self.odd(all, pfc)?;
        let interface = self.ethernet.first()?.interface.clone();
        Some(Defect::OddPfc { device: self.port.device.clone(), interface, found, usual })
    }

    /// Another neighbour that is silent may just be a host that is switched off.
    fn silent_gateway(&self) -> Option<Defect> {
        let Routing { gateways, silent_neighbours, .. } = &self.routing;
        let gateway = *gateways.iter().find(|gateway| silent_neighbours.contains(gateway))?;
        Some(Defect::SilentGateway { device: self.port.device.clone(), gateway })
    }

    fn duplicate_address(&self, all: &[Self]) -> Option<Defect> {
        let device = self.port.device.clone();
        if let Some(&address) = self.routing.duplicate_addresses.first() {
            return Some(Defect::DuplicateAddress {
                device,
                address,
                other: "another host".into(),
            });
        }
        let address = self.port.routable_subnet()?.addr();
        let in_same_vrf = all.iter().filter(|other| other.routing.vrf == self.routing.vrf);
        let mut owners = in_same_vrf.filter_map(|other| other.port.interface_with(address));
        let other = owners.find(|interface| !self.has_interface(&interface.name))?.name.clone();
        Some(Defect::DuplicateAddress { device, address, other })
    }

    fn odd_firmware(&self, all: &[Self]) -> Option<Defect> {
        let (found, usual) = self.odd(all, |one| one.card.firmware.clone())?;
        Some(Defect::OddFirmware { device: self.port.device.clone(), found, usual })
    }

    fn pcie_defects(&self) -> Vec<Defect> {
        let Some(pcie) = &self.card.pcie else { return Vec::new() };
        let mut defects = Vec::new();
        if pcie.lanes < pcie.max_lanes {
            defects.push(Defect::NarrowPcie {
                device: self.port.device.clone(),
                address: pcie.address.clone(),
                found: pcie.lanes,
                possible: pcie.max_lanes,
            });
        }
        if pcie.gt_per_s < pcie.max_gt_per_s {
            defects.push(Defect::SlowPcie {
                device: self.port.device.clone(),
                address: pcie.address.clone(),
                found: pcie.gt_per_s,
                possible: pcie.max_gt_per_s,
            });
        }
        // Some hosts are built with a slower link there, because their data goes to a GPU.
        if let Some(link) = pcie.bottleneck.as_ref().filter(|link| link.degraded) {
            defects.push(Defect::PcieBottleneck {
                device: self.port.device.clone(),
                address: link.address.clone(),
                found: link.gbit_per_s(),
            });
        }
        defects
    }

    fn wiring_defects(&self, wiring: &[Wiring]) -> Vec<Defect> {
        let mut defects = Vec::new();
        for own in wiring.iter().filter(|one| self.has_interface(&one.interface)) {
            defects.extend(self.arp_flux(own, wiring));
            defects.extend(self.wrong_route(own));
        }
        defects
    }

    /// Finds another port's interface that would answer ARP for the address in `own`.
    fn arp_flux(&self, own: &Wiring, wiring: &[Wiring]) -> Option<Defect> {
        let other = wiring.iter().find(|other| {
            let shares_subnet =
                other.master == own.master && other.subnet.contains(&own.subnet.addr());
            shares_subnet && other.answers_for_others && !self.has_interface(&other.interface)
        })?;
        Some(Defect::ArpFlux {
            device: self.port.device.clone(),
            interface: own.interface.clone(),
            other: other.interface.clone(),
        })
    }

    /// Finds that the route to the port's own subnet is through another port's interface. RDMA is
    /// bound to its interface, so that matters only if the kernel then ignores the neighbours' ARP.
    fn wrong_route(&self, own: &Wiring) -> Option<Defect> {
        if !own.filters_by_route {
            return None;
        }
        let other = own.leaves_by.clone().filter(|other| !self.has_interface(other))?;
        Some(Defect::WrongRoute {
            device: self.port.device.clone(),
            interface: own.interface.clone(),
            subnet: own.subnet,
            other,
            table: 1000 + own.index,
        })
    }

    fn has_interface(&self, name: &str) -> bool {
        self.port.interface(name).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::made_up::{code, down, infiniband, roce};
    use crate::facts::{Pcie, PcieLink};

    /// Makes a host with three rails, the last of which `spoil` changes.
    fn host(spoil: impl FnOnce(&mut Inspected)) -> Vec<Inspected> {
        let pcie = Pcie {
            address: "0000:5e:00.0".into(),
            lanes: 16,
            max_lanes: 16,
            gt_per_s: 32.0,
            max_gt_per_s: 32.0,
            bottleneck: None,
        };
        let card = Card {
            model: Some("CX7".into()),
            firmware: Some("28.1".into()),
            pcie: Some(pcie),
            ..Card::default()
        };
        let rail = |n| {
            let port = roce(&format!("mlx5_{n}"), &format!("r{n}=fe80::1/64 r{n}=10.{n}.0.1/24"));
            Inspected {
                port,
                card: card.clone(),
                gbit_per_s: Some(400.0),
                bond: None,
                ethernet: Vec::new(),
                routing: Routing::default(),
            }
        };
        let mut all: Vec<_> = (0..3).map(rail).collect();
        spoil(&mut all[2]);
        all
    }

    fn summary(defects: Vec<Defect>) -> String {
        assert!(defects.iter().all(|one| one.to_string().contains(&one.command())));
        let lines: Vec<_> =
            defects.iter().map(|one| format!("{}: {}", code([one]), one.command())).collect();
        lines.join("; ")
    }

    #[test]
    fn each_defect_has_its_code_and_a_command_with_real_names() {
        type Spoil = fn(&mut Inspected);
        let cases: [(Spoil, &str); 11] = [
            (|_| (), ""),
            (|one| one.port.active_mtu = 1024, "odd_mtu: sudo ip link set r2 mtu 9000"),
            (|one| one.gbit_per_s = Some(200.0), "odd_rate: sudo ethtool r2"),
            (|one| one.card.firmware = Some("28.9".into()), "odd_firmware: ibv_devinfo -d mlx5_2"),
            (
                |one| one.card.pcie.as_mut().unwrap().lanes = 8,
                "narrow_pcie: sudo lspci -vv -s 0000:5e:00.0",
            ),
            (
                |one| one.card.pcie.as_mut().unwrap().gt_per_s = 8.0,
                "slow_pcie: sudo lspci -vv -s 0000:5e:00.0",
            ),
            (
                |one| one.port.gids.truncate(1),
                "no_address: sudo ip address add ADDRESS/PREFIX dev r2",
            ),
            (
                |one| one.port = roce("mlx5_2", "=10.2.0.1/24"),
                "no_own_interface: grep -rs . /sys/class/infiniband/mlx5_2/ports/*/gid_attrs/ndevs",
            ),
            // In the remaining cases the port has no sibling to be compared with.
            (|one| one.port = Port { active_mtu: 1024, ..down(roce("mlx5_2", "")) }, ""),
            (|one| one.port = Port { active_mtu: 2048, ..infiniband("mlx5_2", "") }, ""),
            (|one| (one.card, one.gbit_per_s) = (Card::default(), Some(25.0)), ""),
        ];
        for (spoil, expected) in cases {
            assert_eq!(summary(defects(&host(spoil), &[])), expected);
        }
        let pair = &host(|one| one.port.active_mtu = 1024)[1..];
        assert_eq!(summary(defects(pair, &[])), "odd_mtu: sudo ip link set r2 mtu 9000");
    }

    #[test]
    fn a_slow_link_above_the_card_is_a_defect_only_if_it_could_be_faster() {
        let defect = "pcie_bottleneck: sudo lspci -vv -s 0000:16:00.0";
        for (degraded, expected) in [(true, defect), (false, "")] {
            let address = "0000:16:00.0".into();
            let link = PcieLink { address, lanes: 16, gt_per_s: 16.0, degraded };
            let all = host(|one| one.card.pcie.as_mut().unwrap().bottleneck = Some(link));
            assert_eq!(summary(defects(&all, &[])), expected);
        }
    }

    #[test]
    fn traffic_that_would_take_the_wrong_port_is_noticed() {
        const FLUX: &str = "arp_flux: sudo sysctl -w net/ipv4/conf/e.7/arp_ignore=1 net/ipv4/conf/e.7/arp_announce=2";
        const WRONG_ROUTE: &str = "wrong_route: sudo ip route add 10.0.0.0/24 dev r0 table 1004 && sudo ip rule add from 10.0.0.1 table 1004";
        let wire =
            |interface: &str, subnet: &str, master, answers_for_others, leaves_by: &str| Wiring {
                interface: interface.into(),
                index: 4,
                subnet: subnet.parse().unwrap(),
                master,
                answers_for_others,
                filters_by_route: true,
                leaves_by: Some(leaves_by.into()),
            };
        for (leaves_by, other, expected) in [
            ("r0", wire("e.7", "10.9.0.1/24", None, true, "e.7"), ""),
            ("r0", wire("e.7", "10.0.0.2/24", None, true, "r0"), FLUX),
            ("r0", wire("e.7", "10.0.0.2/24", None, false, "r0"), ""),
            ("r0", wire("e.7", "10.0.0.2/24", Some(9), true, "e.7"), ""),
            ("r0", wire("r0", "10.0.0.2/24", None, true, "r0"), ""),
            ("e.7", wire("e.7", "10.0.0.2/24", None, false, "e.7"), WRONG_ROUTE),
        ] {
            let wiring = [wire("r0", "10.0.0.1/24", None, true, leaves_by), other];
            assert_eq!(summary(defects(&host(|_| ()), &wiring)), expected);
            let mut over_infiniband = host(|_| ());
            over_infiniband[0].port.ethernet = false;
            assert_eq!(summary(defects(&over_infiniband, &wiring)), "");
        }
        let unfiltered =
            Wiring { filters_by_route: false, ..wire("r0", "10.0.0.1/24", None, true, "e.7") };
        assert_eq!(summary(defects(&host(|_| ()), &[unfiltered])), "");
    }

    #[test]
    fn what_is_less_than_expected_or_unknown_is_unmet() {
        let unmet = |devices, all: Vec<_>| {
            let expected =
                Expected { devices: Some(devices), gbit_per_s: Some(200.0), mtu: Some(4096) };
            code(&expected.unmet(&all))
        };
        assert_eq!(
            [2, 3, 4].map(|count| unmet(count, host(|_| ()))),
            ["unexpected_devices", "", "unexpected_devices"]
        );
        for rate in [Some(100.0), None] {
            assert_eq!(unmet(3, host(|one| one.gbit_per_s = rate)), "unexpected_rate");
        }
        assert_eq!(unmet(3, host(|one| one.port.active_mtu = 2048)), "unexpected_mtu");
    }

    #[test]
    fn a_silent_gateway_and_a_shared_address_are_defects() {
        let gateway = "10.2.0.254".parse().unwrap();
        let codes = |all: Vec<_>| code(&defects(&all, &[]));
        for (silent, expected) in [(gateway, "silent_gateway"), ("10.2.0.9".parse().unwrap(), "")] {
            let routing = Routing {
                gateways: vec![gateway],
                silent_neighbours: vec![silent],
                ..Routing::default()
            };
            assert_eq!(codes(host(|one| one.routing = routing)), expected);
        }
        let mut all = host(|one| one.port = roce("mlx5_2", "r2=10.1.0.1/24"));
        assert_eq!(codes(all.clone()), "duplicate_address duplicate_address");
        all[2].routing.vrf = Some("blue".into());
        assert_eq!(codes(all), "");
    }
}
