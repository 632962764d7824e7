//! What two of ours find out together once both have failed. They swap their hosts' facts, and
//! the client has them probe the path that they were on, and then others.

use super::path_probe::{PathProbe, Trust};
use super::{FlowProbe, LocalFacts};
use crate::causes::flows::{FlowRange, LAST_LABEL};
use crate::causes::probes::{Probed, as_proven};
use crate::causes::{pairing, paths};
use crate::diagnosis::{Class, End, Error, Finding, Result};
use crate::facts::{Port, Survey};
use crate::host::{self, Network, survey};
use crate::peer::{Control, Deadline, Message, Peer, Record, TcpRole};
use crate::stall_limit::StallLimit;
use crate::verbs::Adapter;
use std::time::Duration;

/// The probe of flows has this long, and so have all probes of paths after it.
const LIMIT: Duration = Duration::from_secs(3);
/// No probe begins with less time left, because the kernel may look for a neighbour for a second.
const LONGEST_PROBE: Duration = Duration::from_millis(1400);
/// An honest client has no time for more.
const MAX_PROBES: usize = 16;

/// What a server allows a client that it has no reason to trust.
#[derive(Default)]
pub struct ProbeBounds {
    /// If these are given, the client learns of no other port.
    pub only_ports: Option<Vec<Port>>,
    /// The client has shown that it receives at this address.
    pub proven: Option<Record>,
}

/// `error` has both sides' accounts. Whatever goes wrong here only ends the search.
pub fn search_for_cause(
    control: &mut Control,
    role: TcpRole,
    own: &LocalFacts,
    bounds: &ProbeBounds,
    error: &Error,
) -> Vec<Finding> {
    let mut search = CauseSearch {
        control,
        role,
        own,
        bounds,
        deadline: Deadline::after(Some(LIMIT)),
        adapters: Vec::new(),
        probed: Vec::new(),
        dead_flows: None,
    };
    let surveys = match role {
        TcpRole::Client => {
            let surveys = if is_about_the_path(error) { search.lead(error).ok() } else { None };
            search.control.send(&Message::Bye {});
            surveys
        }
        TcpRole::Server => search.follow().ok(),
    };
    match surveys {
        Some(surveys) => search.findings(&surveys, error),
        None => Vec::new(),
    }
}

fn is_about_the_path(error: &Error) -> bool {
    let points_at_it =
        |class: Class| class.shows_dead_path() || matches!(class, Class::Stall | Class::QpError);
    error.classes().any(points_at_it) && !error.has_class(Class::WrongSize)
}

struct CauseSearch<'run> {
    control: &'run mut Control,
    role: TcpRole,
    own: &'run LocalFacts,
    bounds: &'run ProbeBounds,
    deadline: Deadline,
    adapters: Vec<Adapter>,
    probed: Vec<Probed>,
    dead_flows: Option<Finding>,
}

impl CauseSearch<'_> {
    fn swap_surveys(&mut self) -> Result<[Survey; 2]> {
        self.control.swap_surveys(self.role, &self.deadline, || {
            self.adapters = host::open_all();
            let network = Network::read();
            let mut ports = survey::ports(&self.adapters, &network);
            host::classify(&mut ports, &self.adapters, &network);
            self.own.survey(match &self.bounds.only_ports {
                Some(offered) => only_offered(&ports, offered),
                None => ports,
            })
        })
    }

    /// Returns the client's facts and the server's, as `follow` does.
    fn lead(&mut self, error: &Error) -> Result<[Survey; 2]> {
        let surveys = self.swap_surveys()?;
        let is_roce = |side: &Survey| side.port(&side.using).is_some_and(Port::is_roce);
        // A single probe takes a single path, and would call the link dead or healthy by chance.
        if surveys.iter().all(is_roce) && !error.has_class(Class::Obstacle) {
            let first = fastrand::u16(..LAST_LABEL);
            self.control.send(&Message::ProbeFlows { first });
            if self.probe_flows(&surveys, first) {
                return Ok(surveys);
            }
            self.deadline = Deadline::after(Some(LIMIT));
        }
        for (ends, unmarked) in self.paths_to_try(&surveys, error) {
            let is_settled = self.probed.last().is_some_and(|last| {
                last.carries(&self.own.settings) || is_in_use(last, &surveys) && !last.is_dead()
            });
            if is_settled || self.deadline.left() < Some(LONGEST_PROBE) {
                break;
            }
            self.control.send(&Message::Probe { ends: ends.clone(), unmarked });
            if self.probe(&surveys, &ends, unmarked).is_err() {
                break;
            }
        }
        Ok(surveys)
    }

    /// Each path comes with whether to probe it unmarked.
    fn paths_to_try(&self, surveys: &[Survey; 2], error: &Error) -> Vec<([End; 2], bool)> {
        let [client, server] = surveys;
        let settings = &self.own.settings;
        // A datagram crosses between versions of RoCE where a connection does not.
        let is_obstructed = error.has_class(Class::Obstacle)
            || settings.caps().connected && pairing::other_versions(surveys).is_some();
        let mut paths = Vec::new();
        if !is_obstructed {
            let in_use = [client.using.clone(), server.using.clone()];
            paths.push((in_use.clone(), false));
            if settings.traffic_class != 0 || settings.service_level != 0 {
                paths.push((in_use, true));
            }
        }
        for ends in pairing::alternatives(client, server, &Network::read().routes()) {
            paths.push((ends, false));
        }
        paths
    }

    fn follow(&mut self) -> Result<[Survey; 2]> {
        let surveys = self.swap_surveys()?;
        for turn in 0..MAX_PROBES {
            let next = self.control.expect_by(&self.deadline, Some);
            if let (0, &Ok(Message::ProbeFlows { first })) = (turn, &next) {
                self.probe_flows(&surveys, first);
                self.deadline = Deadline::after(Some(LIMIT));
                continue;
            }
            let Ok(Message::Probe { ends, unmarked }) = next else { break };
            if self.deadline.has_passed() || self.probe(&surveys, &ends, unmarked).is_err() {
                break;
            }
        }
        Ok(surveys)
    }

    /// Returns whether some flows are dead and others are not. The search then starts its time anew.
    fn probe_flows(&mut self, surveys: &[Survey; 2], first: u16) -> bool {
        let ends = surveys.each_ref().map(|side| side.using.clone());
        let probe = FlowProbe {
            role: self.role,
            surveys,
            ends: &ends,
            settings: self.own.settings,
            flows: FlowRange::starting_near(first, FlowProbe::SMALLEST_FLOWS),
            extra: 0,
            limit: StallLimit { time: Some(LIMIT), set_by: None },
        }
        .smallest();
        let adapter = self.adapters.iter().find(|adapter| adapter.name() == self.own.end.device);
        if let Some(Ok(Some(mut probed))) = adapter.map(|adapter| probe.run(self.control, adapter))
        {
            if paths::some_are_dead(&probed.results).is_some() {
                let _ = probe.trace(self.control, &mut probed);
                self.dead_flows = paths::some_are_dead(&probed.results);
            }
        }
        self.deadline = Deadline::after(Some(LIMIT));
        self.dead_flows.is_some()
    }

    fn probe(&mut self, surveys: &[Survey; 2], ends: &[End; 2], unmarked: bool) -> Result<()> {
        let [own_survey, _] = self.role.own_and_peers(surveys.each_ref());
        let [mut source, _] = self.role.own_and_peers(ends.clone());
        let is_infiniband = own_survey.port(&source).is_some_and(|port| !port.ethernet);
        let is_other_path = ends.iter().zip(surveys).any(|(end, survey)| *end != survey.using);
        // On another fabric the peer's LID is somebody else's, who drops a packet for another GID.
        if is_infiniband && is_other_path {
            source.gid_index = Some(0);
        }
        let trust = match self.role {
            TcpRole::Client => Trust::Any,
            TcpRole::Server => Trust::Only(self.bounds.proven),
        };
        let settings = self.own.settings;
        let probe = PathProbe { role: self.role, surveys, ends, settings, unmarked, trust };
        let outcome = probe.run(self.control, &self.deadline, &self.adapters, &source)?;
        self.probed.extend(outcome);
        Ok(())
    }

    fn findings(&self, surveys: &[Survey; 2], error: &Error) -> Vec<Finding> {
        let settings = self.own.settings;
        let in_use = self.probed.iter().find(|path| is_in_use(path, surveys));
        let working =
            self.probed.iter().find(|path| !is_in_use(path, surveys) && path.carries(&settings));
        let mut findings: Vec<_> = self.dead_flows.iter().cloned().collect();
        match (pairing::other_versions(surveys), in_use) {
            (Some(versions), _) if in_use.is_none_or(Probed::is_dead) => findings.push(versions),
            (_, Some(path)) => {
                let on_one_subnet = |path: &Probed| pairing::share_a_subnet(surveys, &path.places);
                let on_other_rails = !on_one_subnet(path) && working.is_some_and(on_one_subnet);
                let settings = if both_received(error) { as_proven(settings) } else { settings };
                findings.push(path.verdict(&settings, on_other_rails));
            }
            (_, None) => {}
        }
        if let Some(path) = working {
            let [client, server] = surveys;
            findings.push(path.advice(&settings, [&client.using, &server.using]));
        }
        findings
    }
}

/// Returns the `offered` ports, each in the state that it has `now`.
fn only_offered(now: &[Port], offered: &[Port]) -> Vec<Port> {
    let as_offered = |port: &Port| {
        let same = |one: &&Port| one.device == port.device && one.number == port.number;
        Some(Port { state: port.state, ..offered.iter().find(same)?.clone() })
    };
    now.iter().filter_map(as_offered).collect()
}

/// Whether messages of the run had arrived on both sides before it failed.
fn both_received(error: &Error) -> bool {
    let findings = error.diagnoses().iter().map(|diagnosis| &diagnosis.finding);
    let received =
        |finding: &&Finding| matches!(finding, Finding::Progress(got) if got.received > 0);
    findings.filter(received).count() == 2
}

fn is_in_use(path: &Probed, surveys: &[Survey; 2]) -> bool {
    let mut sides = path.places.iter().zip(surveys);
    !path.unmarked && sides.all(|(place, survey)| place.end == survey.using)
}
