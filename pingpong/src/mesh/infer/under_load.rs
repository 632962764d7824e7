//! The faults that show only under load: a link between switches that carries less than its
//! siblings, and hosts that miss `--min-share`.

use super::marks::Analysis;
use crate::mesh::load::figures::LoadFigures;
use crate::mesh::load::pass::{LoadPass, LoadPattern};
use crate::mesh::samples::median;
use crate::mesh::suspect::{Code, Shortfall, Suspect};
use crate::mesh::switches::{SwitchLinkId, SwitchMap};
use crate::mesh::thresholds::SHARE_OF_SIBLINGS;
use crate::mesh::topology::Part;
use std::collections::{BTreeMap, BTreeSet};

/// The streams over one link in one pass.
#[derive(Default)]
struct Carried {
    /// Their positions in the pass.
    streams: Vec<usize>,
    mbit_per_s: f32,
    /// The most that its fastest stream might have carried on idle hosts.
    fastest: f32,
}

/// A link's passes in which it had siblings to compare with.
#[derive(Default)]
struct Comparisons {
    passes: usize,
    /// For the passes in which it was weak: its streams, what it carried, and what its siblings did.
    streams: BTreeSet<(usize, usize)>,
    own: Vec<f32>,
    siblings: Vec<f32>,
}

/// Names the links that were weak in every pass, and in at least two.
pub fn weak_links(analysis: &Analysis) -> Vec<Suspect> {
    let mut links = BTreeMap::<_, Comparisons>::new();
    // An incast is held back at its target.
    let passes = analysis
        .samples
        .loads
        .iter()
        .enumerate()
        .filter(|(_, pass)| pass.pattern != LoadPattern::Incast);
    for (number, pass) in passes {
        let carried = carried(analysis, pass);
        let families = families(&analysis.fabric.switches, &carried);
        for (&link, own) in carried.iter().filter(|(_, own)| own.streams.len() > 1) {
            // A sibling with more streams is offered more, and so proves nothing.
            let siblings = families[&family(&analysis.fabric.switches, link)]
                .iter()
                .filter(|&&other| other != link);
            let siblings = siblings
                .map(|other| &carried[other])
                .filter(|other| other.streams.len() <= own.streams.len());
            let Some(usual) = median(siblings.map(|other| other.mbit_per_s)) else { continue };
            let comparisons = links.entry(link).or_default();
            comparisons.passes += 1;
            // A link holds back all its streams, and a slow host only its own.
            if own.fastest * (own.streams.len() as f32) < SHARE_OF_SIBLINGS * usual {
                comparisons.streams.extend(own.streams.iter().map(|&stream| (number, stream)));
                comparisons.own.push(own.mbit_per_s);
                comparisons.siblings.push(usual);
            }
        }
    }
    links.retain(|_, link| link.own.len() == link.passes && link.passes > 1);
    let mut weak: Vec<_> = links.into_iter().collect();
    weak.sort_by_key(|(_, link)| std::cmp::Reverse(link.streams.len()));
    let mut named: Vec<(Suspect, BTreeSet<_>)> = Vec::new();
    for (link, Comparisons { streams, own, siblings, .. }) in weak {
        let part = Part::SwitchLink { link, both_ways: false };
        match named.iter_mut().find(|(_, known)| known.is_superset(&streams)) {
            Some((suspect, known)) if *known == streams => suspect.alternatives.push(part),
            Some(_) => {}
            None => {
                let [own, siblings] = [own, siblings].map(|rates| median(rates).unwrap_or(0.0));
                let shortfall = Some(Shortfall::BehindSiblings { own, siblings });
                named.push((
                    Suspect { shortfall, ..Suspect::new(part, Code::Slow, Vec::new()) },
                    streams,
                ));
            }
        }
    }
    named.into_iter().map(|(suspect, _)| suspect).collect()
}

/// Leaves out the links of a leaf that has a stream with an unknown path, which may be on any of them.
fn carried(
    Analysis { fabric, samples, .. }: &Analysis,
    pass: &LoadPass,
) -> BTreeMap<SwitchLinkId, Carried> {
    let map = &fabric.switches;
    let mut links = BTreeMap::<_, Carried>::new();
    let mut uncertain = BTreeSet::new();
    for (position, (stream, figures)) in pass.writers().enumerate() {
        let has_left_its_flow = figures.is_spread && stream.flow != 0;
        let (Some(path), false) =
            (map.path_between(samples, stream.ends, stream.flow), has_left_its_flow)
        else {
            uncertain.extend(stream.ends.iter().filter_map(|&end| map.leaf_of(end)));
            continue;
        };
        for &link in &path.links {
            let own = links.entry(link).or_default();
            own.streams.push(position);
            own.mbit_per_s += figures.mbit_per_s.unwrap_or(0.0);
            own.fastest = own.fastest.max(figures.highest_mbit_per_s().unwrap_or(0.0));
        }
    }
    links.retain(|&link, _| !uncertain.contains(&family(map, link).0));
    links
}

/// Siblings are the uplinks of one switch, in one direction.
fn family(map: &SwitchMap, link: SwitchLinkId) -> (u32, bool) {
    let link = map.link(link);
    (if link.is_upward { link.from } else { link.to }, link.is_upward)
}

fn families(
    map: &SwitchMap,
    carried: &BTreeMap<SwitchLinkId, Carried>,
) -> BTreeMap<(u32, bool), Vec<SwitchLinkId>> {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for &link in carried.keys() {
        families.entry(family(map, link)).or_default().push(link);
    }
    families
}

/// Returns the hosts below `--min-share`, and whether the result of any other is unknown.
pub fn below_min_share(
    Analysis { fabric, samples, limits, .. }: &Analysis,
) -> (Vec<Suspect>, bool) {
    let Some(least) = limits.min_share else { return (Vec::new(), false) };
    let mut suspects = Vec::new();
    let mut is_unjudged = false;
    for load in LoadFigures::of_all(fabric, samples)
        .iter()
        .filter(|load| load.pattern != LoadPattern::Incast)
    {
        let mut hosts = load.by(|port| Some(fabric.port(port).host));
        hosts.retain(|_, host| host.share() < least);
        is_unjudged |= load.has_gaps || !hosts.is_empty();
        hosts.retain(|_, host| host.highest < least * host.alone);
        if let Some(share) = hosts.values().map(|host| host.share()).reduce(f32::min) {
            let part = Part::Group { hosts: hosts.into_keys().collect(), rails: Vec::new() };
            let shortfall = Some(Shortfall::BelowMinShare { pattern: load.pattern, share });
            suspects.push(Suspect { shortfall, ..Suspect::new(part, Code::Slow, Vec::new()) });
        }
    }
    let is_unjudged = is_unjudged && suspects.is_empty();
    (suspects, is_unjudged)
}
