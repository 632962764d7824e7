//! Tracing flows, as traceroute does.
//!
//! A probe is a UDP datagram with the flow's addresses and ports, so that switches send it the
//! flow's way. Its time to live always runs out at a router, because an adapter would count it as a
//! damaged RoCE packet.

use crate::causes::flows::{
    FlowResult, HopAnswers, HopWatch, LAST_LABEL, MAX_HOPS, Route, source_port,
};
use crate::os::{self, IcmpError};
use socket2::{Domain, Socket, Type};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

/// A port sends at most 20 probes a second, because a switch answers each one in software.
pub const PROBE_INTERVAL: Duration = Duration::from_millis(50);
pub const ANSWER_TIME: Duration = Duration::from_millis(250);
/// After a burst of 6, Linux answers each host once a second.
const RATE_LIMIT_TIME: Duration = Duration::from_millis(1100);
const ROCE_PORT: u16 = 4791;
/// Nothing listens on traceroute's port, so the peer answers too.
const TRACEROUTE_PORT: u16 = 33434;
/// Some paths may be dead, so a silent router is asked on this many others at once, in turn.
const ATTEMPTS: [u16; 4] = [1, 4, 4, 4];
const SMALL_BYTES: u32 = 32;
/// To find where a flow ends takes seconds, so it is done for only a few.
const ENDS_TO_FIND: usize = 2;

pub struct Tracer {
    pub interface: String,
    pub source: Ipv4Addr,
    pub peer: Ipv4Addr,
    pub traffic_class: u8,
    pub last_probe: Option<Instant>,
}

#[derive(Clone, Copy)]
struct HopProbe {
    source_port: u16,
    port: u16,
    /// The first router is number 1.
    hop: u8,
    bytes: u32,
}

impl HopProbe {
    fn of_flow(label: u16, hop: u8, bytes: u32) -> Self {
        Self { source_port: source_port(label), port: ROCE_PORT, hop, bytes }
    }
}

impl Tracer {
    /// Gives each flow its route, unless the routers or the peer do not answer.
    pub fn trace(&mut self, flows: &mut [(u16, FlowResult)]) {
        let Some((gateway, routers)) = self.count_routers() else { return };
        let mut routes = vec![Route { hops: vec![Some(gateway)], ..Route::default() }; flows.len()];
        // If a router stops answering, the flows that fail have had their turn.
        let mut order: Vec<_> = (0..flows.len()).collect();
        order.sort_by_key(|&at| (flows[at].1.failing_size().is_none(), flows[at].1.lost == 0));
        for hop in 2..=routers {
            let probe = |&at: &usize| HopProbe::of_flow(flows[at].0, hop, SMALL_BYTES);
            let probes: Vec<_> = order.iter().map(probe).collect();
            for (&at, router) in order.iter().zip(self.routers(&probes)) {
                routes[at].hops.push(router);
            }
        }
        let mut ends_to_find = ENDS_TO_FIND;
        for ((label, result), mut route) in flows.iter_mut().zip(routes) {
            let answered = route.hops.iter().rposition(Option::is_some).unwrap_or(0) + 1;
            route.reached = if result.is_dead() { answered as u8 } else { 1 };
            if let (Some(bytes), 1..) = (result.failing_size(), ends_to_find) {
                ends_to_find -= 1;
                self.find_end(*label, bytes, &mut route);
            }
            result.route = Some(route);
        }
    }

    /// Asks one router as often as it may answer, until the sender of `stop` is dropped. An answer
    /// that takes longer than `patience` is missing.
    pub fn watch(
        &mut self,
        watch: HopWatch,
        bytes: u32,
        patience: Duration,
        stop: &Receiver<()>,
    ) -> HopAnswers {
        let mut answers = HopAnswers::default();
        // The first wait lets the router's limit recover from earlier probes.
        while stop.recv_timeout(RATE_LIMIT_TIME) == Err(RecvTimeoutError::Timeout) {
            let Ok(socket) = self.send(HopProbe::of_flow(watch.label, watch.hop, bytes)) else {
                break;
            };
            let [is_answered] = os::readable([socket.as_raw_fd()], Some(patience));
            let count = if is_answered { &mut answers.answered } else { &mut answers.missing };
            *count = count.saturating_add(1);
        }
        answers
    }

    /// Returns the first router, and how many lie before the peer.
    fn count_routers(&mut self) -> Option<(Ipv4Addr, u8)> {
        let mut gateway = None;
        let mut label = fastrand::u16(1..LAST_LABEL / 2);
        for hop in 1..=MAX_HOPS as u8 + 1 {
            // The path that has led to the last router is tried first.
            let mut next = label;
            let (answered, answer) = ATTEMPTS.into_iter().find_map(|count| {
                let labels = next..next + count;
                next += count;
                let probe = |label| HopProbe {
                    port: TRACEROUTE_PORT,
                    ..HopProbe::of_flow(label, hop, SMALL_BYTES)
                };
                let probes: Vec<_> = labels.clone().map(probe).collect();
                labels.zip(self.ask(&probes)).find_map(|(label, answer)| Some((label, answer?)))
            })?;
            label = answered;
            if answer.from == self.peer {
                return Some((gateway?, hop - 1));
            }
            if !answer.has_expired {
                return None;
            }
            gateway.get_or_insert(answer.from);
        }
        None
    }

    /// Follows packets of that size until a router does not answer, even when it has rested.
    fn find_end(&mut self, label: u16, bytes: u32, route: &mut Route) {
        while usize::from(route.reached) < route.hops.len() {
            let probe = HopProbe::of_flow(label, route.reached + 1, bytes);
            let router = self.routers(&[probe])[0].or_else(|| {
                thread::sleep(RATE_LIMIT_TIME);
                self.routers(&[probe])[0]
            });
            if router.is_none() {
                route.ends_there = true;
                return;
            }
            route.hops[usize::from(route.reached)] = router;
            route.reached += 1;
        }
    }

    /// Returns the router at which each probe has expired.
    fn routers(&mut self, probes: &[HopProbe]) -> Vec<Option<Ipv4Addr>> {
        let router = |answer: Option<IcmpError>| Some(answer.filter(|it| it.has_expired)?.from);
        self.ask(probes).into_iter().map(router).collect()
    }

    fn ask(&mut self, probes: &[HopProbe]) -> Vec<Option<IcmpError>> {
        let sockets: Vec<_> = probes.iter().map(|&probe| self.send(probe).ok()).collect();
        let deadline = Instant::now() + ANSWER_TIME;
        let answer = |(socket, probe): (Option<Socket>, &HopProbe)| {
            let socket = socket?;
            let left = deadline.saturating_duration_since(Instant::now());
            os::readable([socket.as_raw_fd()], Some(left));
            // A late answer to the flow's previous probe comes to this socket too.
            let is_current =
                |error: &IcmpError| error.first_byte.is_none_or(|hop| hop == probe.hop);
            os::next_icmp_error(&socket).filter(is_current)
        };
        sockets.into_iter().zip(probes).map(answer).collect()
    }

    fn send(&mut self, probe: HopProbe) -> io::Result<Socket> {
        if let Some(last) = self.last_probe {
            thread::sleep(PROBE_INTERVAL.saturating_sub(last.elapsed()));
        }
        self.last_probe = Some(Instant::now());
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        os::keep_icmp_errors(&socket)?;
        socket.set_ttl_v4(probe.hop.into())?;
        socket.set_tos_v4(self.traffic_class.into())?;
        socket.bind_device(Some(self.interface.as_bytes()))?;
        socket.bind(&SocketAddrV4::new(self.source, probe.source_port).into())?;
        let payload = vec![probe.hop; probe.bytes as usize];
        socket.send_to(&payload, &SocketAddrV4::new(self.peer, probe.port).into())?;
        Ok(socket)
    }
}
