//! Seeded trials of naming a link between switches. The tests run a sample of them, and the
//! benchmark prints the table in docs/paths.md.

use super::made_up::{Fault, Noise};
use super::made_up_routed::{Clos, Hop, Routed};
use super::run::{Findings, run};
use super::samples::{FlowId, TracedFlow};
use super::schedule::Scope;
use super::suspect::Suspect;
use super::thresholds::LinkLimits;
use super::topology::Part;

pub const FAULTS: [Fault; 4] = [Fault::Loss, Fault::Silence, Fault::SmallMtu, Fault::HALF_SPEED];

pub struct SwitchTrial {
    /// Whether the planted link is a suspect, with no alternative.
    pub is_named: bool,
    pub wrong_suspects: usize,
    /// The run's rounds, and for a healthy fabric those of a run that keeps to one flow label.
    pub rounds: [u32; 2],
}

pub fn run_on(routed: &mut Routed, quick: bool) -> Findings {
    let scope = Scope { quick, cross_rail: false, flow_seed: Some(routed.planted.rng.u16(..)) };
    run(routed.clos.fabric(), scope, LinkLimits::default(), routed)
}

/// Plants the `fault` on a random cable, in one direction or in both.
pub fn trial(clos: Clos, fault: Option<Fault>, noise: Noise, seed: u64) -> SwitchTrial {
    let mut rng = fastrand::Rng::with_seed(seed);
    let hop = Hop { cable: rng.u32(..clos.cables()), is_upward: rng.bool() };
    let hops = if rng.u8(..3) == 0 { vec![hop, hop.reversed()] } else { vec![hop] };
    let faults = fault.iter().flat_map(|&fault| hops.iter().map(move |&hop| (hop, fault)));
    let mut routed = Routed::new(clos, faults.collect(), noise, rng.u64(..));
    let findings = run_on(&mut routed, false);
    let is_right = |suspect: &&Suspect| {
        Some(suspect.code) == fault.map(Fault::code)
            && is_on_cable(&routed, &findings, &suspect.part, hop)
    };
    let suspects = &findings.inference.suspects;
    let is_or_may_be_right = |suspect: &&Suspect| {
        is_right(suspect)
            || suspect.alternatives.iter().any(|part| is_on_cable(&routed, &findings, part, hop))
    };
    let mut on_one_flow = Routed::new(clos, Vec::new(), noise, seed);
    if fault.is_none() {
        run(clos.fabric(), Scope::default(), LinkLimits::default(), &mut on_one_flow);
    }
    SwitchTrial {
        is_named: suspects.iter().filter(is_right).any(|suspect| suspect.alternatives.is_empty()),
        wrong_suspects: suspects.len() - suspects.iter().filter(is_or_may_be_right).count(),
        rounds: [routed.planted.rounds + routed.exploring_rounds, on_one_flow.planted.rounds],
    }
}

pub fn is_on_cable(routed: &Routed, findings: &Findings, part: &Part, hop: Hop) -> bool {
    let Findings { fabric, samples, .. } = findings;
    let &Part::SwitchLink { link, .. } = part else { return false };
    let link = fabric.switches.link(link);
    let crosses = |&flow: &FlowId| {
        let TracedFlow { link, label, .. } = samples.flows[flow as usize];
        let [near, far] = samples.link(link).ends;
        let paths = [[near, far], [far, near]].map(|ends| routed.traced_path(ends, label));
        paths.iter().flatten().any(|crossed| crossed.cable == hop.cable)
    };
    // A dead link has no address, so it is known only by its flows and its two switches.
    link.flows.iter().all(crosses)
        && link.address.is_none_or(|it| [hop.address(), hop.reversed().address()].contains(&it))
        && !fabric.switches.switch(link.to).is_unseen
}
