//! Which port, GID and MTU a measurement uses, within what its options leave open.

use super::Plan;
use crate::causes::pairing;
use crate::diagnosis::{End, Error, Feature, Finding, Flaw, Kind, Result, Setting, Verb};
use crate::facts::{Port, Survey};
use crate::host::{self, Network, survey};
use crate::peer::{Control, Deadline, Message, Peer, Record};
use crate::probe::LocalFacts;
use crate::session::LocalEndpoint;
use crate::settings::{Config, Settings, mtu_code};
use crate::verbs::Adapter;
use std::net::IpAddr;

/// There is at least one adapter.
#[derive(Clone, Copy)]
pub struct Choices<'run> {
    pub adapters: &'run [Adapter],
    pub config: &'run Config,
}

impl Choices<'_> {
    /// With only the GIDs that may be used.
    pub(super) fn ports(self, network: &Network) -> Vec<Port> {
        let Config { device, interface, ib_port, gid_index, given, .. } = self.config;
        let any_number = device.is_none() && !given.port;
        let ports = survey::ports(self.adapters, network).into_iter();
        let has_transport = |port: &Port| !port.iwarp || self.config.settings.service().resends();
        let numbered =
            ports.filter(has_transport).filter(|port| any_number || port.number == *ib_port);
        numbered.filter_map(|port| port.narrowed(interface.as_deref(), *gid_index)).collect()
    }

    /// If no port will do, the first device gets to say why.
    pub(super) fn first(self, tcp: Option<IpAddr>, peer: Option<&Record>) -> End {
        let network = Network::read();
        // A peer that cannot choose is on its first device, even if the management network has RDMA.
        let (ports, tcp) = (self.ports(&network), tcp.filter(|&tcp| !network.leads_outside(tcp)));
        let best = pairing::first_port(&ports, tcp, peer.map(|peer| (peer.lid, peer.global())));
        let (device, port) = (self.adapters[0].name(), self.config.ib_port);
        best.map_or(End { device, port, gid_index: None }, |port| port.end(None))
    }

    /// The adapter of `end`, and the configuration for its port and GID.
    pub(super) fn at(self, end: &End, settings: Settings) -> Result<(Adapter, Config)> {
        let adapter = self.adapters.iter().find(|adapter| adapter.name() == end.device);
        let adapter = adapter.ok_or_else(|| Error::bad_message(Flaw::BadValue))?.clone();
        let (device, gid_index) = (Some(adapter.name()), self.config.gid_index.or(end.gid_index));
        Ok((
            adapter,
            Config { device, ib_port: end.port, gid_index, settings, ..self.config.clone() },
        ))
    }

    fn open_at(self, end: &End) -> Result<LocalEndpoint> {
        let (adapter, config) = self.at(end, self.config.settings)?;
        if let Some(cpu) = &config.cpu {
            host::pin(cpu, &end.device)?;
        }
        let lacks = |feature| {
            Kind::Unsupported.because(Finding::Lacks { device: end.device.clone(), feature })
        };
        if adapter.is_iwarp() && !config.settings.service().resends() {
            return Err(lacks(Feature::Unreliable));
        }
        let no_xrc = Verb::OpenXrcd.failed(libc::EOPNOTSUPP).into();
        LocalEndpoint::on(&adapter, config)
            .map_err(|error| if error.has(&no_xrc) { lacks(Feature::Xrc) } else { error })
    }

    /// Before the two sides have met. The run may be meant for a port that can do more than the first.
    pub fn open(self) -> Result<LocalEndpoint> {
        let first = self.first(None, None);
        self.open_at(&first).or_else(|error| {
            let ports = self.ports(&Network::read());
            let others = ports.iter().filter(|port| port.is_active()).map(|port| port.end(None));
            others.filter(|end| *end != first).find_map(|end| self.open_at(&end).ok()).ok_or(error)
        })
    }

    /// Moves to another port, if the connection or the client's address speaks for one.
    pub(super) fn reconsider(
        self,
        side: LocalEndpoint,
        tcp: Option<IpAddr>,
        peer: Option<&Record>,
    ) -> Result<LocalEndpoint> {
        let end = self.first(tcp, peer);
        if end == (End { gid_index: None, ..side.port.end() }) {
            return Ok(side);
        }
        side.close()?;
        self.open_at(&end)
    }

    fn survey(self, own: &LocalFacts, network: &Network) -> Survey {
        let mtu = self.config.given.mtu.then_some(self.config.settings.mtu);
        Survey { mtu, ..own.survey(self.ports(network)) }
    }

    /// The client's side: it chooses for both.
    pub(super) fn propose(
        self,
        server: &mut Control,
        own: &LocalFacts,
        plan: Plan,
    ) -> Result<Agreement> {
        let network = Network::read();
        let mut near = self.survey(own, &network);
        server.send_survey(&near);
        let mut far = server.recv_survey(&Deadline::of(self.config.stall_limit))?;
        if let Some((name, number)) = &self.config.far_end {
            far = narrowed_to(far, name, *number)?;
            // Where no address tells the rails apart, names do.
            near.ports.sort_by_key(|port| port.device != far.using.device);
        }
        let best = pairing::best(&near, &far, &network.routes());
        let [end, theirs] = best.unwrap_or([near.using.clone(), far.using.clone()]);
        let iwarp = pairing::both_iwarp([(&near, &end), (&far, &theirs)])?;
        let sized = iwarp && near.mtu.or(far.mtu).is_some();
        Error::first_of([(sized, "on iWARP it is TCP that sizes the packets, so there is no -m")])?;
        let plan = if iwarp { plan.on_iwarp() } else { plan };
        let ports = near.port(&end).into_iter().chain(far.port(&theirs));
        let smaller = ports.map(|port| port.active_mtu).min().unwrap_or(self.config.settings.mtu);
        let mtu = near.mtu.or(far.mtu).unwrap_or(smaller);
        let packet = Settings { mtu, ..own.settings }.path_mtu().unwrap_or(smaller);
        if mtu_code(mtu).and(mtu_code(smaller)).is_none() {
            return Err(Error::bad_message(Flaw::BadValue));
        }
        let mtus = near
            .mtu
            .zip(far.mtu)
            .and_then(|(here, peer)| Finding::differs(Setting::Mtu, here, peer));
        let passed_over = pairing::passed_over(&far, &theirs).or(pairing::passed_over(&near, &end));
        let notes = mtus.into_iter().chain(passed_over).collect();
        let plan = Plan { segment: plan.segment.map(|_| packet), ..plan }.within(smaller);
        server.send(&Message::Choice {
            ends: [end.clone(), theirs.clone()],
            mtu,
            plan: serde_json::json!(plan),
        });
        Ok(Agreement { end, theirs, mtu, plan, notes })
    }

    /// The server's side.
    pub(super) fn accept(self, client: &mut Control, own: &LocalFacts) -> Result<Agreement> {
        let (offered, limit) = (self.survey(own, &Network::read()), self.config.stall_limit);
        client.recv_survey(&Deadline::of(limit))?;
        client.send_survey(&offered);
        let ([theirs, end], mtu, plan) = client.expect(limit, |message| match message {
            Message::Choice { ends, mtu, plan } => Some((ends, mtu, plan)),
            _ => None,
        })?;
        let has_gid = |port: &Port| end.gid_index.is_none_or(|index| port.gid(index).is_some());
        let was_offered = end == offered.using || offered.port(&end).is_some_and(has_gid);
        if !was_offered || mtu_code(mtu).is_none() {
            return Err(Error::bad_message(Flaw::BadValue));
        }
        Ok(Agreement { end, theirs, mtu, plan: Plan::read(plan)?, notes: Vec::new() })
    }
}

/// With only the device or interface that the client has named, so that no other can pass in its place.
fn narrowed_to(server: Survey, name: &str, number: Option<u8>) -> Result<Survey> {
    let named = |port: &Port| port.clone().narrowed((port.device != name).then_some(name), None);
    let numbered = server.ports.iter().filter(|port| number.is_none_or(|one| one == port.number));
    let ports = Vec::from_iter(numbered.filter_map(named));
    let Some(using) = ports.first().map(|port| port.end(None)) else {
        let offered = server.ports.iter().map(|port| match port.number {
            1 => port.device.clone(),
            number => format!("{}:{number}", port.device),
        });
        let asked = number.map_or(name.into(), |number| format!("{name}:{number}"));
        let finding = Finding::NotOffered { host: server.host, asked, offered: offered.collect() };
        return Err(Kind::NoDevice.because(finding));
    };
    Ok(Survey { ports, using, ..server })
}

pub(super) struct Agreement {
    pub end: End,
    pub theirs: End,
    pub mtu: u32,
    pub plan: Plan,
    pub notes: Vec<Finding>,
}
