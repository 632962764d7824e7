//! One probe of several flows between two ports, which both sides make in step.

use super::flow_qps::{BURST_TIME, FlowQps};
use super::trace::{PROBE_INTERVAL, Tracer};
use crate::causes::flows::{FlowArrivals, FlowRange, FlowResult, MAX_HOPS};
use crate::causes::probes::SIZES;
use crate::diagnosis::{End, Error, Flaw, GidType, Result};
use crate::facts::{Port, Survey};
use crate::peer::{Control, Deadline, Message, Peer, Record, TcpRole};
use crate::settings::{Settings, Transport};
use crate::stall_limit::StallLimit;
use crate::verbs::Adapter;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

pub struct FlowProbe<'run> {
    pub role: TcpRole,
    /// The client's facts and the server's.
    pub surveys: &'run [Survey; 2],
    /// The client's end and the server's.
    pub ends: &'run [End; 2],
    /// The probe takes their class and partition, and sends packets of up to their `size`.
    pub settings: Settings,
    /// A label of 0 stands for that of the `settings`.
    pub flows: FlowRange,
    /// How many more packets of the largest size each flow carries, to count losses. It is a
    /// multiple of 8.
    pub extra: u32,
    pub limit: StallLimit,
}

/// The results of the flows from the client, and of those from the server.
pub type FlowResults = [Vec<FlowResult>; 2];

pub struct ProbedFlows {
    pub results: FlowResults,
    /// Whether the peer has shown that it receives at its address.
    pub is_peer_proven: bool,
}

impl FlowProbe<'_> {
    pub const SMALLEST_FLOWS: u16 = 16;

    /// Returns the unreliable transport that takes the same path as rc does with the same label.
    pub fn steered_transport(&self) -> Option<Transport> {
        let [client, server] = [0, 1].map(|side| self.port(side).and_then(|port| port.steers));
        if client == server { client } else { None }
    }

    pub fn transport(&self) -> Transport {
        self.steered_transport().unwrap_or(Transport::Ud)
    }

    fn port(&self, side: usize) -> Option<&Port> {
        self.surveys[side].port(&self.ends[side])
    }

    /// Returns `None` if a side cannot address the other, or if the peer's device has failed. When
    /// this side's device fails, the two sides still end in step.
    pub fn run(&self, control: &mut Control, adapter: &Adapter) -> Result<Option<ProbedFlows>> {
        // A side that is slow to connect gives up while its peer still waits, and so stays in step.
        let patience = self.limit.map(|limit| limit / 2);
        let Some((mut qps, is_connected)) = self.connect(control, adapter, patience)? else {
            return Ok(None);
        };

        // A QP drops whatever comes before it is connected. After that, the barriers keep either
        // side from running ahead, so that no queue overflows.
        let bursts = qps.bursts(self.extra);
        let deadline = self.deadline_after(2 * BURST_TIME * bursts.len() as u32);
        control.barrier(&Deadline::of(self.limit))?;
        let mut device = Ok(());
        for burst in bursts {
            if is_connected {
                device = device.and_then(|()| qps.exchange(burst));
            }
            control.barrier(&deadline)?;
        }
        if is_connected {
            device = device.and_then(|()| qps.receive_rest(self.extra));
        }

        let received = (is_connected && device.is_ok()).then_some(qps.arrived);
        control.send(&Message::FlowsProbed { arrived: received.clone(), number: qps.peer_number });
        let (delivered, echoed) = control.expect(self.limit, |message| match message {
            Message::FlowsProbed { arrived, number } => Some((arrived, number)),
            _ => None,
        })?;
        device?;
        let Some((delivered, received)) = delivered.zip(received) else { return Ok(None) };
        if delivered.len() != received.len() {
            return Err(Error::bad_message(Flaw::BadValue));
        }
        let result =
            |arrived: &FlowArrivals| FlowResult::of(*arrived, self.settings.size, self.extra);
        let results = [delivered, received].map(|all| all.iter().map(result).collect());
        let results = self.role.clients_and_servers(results);
        Ok(Some(ProbedFlows { results, is_peer_proven: echoed == Some(qps.own_number) }))
    }

    /// Returns this side's QPs and whether they are connected, or `None` if the peer has none.
    pub(super) fn connect(
        &self,
        control: &mut Control,
        adapter: &Adapter,
        patience: StallLimit,
    ) -> Result<Option<(FlowQps, bool)>> {
        let [own_end, _] = self.role.own_and_peers(self.ends.each_ref());
        let mtu = self.settings.size.max(256);
        let settings = Settings { transport: self.transport(), mtu, ..self.settings };
        let opened = FlowQps::open(adapter, own_end, &settings, self.flows);
        let own = opened.as_ref().map_or(Vec::new(), FlowQps::records);
        control.send(&Message::addresses(own.clone()));
        let remote = control.recv_addresses(&Deadline::of(self.limit))?.records;
        let mut qps = opened?;
        if remote.is_empty() {
            return Ok(None);
        }
        let deadline = Deadline::of(patience);
        let is_connected = remote.len() == own.len()
            && remote.iter().all(|record| self.is_of_the_peer(record))
            && qps.connect(&remote, &deadline).is_ok();
        Ok(Some((qps, is_connected)))
    }

    /// Returns the probe that a server makes before its client's address is proven. It has few
    /// flows, and only the smallest packets.
    pub fn smallest(&self) -> Self {
        let settings = Settings { size: SIZES[0], ..self.settings };
        Self {
            settings,
            flows: FlowRange { count: Self::SMALLEST_FLOWS, ..self.flows },
            extra: 0,
            ..*self
        }
    }

    /// Has each side trace the flows from it, and adds the routes to the results. A server traces
    /// only towards a proven address.
    pub fn trace(&self, control: &mut Control, probed: &mut ProbedFlows) -> Result<()> {
        let may_trace = probed.is_peer_proven || self.role == TcpRole::Client;
        let tracer = if may_trace { self.tracer() } else { None };
        let routers = self.count_routers(control, tracer.as_ref())?;
        let [own, peers] = self.role.own_and_peers(probed.results.each_mut());
        let mut flows: Vec<_> = self.flows.labels().zip(own.drain(..)).collect();
        if let Some((mut tracer, routers)) = tracer.zip(routers) {
            tracer.trace(&mut flows, routers);
        }
        own.extend(flows.into_iter().map(|(_, result)| result));
        let routes = own.iter().map(|result| result.route.clone()).collect();
        control.send(&Message::Routes { routes });

        // Each hop may also take the time in which a silent router is asked again.
        let each_hop = PROBE_INTERVAL * self.flows.count.into() + Duration::from_secs(2);
        let deadline = self.deadline_after(each_hop * MAX_HOPS as u32);
        let routes = control.expect_by(&deadline, |message| match message {
            Message::Routes { routes } => Some(routes),
            _ => None,
        })?;
        for (result, route) in peers.iter_mut().zip(routes) {
            result.route = route.filter(|route| route.is_sound());
        }
        Ok(())
    }

    /// Returns the number of routers on the way to the peer, as the peer has counted them.
    fn count_routers(&self, control: &mut Control, tracer: Option<&Tracer>) -> Result<Option<u8>> {
        let listener = tracer.and_then(|tracer| tracer.listen().ok());
        control.barrier(&Deadline::of(self.limit))?;
        if let Some(tracer) = tracer {
            tracer.send_counting_datagrams();
        }
        control.barrier(&Deadline::of(self.limit))?;
        control
            .send(&Message::Routers { count: listener.as_ref().and_then(Tracer::count_routers) });
        let count = control.expect(self.limit, |message| match message {
            Message::Routers { count } => Some(count),
            _ => None,
        })?;
        Ok(count.filter(|&count| (1..=MAX_HOPS).contains(&count.into())))
    }

    fn deadline_after(&self, work: Duration) -> Deadline {
        Deadline::of(self.limit.map(|limit| limit.saturating_add(work)))
    }

    fn is_of_the_peer(&self, record: &Record) -> bool {
        let [own, peer] = self.role.own_and_peers([0, 1]);
        let Some(place) = self.surveys[peer].place(&self.ends[peer]) else { return false };
        let is_there = match place.address {
            Some(address) => address == record.gid.to_canonical(),
            None => place.lid == record.lid,
        };
        is_there && !record.names_a_group(self.port(own))
    }

    /// Returns `None` unless the flows follow their labels through an IPv4 router.
    pub fn tracer(&self) -> Option<Tracer> {
        self.steered_transport()?;
        // Only on RoCE is a GID the address that the probe has proven.
        let entry = |side: usize| {
            self.port(side).filter(|port| port.is_roce())?.gid(self.ends[side].gid_index?)
        };
        let sides @ [own_side, _] = self.role.own_and_peers([0, 1]);
        let [own, peer] =
            sides.map(|side| entry(side).filter(|entry| entry.kind == GidType::RoceV2));
        let (own, peer) = own.zip(peer)?;
        let peer: Ipv4Addr = peer.gid.to_ipv4_mapped()?;
        if self.port(own_side)?.subnet(own)?.contains(&IpAddr::from(peer)) {
            return None;
        }
        Some(Tracer {
            interface: own.interface.clone()?,
            source: own.gid.to_ipv4_mapped()?,
            peer,
            traffic_class: self.settings.traffic_class,
            last_probe: None,
        })
    }
}
