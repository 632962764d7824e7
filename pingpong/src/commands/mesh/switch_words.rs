//! Switches and the links between them, as people read them.

use super::record::SwitchEnd;
use super::summary::Summary;
use super::words::{counted, number};
use crate::facts::Plug;
use crate::mesh::flows::covered_links;
use crate::mesh::samples::TestKind;
use crate::mesh::schedule::PortId;
use crate::mesh::suspect::{FlowEvidence, Suspect};
use crate::mesh::switches::{SwitchId, SwitchLinkId};
use crate::mesh::topology::Part;
use serde::Serialize;
use std::collections::BTreeSet;
use std::net::Ipv4Addr;

/// How many cables between switches are known, and how many of them have carried a test both ways.
#[derive(Clone, Copy, Serialize)]
pub struct Coverage {
    pub switches: usize,
    pub links: usize,
    pub covered: usize,
    pub may_be_more: bool,
}

impl Summary<'_> {
    fn switch_end(
        &self,
        id: SwitchId,
        port: Option<String>,
        address: Option<Ipv4Addr>,
    ) -> SwitchEnd {
        let switch = self.fabric.switches.switch(id);
        let text = match (&switch.name, switch.ports.first(), address.or(switch.address)) {
            (Some(name), ..) => name.clone(),
            (_, Some(&port), _) => format!("the leaf of {}", self.port(port)),
            (_, _, Some(address)) => format!("the switch at {address}"),
            _ => "a switch that answers no trace".into(),
        };
        SwitchEnd { text, name: switch.name.clone(), port, address }
    }

    pub fn switch(&self, id: SwitchId) -> SwitchEnd {
        self.switch_end(id, None, self.fabric.switches.switch(id).address)
    }

    /// Returns the switch port at the other end of the port's cable, if that has a name.
    pub fn plug(&self, port: PortId) -> Option<SwitchEnd> {
        let Plug { switch, port } = self.fabric.plug_of(port)?.clone();
        Some(SwitchEnd { text: switch.clone(), name: Some(switch), port, address: None })
    }

    /// Returns the name of the leaf that has all these ports.
    pub fn common_leaf(&self, ports: &[PortId]) -> Option<&str> {
        let map = &self.fabric.switches;
        let leaf = map.leaf_of(*ports.first()?)?;
        let has_all = ports.iter().all(|&port| map.leaf_of(port) == Some(leaf));
        if has_all { map.switch(leaf).name.as_deref() } else { None }
    }

    /// Returns each port whose leaf the traces dispute, with a note.
    pub fn disputes(&self) -> impl Iterator<Item = (PortId, String)> {
        self.fabric.switches.disputed.iter().map(|(&port, leaf)| {
            let name = &self.ports[port as usize].name;
            (port, format!("{name} should be on {leaf}, but by their routes the ports of {leaf} are not one switch's; that name is not used for it"))
        })
    }

    pub fn switch_words(&self, id: SwitchId) -> String {
        let is_leaf = !self.fabric.switches.switch(id).ports.is_empty();
        if is_leaf { self.switch(id).text } else { self.switch(id).words() }
    }

    pub fn switch_link_ends(&self, id: SwitchLinkId) -> [SwitchEnd; 2] {
        let map = &self.fabric.switches;
        let link = map.link(id);
        let [from_port, to_port] = link.ports.clone();
        let from_address = link.reverse.and_then(|reverse| map.link(reverse).address);
        [
            self.switch_end(link.from, from_port, from_address),
            self.switch_end(link.to, to_port, link.address),
        ]
    }

    pub fn switch_link_words(&self, id: SwitchLinkId, both_ways: bool) -> String {
        let [from, to] = self.switch_link_ends(id);
        // One address is enough to find a cable.
        let from = if to.address.is_some() { SwitchEnd { address: None, ..from } } else { from };
        if both_ways {
            format!("between {} and {}", from.words(), to.words())
        } else {
            format!("{} to {}", from.words(), to.words())
        }
    }

    /// Says how the flows that cross a suspect have fared, and how the others have.
    pub fn flow_evidence(&self, suspect: &Suspect) -> Option<String> {
        let FlowEvidence { over_it, others, .. } = suspect.flows.as_ref()?;
        let across = if matches!(suspect.part, Part::Switch(_)) { "through" } else { "over" };
        Some(format!(
            "{} of {} {across} it, and {} of {} others",
            number(over_it.bad.into()),
            counted(over_it.total() as usize, "flow"),
            number(others.bad.into()),
            number(others.total().into())
        ))
    }

    /// Returns `None` if no link between switches is known.
    pub fn coverage(&self) -> Option<Coverage> {
        let map = &self.fabric.switches;
        let is_covered = covered_links(map, self.samples);
        let mut coverage =
            Coverage { switches: 0, links: 0, covered: 0, may_be_more: map.may_lack_links() };
        coverage.switches = map.switches.iter().filter(|switch| !switch.is_unseen).count();
        for (id, link) in (0..).zip(&map.links).filter(|&(id, _)| map.cable_of(id) == id) {
            let both = [Some(id), link.reverse];
            coverage.links += 1;
            coverage.covered +=
                usize::from(both.iter().all(|id| id.is_some_and(|id| is_covered[id as usize])));
        }
        (coverage.links > 0).then_some(coverage)
    }

    /// Says which paths the run has tried, if its fabric has a choice of paths.
    pub fn paths_line(&self) -> Option<String> {
        let is_between_ports = |one: &&Suspect| {
            matches!(one.part, Part::Link(_) | Part::Group { .. } | Part::Rails(_))
        };
        let is_uneven = |one: &Suspect| one.symptom.is_some() && one.tally.good > 0;
        let is_contradicted = self.suspects.iter().filter(is_between_ports).any(is_uneven);
        match self.coverage() {
            Some(_) if is_contradicted => Some(
                "The paths between switches are unknown, because the failures do not follow the \
                 routes. The switches may also hash the QP's number, or spray packets."
                    .into(),
            ),
            Some(Coverage { switches, links, covered, may_be_more }) => Some(format!(
                "By their routes, the tests have crossed {} of {} between {} switches in both directions.{}",
                number(covered as u64),
                counted(links, "link"),
                number(switches as u64),
                if may_be_more {
                    " There may be more links, because too few traces were answered."
                } else {
                    ""
                }
            )),
            None => {
                let flows = counted(self.flow_count()?, "flow");
                Some(format!("Tried {flows}. Their paths between switches are unknown."))
            }
        }
    }

    /// Returns how many different flows were tried, if the head has chosen them.
    pub fn flow_count(&self) -> Option<usize> {
        let mut count = 0;
        for link in 0..self.samples.links.len() as u32 {
            let labels = self.tests_of(link).map(|test| test.flow).filter(|&label| label != 0);
            count += labels.collect::<BTreeSet<_>>().len();
        }
        (count > 0).then_some(count)
    }

    /// Returns the number of tests that were more than a probe.
    pub fn whole_tests(&self) -> usize {
        self.samples.tests.iter().filter(|test| test.kind != TestKind::Probe).count()
    }
}
