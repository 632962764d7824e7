//! What an operator would want to hear of, though no link is the worse for it.

use super::fabric::Fabric;
use super::judge::{BANDWIDTH_RATIO, Norms};
use super::link::{Code, Figures, Link, State};
use std::collections::BTreeMap;

/// One link that loses less may have done so by chance.
const GRAVE_LOSS: f64 = 0.01;

/// `first_tries` are the links that were retested, by their numbers, as they were before.
pub fn on_passing_flaws(fabric: &mut Fabric, first_tries: &[(usize, Link)]) {
    for code in [Code::Unreachable, Code::PathMtu, Code::Loss] {
        let has_passed = |(index, first): &&(usize, Link)| {
            first.flaws.has(code) && fabric.links[*index].cleared.has(code)
        };
        let mut of_ports = BTreeMap::<_, Vec<_>>::new();
        for (_, link) in first_tries.iter().filter(has_passed) {
            link.ends.iter().for_each(|&end| of_ports.entry(end).or_default().push(link));
        }
        let (name, what, advice) = match code {
            Code::Unreachable => ("passing_flaw", "was silent", ""),
            Code::PathMtu => ("passing_flaw", "dropped large packets", ""),
            _ => ("passing_loss", "lost too many datagrams", "; raise -n to find a rare loss"),
        };
        // A rare flaw seldom comes again in a retest, but it gathers at its port.
        for (&port, links) in &of_ports {
            let peer = links[0].ends[usize::from(links[0].ends[0] == port)];
            let loss = links[0].figures().and_then(Figures::loss).unwrap_or_default();
            let once = |what: &str| {
                let host = &fabric.host_of(peer).name;
                format!("{what} on its link to {host}, but not when that was retested alone")
            };
            let remark = match (links.len(), code) {
                (count @ 2.., _) => {
                    format!(
                        "{what} on {count} links, but not when they were retested alone{advice}"
                    )
                }
                _ if of_ports[&peer].len() > 1 => continue,
                (_, Code::Loss) if loss < GRAVE_LOSS => continue,
                (_, Code::Loss) => once(&format!("lost {:.0}% of the datagrams", 100.0 * loss)),
                _ => once(what),
            };
            fabric.remark(port, name, &remark);
        }
    }
}

pub fn slow_links(fabric: &Fabric) -> Vec<u32> {
    let numbered = fabric.links.iter().zip(0..);
    numbered.filter(|(link, _)| link.flaws.has(Code::Slow)).map(|(_, index)| index).collect()
}

/// No flaw of any one part, but a job that loads the whole rail will feel it.
pub fn on_loaded_rails(fabric: &mut Fabric, slow_at_first: &[u32]) {
    let mut counts = vec![0; fabric.rails.len()];
    for link in slow_at_first.iter().map(|&index| &fabric.links[index as usize]) {
        let [rail, other] = fabric.rails_of(link);
        counts[rail] += usize::from(rail == other && link.state() == State::Good);
    }
    for (count, ports) in counts.into_iter().zip(fabric.rails.clone()) {
        // Noise accounts for a few.
        if count > ports.len() {
            let remark = format!(
                "is on a rail where {count} links were slow in their rounds, but not under less load"
            );
            ports.into_iter().for_each(|port| fabric.remark(port, "slow_under_load", &remark));
        }
    }
}

/// No flaw, since a storage rail may have the same adapters in narrower slots.
pub fn on_slow_rails(fabric: &mut Fabric, norms: &Norms) {
    let rails = Vec::from_iter(fabric.rails.iter().enumerate().filter_map(|(rail, ports)| {
        let facts = ports.iter().find(|&&port| fabric.is_usable(port));
        let facts = fabric.facts(*facts?)?;
        let kind = (facts.model.clone(), facts.gbit_per_s, facts.ethernet);
        Some((rail, kind, norms.get(&[rail; 2])?.usual.mbit_per_s))
    }));
    for (rail, kind, own) in &rails {
        let alike = rails.iter().filter(|other| other.1 == *kind);
        let Some((other, _, best)) = alike.max_by(|one, other| one.2.total_cmp(&other.2)) else {
            continue;
        };
        if *own < BANDWIDTH_RATIO * best {
            let remark = format!(
                "is on a rail with {:.0}% of the bandwidth of rail {other}, whose ports are alike",
                100.0 * own / best
            );
            for port in fabric.rails[*rail].clone() {
                fabric.remark(port, "slow_rail", &remark);
            }
        }
    }
}

/// No flaw, since a spine may be built narrower than its leaves.
pub fn on_uneven_rails(fabric: &mut Fabric, norms: &Norms) {
    for (&[rail, _], norm) in norms.iter().filter(|([one, other], _)| one == other) {
        let link = Some(&fabric.links[norm.middling]).filter(|link| link.state() == State::Good);
        let share =
            link.and_then(|link| Some(link.figures()?.bandwidth()? / norm.usual.mbit_per_s));
        let Some(share) = share.filter(|&share| share < BANDWIDTH_RATIO) else { continue };
        let remark = format!(
            "is on a rail where most links have at most {:.0}% of the bandwidth of the best; \
             give --min-bw if that is too little",
            100.0 * share
        );
        for port in fabric.rails[rail].clone() {
            fabric.remark(port, "uneven_rail", &remark);
        }
    }
}
