//! What two of ours find out together once both have failed. They swap their hosts' facts, and
//! the client has them probe the path that they were on and then others.

pub mod datagrams;
mod local_facts;

pub use local_facts::LocalFacts;

use crate::causes::pairing;
use crate::causes::probes::{Probed, as_proven};
use crate::diagnosis::{Diagnosis, End, Error, Finding, Result, Setting, Status};
use crate::facts::{Port, Survey};
use crate::host::{self, Network, survey};
use crate::peer::{Control, Deadline, Message, Peer, Record};
use crate::run::Role;
use crate::settings::{Service, Settings};
use crate::verbs::Adapter;
use datagrams::Trust;
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(3);
/// No probe begins with less left: the kernel may look for a neighbour for a second.
const LONGEST_PROBE: Duration = Duration::from_millis(1400);

/// A client has no time for more.
const MAX_PROBES: usize = 16;

/// What a server allows a client that it has no reason to trust.
#[derive(Clone, Copy)]
pub struct Bounds<'run> {
    pub only_ports: Option<&'run [Port]>,
    /// The client has proven this address.
    pub proven: Option<Record>,
}

/// `error` has both sides' accounts. Whatever goes wrong here only ends the inquiry.
pub fn inquire(
    control: &mut Control,
    role: Role,
    own: &LocalFacts,
    bounds: Bounds,
    error: &Error,
) -> Vec<Finding> {
    let deadline = Deadline::after(Some(LIMIT));
    let mut inquiry =
        Inquiry { control, role, own, bounds, deadline, adapters: Vec::new(), probed: Vec::new() };
    let sides = match role {
        Role::Client => {
            let sides = is_about_the_path(error).then(|| inquiry.lead(error).ok()).flatten();
            inquiry.control.send(&Message::Bye {});
            sides
        }
        Role::Server => inquiry.follow().ok(),
    };
    sides.map(|sides| inquiry.findings(&sides, error)).unwrap_or_default()
}

fn is_about_the_path(error: &Error) -> bool {
    use Finding::*;
    let any = |test: fn(&Finding) -> bool| error.diagnoses().iter().any(|one| test(&one.finding));
    any(|finding| {
        finding.is_obstacle()
            || finding.is_unanswered()
            || matches!(finding, Stalled { .. } | FailedCompletion { status: Status::FLUSHED })
            || matches!(finding, FailedCompletion { status: Status::LOCAL_OPERATION_ERROR })
    }) && !any(|finding| {
        matches!(
            finding,
            MtuAboveLink { .. } | Differs { setting: Setting::Size | Setting::Mtu, .. }
        )
    })
}

struct Inquiry<'run> {
    control: &'run mut Control,
    role: Role,
    own: &'run LocalFacts,
    bounds: Bounds<'run>,
    deadline: Deadline,
    adapters: Vec<Adapter>,
    probed: Vec<Probed>,
}

impl Inquiry<'_> {
    fn survey(&mut self, network: &Network) -> Survey {
        self.adapters = host::open_all();
        let mut ports = survey::ports(&self.adapters, network);
        if let Some(offered) = self.bounds.only_ports {
            let as_offered = |port: Port| {
                let mut offered = offered.iter();
                let one =
                    offered.find(|one| one.device == port.device && one.number == port.number)?;
                Some(Port { state: port.state, ..one.clone() })
            };
            ports = ports.into_iter().filter_map(as_offered).collect();
        }
        self.own.survey(ports)
    }

    /// Returns the client's facts and the server's, as `follow` does.
    fn lead(&mut self, error: &Error) -> Result<[Survey; 2]> {
        let network = Network::read();
        let client = self.survey(&network);
        self.control.send_survey(&client);
        let sides = [client, self.control.recv_survey(&self.deadline)?];
        let [client, server] = &sides;
        // A datagram crosses between versions of RoCE where a connection does not.
        let connected = self.own.settings.service() != Service::Datagram;
        let obstructed = error.diagnoses().iter().any(|one| one.finding.is_obstacle())
            || connected && pairing::other_versions(&sides).is_some();
        let in_use = (!obstructed).then(|| [client.using.clone(), server.using.clone()]);
        let others = pairing::alternatives(client, server, &network.routes());
        let marked = self.own.settings.traffic_class != 0 || self.own.settings.service_level != 0;
        let unmarked = in_use.clone().filter(|_| marked);
        let paths = [(in_use, false), (unmarked, true)]
            .into_iter()
            .chain(others.into_iter().map(|ends| (Some(ends), false)));
        for (ends, unmarked) in paths.filter_map(|(ends, unmarked)| Some((ends?, unmarked))) {
            let settled = self.probed.last().is_some_and(|last| {
                last.carries(&self.own.settings) || is_in_use(last, &sides) && !last.is_dead()
            });
            if settled || self.deadline.left() < Some(LONGEST_PROBE) {
                break;
            }
            self.control.send(&Message::Probe { ends: ends.clone(), unmarked });
            if self.probe(&sides, &ends, unmarked).is_err() {
                break;
            }
        }
        Ok(sides)
    }

    fn follow(&mut self) -> Result<[Survey; 2]> {
        let client = self.control.recv_survey(&self.deadline)?;
        let sides = [client, self.survey(&Network::read())];
        self.control.send_survey(&sides[1]);
        for _ in 0..MAX_PROBES {
            let Ok(Message::Probe { ends, unmarked }) =
                self.control.expect_by(&self.deadline, Some)
            else {
                break;
            };
            if self.deadline.has_passed() || self.probe(&sides, &ends, unmarked).is_err() {
                break;
            }
        }
        Ok(sides)
    }

    fn probe(&mut self, sides: &[Survey; 2], ends: &[End; 2], unmarked: bool) -> Result<()> {
        let (here, mut end) = match self.role {
            Role::Client => (0, ends[0].clone()),
            Role::Server => (1, ends[1].clone()),
        };
        let port = sides[here].port(&end);
        // On another fabric the peer's LID is somebody else's, who drops a packet for another GID.
        if port.is_some_and(|port| !port.ethernet)
            && ends.iter().zip(sides).any(|(end, side)| *end != side.using)
        {
            end.gid_index = Some(0);
        }
        let mtus =
            [0, 1].map(|side| sides[side].port(&ends[side]).map_or(0, |port| port.active_mtu));
        let largest = mtus[0].min(mtus[1]);
        let run = self.own.settings;
        let settings =
            if unmarked { Settings { traffic_class: 0, service_level: 0, ..run } } else { run };
        let places = [0, 1].map(|side| sides[side].place(&ends[side]));
        let is_offered = places[here].is_some();
        let adapter =
            self.adapters.iter().find(|adapter| is_offered && adapter.name() == end.device);
        let queues =
            adapter.and_then(|adapter| datagrams::open(adapter, &end, &settings, largest).ok());
        let trust = match self.role {
            Role::Client => Trust::Any,
            Role::Server => Trust::Only(self.bounds.proven),
        };
        let fate =
            datagrams::run(self.control, &self.deadline, queues, places[1 - here].as_ref(), trust)?;
        if let (datagrams::Fate::Arrived(mut arrived), [Some(client), Some(server)]) =
            (fate, places)
        {
            arrived.rotate_left(here);
            self.probed.push(Probed { places: [client, server], unmarked, largest, arrived });
        }
        Ok(())
    }

    fn findings(&self, sides @ [client, server]: &[Survey; 2], error: &Error) -> Vec<Finding> {
        let settings = self.own.settings;
        let in_use = self.probed.iter().find(|path| is_in_use(path, sides));
        let other =
            self.probed.iter().find(|path| !is_in_use(path, sides) && path.carries(&settings));
        let share_a_subnet = |path: &Probed| pairing::share_a_subnet(sides, &path.places);
        let heard =
            |one: &&Diagnosis| matches!(one.finding, Finding::Progress(got) if got.received > 0);
        let proven = error.diagnoses().iter().filter(heard).count() == 2;
        let verdict = in_use.map(|path| {
            let apart = !share_a_subnet(path) && other.is_some_and(share_a_subnet);
            path.verdict(&if proven { as_proven(settings) } else { settings }, apart)
        });
        let versions =
            pairing::other_versions(sides).filter(|_| in_use.is_none_or(Probed::is_dead));
        let advice = other.map(|path| path.advice(&settings, [&client.using, &server.using]));
        versions.or(verdict).into_iter().chain(advice).collect()
    }
}

fn is_in_use(path: &Probed, sides: &[Survey; 2]) -> bool {
    !path.unmarked && path.places.iter().zip(sides).all(|(place, side)| place.end == side.using)
}
