//! What the reports say of made-up fabrics.

use super::summary::Summary;
use crate::mesh::blame::Part;
use crate::mesh::fabric::{Fabric, Host};
use crate::mesh::link::{Code, Outcome};
use crate::mesh::made_up::{self, Planted};
use crate::mesh::run::{self, Findings};

fn run(hosts: Vec<Host>, mut planted: Planted) -> Findings {
    run::run(Fabric::new(hosts), Default::default(), Default::default(), &mut planted)
}

fn accusations(findings: &Findings) -> Vec<String> {
    let summary = Summary::of(findings);
    findings.suspects.iter().map(|suspect| summary.accusation(suspect)).collect()
}

#[test]
fn a_port_is_in_the_other_mode_only_if_it_is_not_another_rails() {
    let mut hosts = made_up::fabric(7, 2).hosts;
    for (port, slot) in hosts.iter_mut().flat_map(|host| host.inventory.ports.iter_mut().zip(0..)) {
        (port.slot, port.ethernet) = (Some(slot.to_string()), slot == 1);
    }
    hosts[0].inventory.ports.remove(0);
    hosts[0].inventory.ports[0].device = "mlx5_0".into();
    hosts[1].inventory.ports[0].device = "rocep1s0".into();
    hosts[1].inventory.ports[0].ethernet = true;
    let expected = [
        "gpu00 (rail 0): absent: the other hosts have mlx5_0 there, and this has no port",
        "gpu01 (rail 0): absent: its rocep1s0 is on Ethernet, where the other hosts have InfiniBand",
    ];
    assert_eq!(accusations(&run(hosts, Planted::new(Vec::new()))), expected);
}

#[test]
fn a_loss_that_is_allowed_still_explains_a_slow_port() {
    for (lost, ending) in [
        (1, " us; check its rate and its PCIe link"),
        (40, " us, and 2% of packets are lost; check its cable"),
    ] {
        let planted = Planted::new(vec![(Part::Port(0), Code::Slow)]);
        let mut findings = run(made_up::fabric(4, 1).hosts, planted);
        for link in &mut findings.fabric.links {
            if let Outcome::Measured(figures) = &mut link.outcome {
                figures.lost = lost;
            }
        }
        let text = accusations(&findings).concat();
        assert!(
            text.starts_with("gpu00 mlx5_0 (rail 0): slow") && text.ends_with(ending),
            "{text}"
        );
    }
}
