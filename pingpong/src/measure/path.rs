//! The one negotiation of a test's path: the two ports, their GIDs, and the MTU.

use super::TestSpec;
use crate::causes::flows::FlowRange;
use crate::causes::{detours, pairing};
use crate::diagnosis::{End, Error, Finding, Flaw, Kind, Result, Setting};
use crate::facts::{Named, Port, PortKind, Survey, Withheld};
use crate::host::Network;
use crate::peer::{Deadline, Message, TcpRole};
use crate::probe::FlowProbe;
use crate::session::Channel;
use crate::settings::{Protocol, Settings, mtu_code};
use crate::stall_limit::StallLimit;
use std::net::IpAddr;

/// What one side brings to the negotiation.
pub struct PathOffer<'run> {
    pub ports: Vec<Port>,
    pub named: Option<Named>,
    pub withheld: Option<Withheld>,
    /// The MTU that `-m` gave.
    pub mtu: Option<u32>,
    /// Only a client can name the server's port.
    pub server_port: Option<&'run ServerPort>,
    pub network: &'run Network,
}

/// The `DEVICE` or `DEVICE:PORT` after a server's name.
#[derive(Clone, Debug)]
pub struct ServerPort {
    /// The name of a device, or of an interface.
    pub name: String,
    pub number: Option<u8>,
}

/// Both sides derive the same path from the two surveys and the client's choice of ends.
pub struct TestPath {
    role: TcpRole,
    /// The client's survey and the server's.
    pub surveys: [Survey; 2],
    /// The client's end and the server's.
    pub ends: [End; 2],
    pub protocol: Protocol,
    /// The smaller of the two ports' active MTUs.
    pub active_mtu: u32,
    /// The same, unless `-m` gave another on either side.
    pub mtu: u32,
}

/// The sides swap their surveys, and the client chooses for both.
pub fn negotiate(channel: &mut Channel, offer: PathOffer, limit: StallLimit) -> Result<TestPath> {
    let own = || Survey {
        mtu: offer.mtu,
        named: offer.named,
        withheld: offer.withheld,
        ..channel.local.survey(offer.ports)
    };
    let surveys = channel.control.swap_surveys(channel.role, &Deadline::of(limit), own)?;
    match channel.role {
        TcpRole::Client => {
            let path = choose(surveys, offer.server_port, offer.network)?;
            channel.send(&Message::Path { ends: path.ends.clone() });
            Ok(path)
        }
        TcpRole::Server => {
            let ends = channel.control.expect(limit, |message| match message {
                Message::Path { ends } => Some(ends),
                _ => None,
            })?;
            if !was_offered(&surveys[1], &ends[1]) {
                return Err(Error::bad_message(Flaw::BadValue));
            }
            TestPath::new(TcpRole::Server, surveys, ends)
        }
    }
}

fn choose(
    [client, mut server]: [Survey; 2],
    server_port: Option<&ServerPort>,
    network: &Network,
) -> Result<TestPath> {
    if let Some(server_port) = server_port {
        server = narrowed_to(server, server_port)?;
    }
    // To name the server's port is to name its rail.
    let named = client.named.or(server_port.map(|_| Named::One));
    let chooser = Survey { named, ..client.clone() };
    let best = pairing::best(&chooser, &server, &network.routes());
    let ends = best.unwrap_or_else(|| [client.using.clone(), server.using.clone()]);
    TestPath::new(TcpRole::Client, [client, server], ends)
}

fn was_offered(server: &Survey, end: &End) -> bool {
    let has_gid = |port: &Port| end.gid_index.is_none_or(|index| port.gid(index).is_some());
    *end == server.using || server.port(end).is_some_and(has_gid)
}

/// Leaves the server only the port that the client has named, so that no other passes in its place.
fn narrowed_to(server: Survey, ServerPort { name, number }: &ServerPort) -> Result<Survey> {
    let as_named = |port: &Port| {
        let interface = if port.device == *name { None } else { Some(name.as_str()) };
        port.clone().narrowed(interface, None)
    };
    let numbered = server.ports.iter().filter(|port| number.is_none_or(|one| one == port.number));
    // A port that is named is the fabric, whatever its kind.
    let as_fabric = |port| Port { kind: PortKind::Compute, ..port };
    let ports: Vec<Port> = numbered.filter_map(as_named).map(as_fabric).collect();
    if let Some(first) = ports.first() {
        return Ok(Survey { using: first.end(None), ports, named: Some(Named::One), ..server });
    }
    let offered = server.ports.iter().map(Port::name);
    let asked = number.map_or(name.clone(), |number| format!("{name}:{number}"));
    let finding = Finding::NotOffered { host: server.host, asked, offered: offered.collect() };
    Err(Kind::NoDevice.because(finding))
}

impl TestPath {
    fn new(role: TcpRole, surveys: [Survey; 2], ends: [End; 2]) -> Result<Self> {
        let protocol = pairing::protocol(&surveys, &ends)?;
        let [client, server] = &surveys;
        let given_mtu = client.mtu.or(server.mtu);
        if protocol == Protocol::Iwarp && given_mtu.is_some() {
            return Err(Error::rule(
                "on iWARP it is TCP that sizes the packets, so there is no -m",
            ));
        }
        let ports = client.port(&ends[0]).into_iter().chain(server.port(&ends[1]));
        let smaller = ports.map(|port| port.active_mtu).min();
        let active_mtu = smaller.unwrap_or(Settings::default().mtu);
        let mtu = given_mtu.unwrap_or(active_mtu);
        if mtu_code(mtu).is_none() || mtu_code(active_mtu).is_none() {
            return Err(Error::bad_message(Flaw::BadValue));
        }
        Ok(Self { role, surveys, ends, protocol, active_mtu, mtu })
    }

    pub fn local_end(&self) -> &End {
        self.role.own_and_peers(self.ends.each_ref())[0]
    }

    pub fn local_port(&self) -> Option<&Port> {
        self.role.own_and_peers(self.surveys.each_ref())[0].port(self.local_end())
    }

    pub fn remote_end(&self) -> &End {
        self.role.own_and_peers(self.ends.each_ref())[1]
    }

    /// Returns how many QPs it takes to fill both ports.
    pub fn qps_to_fill(&self) -> u32 {
        let ports =
            self.surveys.iter().zip(&self.ends).filter_map(|(survey, end)| survey.port(end));
        ports.filter_map(|port| port.qps).max().unwrap_or(1)
    }

    /// Gives `spec` this path's MTU, and segments that both ports carry.
    pub fn fit(&self, spec: &mut TestSpec) {
        spec.settings.mtu = self.mtu;
        if let Some(segment) = &mut spec.segment {
            *segment = spec.settings.path_mtu().unwrap_or(u32::MAX).min(self.active_mtu);
        }
    }

    /// Returns a probe of the `flows` with packets of up to this path's MTU.
    pub fn flow_probe(&self, run: Settings, flows: FlowRange, limit: StallLimit) -> FlowProbe<'_> {
        let Self { role, surveys, ends, mtu, .. } = self;
        let settings = Settings { size: *mtu, ..run };
        FlowProbe { role: *role, surveys, ends, settings, flows, extra: 0, limit }
    }

    /// Returns a finding if the two sides gave different `-m`. The client's stands.
    pub fn different_mtus(&self) -> Option<Finding> {
        let [own, theirs] = self.role.own_and_peers(self.surveys.each_ref());
        Finding::differs(Setting::Mtu, own.mtu?, theirs.mtu?)
    }

    /// Returns a finding if the call went through a port that the test does not use.
    pub fn detour(&self) -> Option<Finding> {
        detours::detour(&self.surveys, &self.ends)
    }

    pub fn missing_mate(&self, has_named_servers_port: bool) -> Option<Finding> {
        detours::missing_mate(&self.surveys, &self.ends, has_named_servers_port)
    }

    /// `host` is the server as the user gave it.
    pub fn off_the_rails(&self, host: &str) -> Option<Finding> {
        detours::off_the_rails(&self.surveys, &self.ends, host.parse::<IpAddr>().is_ok())
    }
}
