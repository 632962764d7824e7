//! The doctor's rules: what is unaddressed, unlike its siblings, miswired or not as expected.

use super::gid::is_link_local;
use super::siblings;
use crate::diagnosis::Defect;
use crate::facts::{Card, Pcie, Port, Wiring};

#[derive(Clone)]
pub struct Inspected {
    pub port: Port,
    pub card: Card,
    pub gbit_per_s: Option<f64>,
}

/// A rate or an MTU above these is as good.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expected {
    pub devices: Option<usize>,
    pub gbit_per_s: Option<f64>,
    pub mtu: Option<u32>,
}

pub fn defects(all: &[Inspected], wiring: &[Wiring]) -> Vec<Defect> {
    let mut found = Vec::new();
    for one in all {
        let of_card = [one.odd_firmware(all)].into_iter().chain(one.pcie());
        // A port that is down has said so already, and its figures mean nothing.
        let of_port = one.port.is_active().then(|| {
            let own = [one.unaddressed(), one.odd_mtu(all), one.odd_rate(all)];
            own.into_iter().chain(one.miswired(wiring))
        });
        for defect in of_card.chain(of_port.into_iter().flatten()).flatten() {
            if !found.contains(&defect) {
                found.push(defect);
            }
        }
    }
    found
}

impl Expected {
    pub fn unmet(&self, devices: usize, all: &[Inspected]) -> Vec<Defect> {
        let count = self.devices.filter(|&expected| expected != devices);
        let of_port = |one: &Inspected| {
            let ((device, port, interface), found) = (one.names(), one.gbit_per_s);
            let rate = self.gbit_per_s.filter(|&expected| found < Some(expected));
            let rate = rate.map(|expected| Defect::UnexpectedRate {
                device,
                port,
                interface,
                found,
                expected,
            });
            let ((device, port, interface), found) = (one.names(), one.port.active_mtu);
            let mtu = self.mtu.filter(|&expected| found < expected);
            [
                rate,
                mtu.map(|expected| Defect::UnexpectedMtu {
                    device,
                    port,
                    interface,
                    found,
                    expected,
                }),
            ]
        };
        let count = count.map(|expected| Defect::UnexpectedDevices { found: devices, expected });
        count.into_iter().chain(all.iter().flat_map(of_port).flatten()).collect()
    }
}

impl Inspected {
    /// The device, the port, and on Ethernet its interface.
    fn names(&self) -> (String, u8, Option<String>) {
        let Port { device, number, ethernet, interfaces, .. } = &self.port;
        (
            device.clone(),
            *number,
            interfaces.first().filter(|_| *ethernet).map(|one| one.name.clone()),
        )
    }

    fn unaddressed(&self) -> Option<Defect> {
        let Port { ethernet, iwarp, gids, interfaces, .. } = &self.port;
        let mut own = gids.iter().filter(|entry| entry.interface.is_some());
        if !ethernet
            || *iwarp
            || gids.is_empty()
            || own.any(|entry| !is_link_local(entry.gid.into()))
        {
            return None;
        }
        let device = self.port.device.clone();
        Some(match interfaces.first() {
            Some(first) => Defect::NoAddress { device, interface: first.name.clone() },
            None => Defect::NoOwnInterface { device },
        })
    }

    /// Its own value and that of most cards of its model on its link layer, if those differ. A tie
    /// goes to the greater.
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

    fn odd_firmware(&self, all: &[Self]) -> Option<Defect> {
        let (found, usual) = self.odd(all, |one| one.card.firmware.clone())?;
        Some(Defect::OddFirmware { device: self.port.device.clone(), found, usual })
    }

    fn pcie(&self) -> [Option<Defect>; 2] {
        let Some(Pcie { address, lanes, max_lanes, gt_per_s, max_gt_per_s }) =
            self.card.pcie.clone()
        else {
            return [None, None];
        };
        let device = self.port.device.clone();
        let narrow = Defect::NarrowPcie {
            device: device.clone(),
            address: address.clone(),
            found: lanes,
            possible: max_lanes,
        };
        let slow = Defect::SlowPcie { device, address, found: gt_per_s, possible: max_gt_per_s };
        [(lanes < max_lanes).then_some(narrow), (gt_per_s < max_gt_per_s).then_some(slow)]
    }

    fn miswired(&self, wiring: &[Wiring]) -> Vec<Option<Defect>> {
        let is_own = |name: &str| self.port.interface(name).is_some();
        let of_address = |own: &Wiring| {
            let (device, interface) = (self.port.device.clone(), own.interface.clone());
            let usurper = wiring.iter().find(|other| {
                let beside =
                    other.master == own.master && other.subnet.contains(&own.subnet.addr());
                beside && other.answers_for_others && !is_own(&other.interface)
            });
            let flux = usurper.map(|other| Defect::ArpFlux {
                device: device.clone(),
                interface: interface.clone(),
                other: other.interface.clone(),
            });
            let (subnet, table) = (own.subnet, 1000 + own.index);
            let astray = own.leaves_by.clone().filter(|other| !is_own(other));
            [
                flux,
                astray.map(|other| Defect::WrongRoute { device, interface, subnet, other, table }),
            ]
        };
        // On InfiniBand these interfaces are IPoIB's, and verbs do not use them.
        let carries_rdma = |one: &&Wiring| self.port.ethernet && is_own(&one.interface);
        wiring.iter().filter(carries_rdma).flat_map(of_address).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::made_up::{code, down, infiniband, roce};

    /// Three rails, the last of which `spoil` changes.
    fn host(spoil: impl FnOnce(&mut Inspected)) -> Vec<Inspected> {
        let pcie = Pcie {
            address: "0000:5e:00.0".into(),
            lanes: 16,
            max_lanes: 16,
            gt_per_s: 32.0,
            max_gt_per_s: 32.0,
        };
        let card = Card {
            model: Some("CX7".into()),
            firmware: Some("28.1".into()),
            numa_node: None,
            pcie: Some(pcie),
        };
        let rail = |n| {
            let port = roce(&format!("mlx5_{n}"), &format!("r{n}=fe80::1/64 r{n}=10.{n}.0.1/24"));
            Inspected { port, card: card.clone(), gbit_per_s: Some(400.0) }
        };
        let mut all = Vec::from_iter((0..3).map(rail));
        spoil(&mut all[2]);
        all
    }

    fn told(defects: Vec<Defect>) -> String {
        assert!(defects.iter().all(|one| one.to_string().contains(&one.command())));
        Vec::from_iter(defects.iter().map(|one| format!("{}: {}", code([one]), one.command())))
            .join("; ")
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
            // None of these has a sibling to be unlike.
            (|one| one.port = Port { active_mtu: 1024, ..down(roce("mlx5_2", "")) }, ""),
            (|one| one.port = Port { active_mtu: 2048, ..infiniband("mlx5_2", "") }, ""),
            (|one| (one.card, one.gbit_per_s) = (Card::default(), Some(25.0)), ""),
        ];
        for (spoil, expected) in cases {
            assert_eq!(told(defects(&host(spoil), &[])), expected);
        }
        let pair = &host(|one| one.port.active_mtu = 1024)[1..];
        assert_eq!(told(defects(pair, &[])), "odd_mtu: sudo ip link set r2 mtu 9000");
    }

    #[test]
    fn traffic_that_would_take_the_wrong_port_is_noticed() {
        const FLUX: &str = "arp_flux: sudo sysctl -w net/ipv4/conf/e.7/arp_ignore=1 net/ipv4/conf/e.7/arp_announce=2";
        const ASTRAY: &str = "wrong_route: sudo ip route add 10.0.0.0/24 dev r0 table 1004 && sudo ip rule add from 10.0.0.1 table 1004";
        let wire =
            |interface: &str, subnet: &str, master, answers_for_others, leaves_by: &str| Wiring {
                interface: interface.into(),
                index: 4,
                subnet: subnet.parse().unwrap(),
                master,
                answers_for_others,
                leaves_by: Some(leaves_by.into()),
            };
        for (leaves_by, other, expected) in [
            ("r0", wire("e.7", "10.9.0.1/24", None, true, "e.7"), ""),
            ("r0", wire("e.7", "10.0.0.2/24", None, true, "r0"), FLUX),
            ("r0", wire("e.7", "10.0.0.2/24", None, false, "r0"), ""),
            ("r0", wire("e.7", "10.0.0.2/24", Some(9), true, "e.7"), ""),
            ("r0", wire("r0", "10.0.0.2/24", None, true, "r0"), ""),
            ("e.7", wire("e.7", "10.0.0.2/24", None, false, "e.7"), ASTRAY),
        ] {
            let wiring = [wire("r0", "10.0.0.1/24", None, true, leaves_by), other];
            assert_eq!(told(defects(&host(|_| ()), &wiring)), expected);
            let mut over_infiniband = host(|_| ());
            over_infiniband[0].port.ethernet = false;
            assert_eq!(told(defects(&over_infiniband, &wiring)), "");
        }
    }

    #[test]
    fn what_is_less_than_expected_or_unknown_is_unmet() {
        let expected = Expected { devices: Some(3), gbit_per_s: Some(200.0), mtu: Some(4096) };
        let unmet = |devices, all: Vec<_>| code(&expected.unmet(devices, &all));
        assert_eq!(
            [2, 3, 4].map(|count| unmet(count, host(|_| ()))),
            ["unexpected_devices", "", "unexpected_devices"]
        );
        for rate in [Some(100.0), None] {
            assert_eq!(unmet(3, host(|one| one.gbit_per_s = rate)), "unexpected_rate");
        }
        assert_eq!(unmet(3, host(|one| one.port.active_mtu = 2048)), "unexpected_mtu");
    }
}
