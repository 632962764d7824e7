//! What an operator would want to hear of, though no link is the worse for it.

use super::fabric::Fabric;
use super::judge::{BANDWIDTH_RATIO, Norms};
use super::link::{Code, State};
use std::collections::BTreeMap;

pub fn lossy_links(fabric: &Fabric) -> Vec<usize> {
    (0..fabric.links.len()).filter(|&index| fabric.links[index].flaws.has(Code::Loss)).collect()
}

/// A rare loss seldom comes again in a retest, but it gathers at its port.
pub fn on_passing_losses(fabric: &mut Fabric, once_lossy: &[usize]) {
    let links = once_lossy.iter().map(|&index| &fabric.links[index]);
    let mut counts = BTreeMap::<_, usize>::new();
    for end in links.filter(|link| link.cleared.has(Code::Loss)).flat_map(|link| link.ends) {
        *counts.entry(end).or_default() += 1;
    }
    for (port, count) in counts.into_iter().filter(|&(_, count)| count > 1) {
        let remark = format!(
            "lost too many datagrams on {count} links, but not when they were retested alone; \
             raise -n to find a rare loss"
        );
        fabric.remark(port, "passing_loss", &remark);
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
