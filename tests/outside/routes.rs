//! Our routes through an InfiniBand fabric's forwarding tables, against those of `ibtracert`.
//!
//! `PINGPONG_TEST_IBNET` may name the output of `ibnetdiscover`, to judge on that fabric instead.

use crate::support::*;
use pingpong_core::mesh::fabric::Fabric;
use pingpong_core::mesh::made_up::{self, Fault, Noise, Planted};
use pingpong_core::mesh::run::{Findings, run};
use pingpong_core::mesh::schedule::Scope;
use pingpong_core::mesh::thresholds::LinkLimits;
use pingpong_core::mesh::topology::Part;
use pingpong_core::mesh::topology_file::TopologyFile;
use std::collections::BTreeSet;

const HOSTS: usize = 24;

/// Four leaves have six hosts each, and two cables to each of three spines.
fn net_file() -> String {
    let mut text = String::new();
    for host in 0..HOSTS {
        text +=
            &format!("Hca 1 \"gpu{host} mlx5_0\"\n[1] \"leaf{}\"[{}]\n\n", host / 6, host % 6 + 1);
    }
    for leaf in 0..4 {
        text += &format!("Switch 12 \"leaf{leaf}\"\n");
        for at in 0..6 {
            text += &format!("[{}] \"gpu{} mlx5_0\"[1]\n", at + 1, 6 * leaf + at);
            text += &format!("[{}] \"spine{}\"[{}]\n", at + 7, at / 2, 2 * leaf + at % 2 + 1);
        }
        text += "\n";
    }
    for spine in 0..3 {
        text += &format!("Switch 8 \"spine{spine}\"\n");
        for at in 0..8 {
            text += &format!("[{}] \"leaf{}\"[{}]\n", at + 1, at / 2, 7 + 2 * spine + at % 2);
        }
        text += "\n";
    }
    text
}

/// Routes the fabric in `folder`, and returns what the script prints there.
fn on_ibsim(folder: &Folder, script: &str) -> String {
    let net = std::env::var("PINGPONG_TEST_IBNET").unwrap_or(folder.write("net", &net_file()));
    let line =
        format!("cd {} && exec {ROOT}/tests/outside/ibsim {net} \"$SCRIPT\"", folder.path(""));
    Line::shell(&line).env("SCRIPT", script).run().passes().stdout
}

/// Returns a fabric of adapters from all over the dump, which only their GUIDs identify.
fn fabric_of(folder: &Folder, tables: &str) -> Fabric {
    let mut file = TopologyFile::default();
    for name in ["dump", tables] {
        file.add(name, &folder.read(name)).unwrap();
    }
    let adapters: Vec<_> =
        file.cables.iter().map(|[end, _]| end).filter(|end| end.guid.is_some()).collect();
    let mut hosts = made_up::fabric(HOSTS, 1).hosts;
    for (host, adapter) in hosts.iter_mut().zip(adapters.iter().step_by(adapters.len() / HOSTS)) {
        host.inventory.ports[0].guid = adapter.guid;
        host.inventory.ports[0].lid = adapter.lid.unwrap();
    }
    let mut fabric = Fabric::new(hosts);
    fabric.learn_cables(&file);
    fabric
}

fn run_on(fabric: Fabric, faults: Vec<(Part, Fault)>) -> Findings {
    run(fabric, Scope::default(), LinkLimits::default(), &mut Planted::new(faults, Noise::LOW, 1))
}

#[test]
fn every_route_is_the_one_that_ibtracert_finds() {
    let folder = Folder::new();
    on_ibsim(&folder, "ibnetdiscover >dump; dump_fts >tables");
    for tables in ["tables", "opensm-lfts.dump"] {
        let Findings { fabric, samples, .. } = run_on(fabric_of(&folder, tables), Vec::new());
        let mut script = String::new();
        let mut ours = Vec::new();
        for test in &samples.tests {
            let lids = samples.link(test.link).ends.map(|end| fabric.facts(end).unwrap().lid);
            for (sender, path) in fabric.switches.paths(&samples, test).into_iter().enumerate() {
                script += &format!("ibtracert {} {}\n", lids[sender], lids[1 - sender]);
                let links = path.unwrap().links.iter().map(|&link| fabric.switches.link(link));
                ours.push(
                    links
                        .flat_map(|link| link.ports.clone().map(Option::unwrap))
                        .collect::<Vec<_>>(),
                );
            }
        }
        // Each hop is a line such as `[7] -> switch port {0x200002}[3] lid 4-4 "spine0"`.
        let ports = |trace: &str| {
            let hops = trace.lines().filter(|line| line.contains("-> switch port")).skip(1);
            hops.flat_map(|line| line.split(['[', ']']).skip(1).step_by(2).take(2))
                .map(String::from)
                .collect()
        };
        let theirs: Vec<Vec<_>> =
            on_ibsim(&folder, &script).split("From ca").skip(1).map(ports).collect();
        assert_eq!(ours, theirs);
        assert!(ours.iter().collect::<BTreeSet<_>>().len() > 20);
    }
}

#[test]
fn a_link_is_named_by_the_routes_that_cross_it() {
    let folder = Folder::new();
    on_ibsim(&folder, "ibnetdiscover >dump; dump_fts >tables");
    let Findings { fabric, samples, .. } = run_on(fabric_of(&folder, "tables"), Vec::new());
    let map = &fabric.switches;
    let crosses = |test: &&_| {
        map.paths(&samples, test)
            .iter()
            .flatten()
            .flat_map(|path| &path.links)
            .any(|&link| map.cable_of(link) == 0)
    };
    let links =
        samples.tests.iter().filter(crosses).map(|test| Part::Link(samples.link(test.link).ends));
    let faults = links.map(|link| (link, Fault::HALF_SPEED)).collect();
    let suspects = run_on(fabric_of(&folder, "tables"), faults).inference.suspects;
    let parts: Vec<_> = suspects.iter().map(|suspect| &suspect.part).collect();
    assert_eq!(parts, [&Part::SwitchLink { link: 0, both_ways: true }]);
}
