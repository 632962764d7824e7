//! Tracing flows, as traceroute does.
//!
//! A probe is a UDP datagram with the flow's addresses and ports, so that switches send it the
//! flow's way. Its time to live always runs out at a router, because an adapter would count it as a
//! damaged RoCE packet.

use crate::causes::flows::{FlowResult, HopAnswers, HopWatch, Route, source_port};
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
/// The routers are counted by the time to live of this many datagrams to traceroute's port. Their
/// ICMP errors would not do, because those all take one path, which may be the dead one.
const COUNTING_DATAGRAMS: usize = 16;
const COUNTING_PORT: u16 = 33434;
const TIME_TO_LIVE: u8 = 64;
const SMALL_BYTES: u32 = 32;
/// To find where a flow ends takes seconds, so it is done for only a few.
const ENDS_TO_FIND: usize = 2;
/// No further flow is followed after this time, because the peer waits for the routes.
const FOLLOWING_TIME: Duration = Duration::from_secs(6);

pub struct Tracer {
    pub interface: String,
    pub source: Ipv4Addr,
    pub peer: Ipv4Addr,
    pub traffic_class: u8,
    pub last_probe: Option<Instant>,
}

#[derive(Clone, Copy)]
struct HopProbe {
    label: u16,
    /// The first router is number 1.
    hop: u8,
    bytes: u32,
}

impl Tracer {
    /// Opens the socket at which the peer's counting datagrams arrive.
    pub fn listen(&self) -> io::Result<Socket> {
        let socket = self.socket(COUNTING_PORT, TIME_TO_LIVE)?;
        os::keep_times_to_live(&socket)?;
        Ok(socket)
    }

    /// Sends each datagram from another port, and so perhaps on another path.
    pub fn send_counting_datagrams(&self) {
        let peer = SocketAddrV4::new(self.peer, COUNTING_PORT).into();
        for _ in 0..COUNTING_DATAGRAMS {
            let _ = self.socket(0, TIME_TO_LIVE).and_then(|socket| socket.send_to(&[0], &peer));
        }
    }

    /// Returns how many routers the peer's datagrams have crossed. If their paths differ in length,
    /// a probe could reach this side's adapter, so the peer gets no count.
    pub fn count_routers(listener: &Socket) -> Option<u8> {
        let deadline = Instant::now() + ANSWER_TIME;
        let next = || {
            os::readable(
                [listener.as_raw_fd()],
                Some(deadline.saturating_duration_since(Instant::now())),
            );
            os::next_time_to_live(listener)
        };
        let mut times = std::iter::from_fn(next).take(COUNTING_DATAGRAMS);
        let first = times.next()?;
        if times.all(|other| other == first) { TIME_TO_LIVE.checked_sub(first) } else { None }
    }

    /// Gives each flow its route over that many `routers`, unless the first does not answer.
    pub fn trace(&mut self, flows: &mut [(u16, FlowResult)], routers: u8) {
        let first_hop = |&(label, _): &(u16, _)| {
            self.routers(&[HopProbe { label, hop: 1, bytes: SMALL_BYTES }])[0]
        };
        let Some(gateway) = flows.iter().take(2).find_map(first_hop) else { return };
        let mut routes = vec![Route { hops: vec![Some(gateway)], ..Route::default() }; flows.len()];
        // If a router stops answering, the flows that fail have had their turn.
        let mut order: Vec<_> = (0..flows.len()).collect();
        order.sort_by_key(|&at| (flows[at].1.failing_size().is_none(), flows[at].1.lost == 0));
        for hop in 2..=routers {
            let probe = |&at: &usize| HopProbe { label: flows[at].0, hop, bytes: SMALL_BYTES };
            let probes: Vec<_> = order.iter().map(probe).collect();
            for (&at, router) in order.iter().zip(self.routers(&probes)) {
                routes[at].hops.push(router);
            }
        }
        for ((_, result), mut route) in flows.iter_mut().zip(routes) {
            let answered = route.hops.iter().rposition(Option::is_some).unwrap_or(0) + 1;
            route.reached = if result.is_dead() { answered as u8 } else { 1 };
            result.route = Some(route);
        }
        let started = Instant::now();
        follow_failing_flows(flows, |label, bytes, route| {
            if started.elapsed() < FOLLOWING_TIME {
                self.find_end(label, bytes, route);
            }
        });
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
            let Ok(socket) = self.send(HopProbe { label: watch.label, hop: watch.hop, bytes })
            else {
                break;
            };
            let [is_answered] = os::readable([socket.as_raw_fd()], Some(patience));
            let count = if is_answered { &mut answers.answered } else { &mut answers.missing };
            *count = count.saturating_add(1);
        }
        answers
    }

    /// Follows packets of that size until a router does not answer, even when it has rested.
    fn find_end(&mut self, label: u16, bytes: u32, route: &mut Route) {
        while usize::from(route.reached) < route.hops.len() {
            let probe = HopProbe { label, hop: route.reached + 1, bytes };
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
        let socket = self.socket(source_port(probe.label), probe.hop)?;
        os::keep_icmp_errors(&socket)?;
        let payload = vec![probe.hop; probe.bytes as usize];
        socket.send_to(&payload, &SocketAddrV4::new(self.peer, ROCE_PORT).into())?;
        Ok(socket)
    }

    fn socket(&self, port: u16, time_to_live: u8) -> io::Result<Socket> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.set_ttl_v4(time_to_live.into())?;
        socket.set_tos_v4(self.traffic_class.into())?;
        socket.bind_device(Some(self.interface.as_bytes()))?;
        socket.bind(&SocketAddrV4::new(self.source, port).into())?;
        Ok(socket)
    }
}

/// Calls `find_end` for failing flows until enough have an end. It passes over a route that has
/// carried such packets all the way: once a router has reported a small MTU, Soft-RoCE keeps to it
/// on all paths to that peer, so the flows on good routes fail too.
fn follow_failing_flows(
    flows: &mut [(u16, FlowResult)],
    mut find_end: impl FnMut(u16, u32, &mut Route),
) {
    let mut open_routes: Vec<Route> = Vec::new();
    let mut ends_found = 0;
    for (label, result) in flows {
        let Some((bytes, route)) = result.failing_size().zip(result.route.as_mut()) else {
            continue;
        };
        if open_routes.iter().any(|open| may_take(route, open)) {
            continue;
        }
        find_end(*label, bytes, route);
        if route.ends_there {
            ends_found += 1;
        } else {
            open_routes.push(route.clone());
        }
        if ends_found == ENDS_TO_FIND {
            break;
        }
    }
}

/// Returns whether `route` may be the `other`. The last router is asked most, so its limit on
/// answers often leaves it out.
fn may_take(route: &Route, other: &Route) -> bool {
    match &route.hops[..] {
        [before @ .., None] => other.hops.starts_with(before),
        all => other.hops == all,
    }
}

#[test]
fn one_flow_of_each_route_is_followed_until_two_have_an_end() {
    const NARROW_SPINE: u8 = 4;
    let router = |number| Some(Ipv4Addr::new(198, 19, 0, number));
    let narrow_flow = |spine| {
        let hops = vec![router(0), router(spine), None];
        let route = Some(Route { hops, reached: 1, ends_there: false });
        FlowResult { widest: 1024, route, ..FlowResult::default() }
    };
    let spines = [1, 1, 2, 1, NARROW_SPINE, 2, NARROW_SPINE, 3, NARROW_SPINE];
    let mut flows: Vec<_> = (0..).zip(spines.map(narrow_flow)).collect();
    let mut followed = Vec::new();
    follow_failing_flows(&mut flows, |label, _, route| {
        followed.push(label);
        route.ends_there = route.hops[1] == router(NARROW_SPINE);
        route.hops[2] = if route.ends_there { None } else { router(9) };
    });
    assert_eq!(followed, [0, 2, 4, 6]);
}
