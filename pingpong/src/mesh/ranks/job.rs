//! One link's test as the head sees it: the answers of its two ends, and what they amount to.

use super::channel::LinkError;
use super::head::Ranks;
use crate::diagnosis::{Counters, Diagnosis, escape};
use crate::measure::{LinkResult, Obstacle};
use crate::mesh::fabric::Fabric;
use crate::mesh::measurement::{EndReport, LinkMeasurement, LinkOutcome};
use crate::mesh::schedule::{PortId, PortPair};
use std::io;
use std::net::SocketAddr;

/// A link test in progress.
pub struct Job {
    pub ticket: u64,
    pub ends: PortPair,
    /// The index of the end that opens the TCP connection.
    pub caller: usize,
    pub answers: [Option<EndAnswer>; 2],
}

pub struct EndAnswer {
    pub result: Result<Box<LinkResult>, LinkError>,
    pub grown: Counters,
}

impl EndAnswer {
    /// Stands in for an answer that will never come.
    pub fn none() -> Self {
        Self { result: Err(LinkError::PeerLeft), grown: Counters::new() }
    }
}

impl Job {
    pub fn awaited_ends(&self) -> impl Iterator<Item = usize> + use<> {
        let is_awaited = self.answers.each_ref().map(Option::is_none);
        (0..2).filter(move |&end| is_awaited[end])
    }

    pub fn outcome(self, ranks: &Ranks, fabric: &Fabric, started_s: f32) -> LinkOutcome {
        let Job { ends, caller, answers, .. } = self;
        let answers = answers.map(|answer| answer.unwrap_or_else(EndAnswer::none));
        // Corrupt data is evidence, even if the other end has failed.
        let is_corrupt = |answer: &EndAnswer| {
            answer.result.as_ref().is_ok_and(|found| found.obstacle == Some(Obstacle::Corruption))
        };
        if answers.iter().all(|answer| answer.result.is_ok()) || answers.iter().any(is_corrupt) {
            let reports = answers.map(|EndAnswer { result, grown }| EndReport {
                link_result: *result.unwrap_or_default(),
                grown,
            });
            return LinkOutcome::Measured(LinkMeasurement::of(reports, started_s));
        }
        // The port or host becomes a suspect, which explains the missing test.
        let is_down = |answer: &EndAnswer| matches!(answer.result, Err(LinkError::Down));
        if answers.iter().any(is_down) || !fabric.are_usable(ends) {
            return LinkOutcome::Skipped;
        }
        let reason = |end: usize| match &answers[end].result {
            Err(LinkError::Failed(diagnoses)) => {
                let [host, peer] = [end, 1 - end].map(|end| &fabric.host_of(ends[end]).name);
                Some(format!("{host}: {}", describe(diagnoses, peer)))
            }
            Err(LinkError::Unreached { errno }) => {
                Some(explain_connect_error(ranks, fabric, ends[1 - end], *errno))
            }
            _ => None,
        };
        let reason = reason(caller).or_else(|| reason(1 - caller));
        LinkOutcome::Failed(reason.unwrap_or("the two ranks lost their TCP connection".into()))
    }
}

pub fn tcp_address(ranks: &Ranks, fabric: &Fabric, port: PortId) -> Option<SocketAddr> {
    let (address, tcp_ports) = ranks.members[fabric.port(port).host].address.as_ref()?;
    Some(SocketAddr::new(*address, *tcp_ports.get(fabric.port(port).position?)?))
}

/// Explains a failed TCP connection. The callee listens and can reach the head, so something
/// between the two hosts blocks the connection.
fn explain_connect_error(ranks: &Ranks, fabric: &Fabric, callee: PortId, errno: i32) -> String {
    let host = &fabric.host_of(callee).name;
    let address = tcp_address(ranks, fabric, callee).map(|own| own.to_string()).unwrap_or_default();
    let advice = match errno {
        libc::ENETUNREACH => "the connecting host has no route to that address",
        _ => {
            "a firewall is the likely cause; choose the ranks' TCP ports with --rank-port, \
                 and open them"
        }
    };
    let error = io::Error::from_raw_os_error(errno).kind();
    format!("{host} listens on TCP at {address}, but connecting to it fails ({error}); {advice}")
}

/// Words a rank's diagnoses. Those of its remote side are from the host called `peer`.
fn describe(diagnoses: &[Diagnosis], peer: &str) -> String {
    let words =
        |diagnosis: &Diagnosis| Diagnosis { peer: peer.into(), ..diagnosis.clone() }.to_string();
    escape(&diagnoses.iter().map(words).collect::<Vec<_>>().join("; "))
}
