//! An open device, and the thread that works it while the program does not.
//!
//! A program that polls does the device's work itself, with no system call. Hardware also works
//! for one that sleeps or is busy elsewhere, so a thread takes over once a tick passes without a
//! poll, and at once for a program that has asked for an event. A program whose memory is open to
//! its peers may only be watching that, so their writes and reads wake the thread in any case.

use crate::fabric::Node;
use crate::nic::{Armed, Event, Events, Nic};
use crate::port::MAX_OBJECTS;
use crate::settings::Settings;
use crate::{Result, cable, errno_of, sys};
use pingpong_adapters::Feature;
use rdma_sys::ibv_event_type::{IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR};
use rdma_sys::ibv_port_state::IBV_PORT_ACTIVE;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(10);
/// Even a parked thread wakes this often, in case a peer was killed on its way to the bell.
const PARKED_TICK: Duration = Duration::from_secs(1);
const LINGER_NANOS: u64 = 20_000;

/// How much is left of something that a device has only so much of.
pub struct Quota(Arc<AtomicUsize>);

pub struct Share(Arc<AtomicUsize>, usize);

impl Quota {
    pub fn take(&self, amount: usize) -> Result<Share> {
        let taken = self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount));
        taken.map(|_| Share(self.0.clone(), amount)).or(Err(libc::ENOMEM))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Relaxed);
    }
}

pub struct Device {
    pub settings: Arc<Settings>,
    pub events: Arc<Events>,
    pub domains: Quota,
    pub addresses: Quota,
    pub memory: Quota,
    nic: Mutex<Nic>,
    /// Threads of the program that wait for that lock.
    waiting: AtomicUsize,
    node: Arc<Node>,
    polled: AtomicBool,
    armed: AtomicBool,
    /// It has had a region with remote rights.
    exposed: AtomicBool,
    /// It is time to look for dead peers.
    reaping_due: AtomicBool,
    /// The thread sleeps for long, so new work must wake it.
    parked: AtomicBool,
    closing: AtomicBool,
}

/// The device, locked by the program.
pub struct Locked<'device> {
    device: &'device Device,
    nic: MutexGuard<'device, Nic>,
}

impl Deref for Locked<'_> {
    type Target = Nic;

    fn deref(&self) -> &Nic {
        &self.nic
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Nic {
        &mut self.nic
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.nic.new_timer | self.device.parked.load(Relaxed) {
            self.tell_thread();
        }
    }
}

impl Locked<'_> {
    #[cold]
    fn tell_thread(&mut self) {
        // Such a program may wait for an event or watch its memory, and not poll.
        let unattended = self.device.armed.load(Relaxed) || self.device.exposed.load(Relaxed);
        let timed = mem::take(&mut self.nic.new_timer) && unattended;
        if timed || self.device.parked.load(Relaxed) && self.nic.is_waiting() {
            self.device.parked.store(false, Relaxed);
            self.device.node.doorbell.ring();
        }
    }
}

impl Device {
    pub fn open(settings: Settings) -> Result<(Arc<Self>, Driver)> {
        let events = Arc::new(Events::new()?);
        let (node, settings) = (Arc::new(Node::join(&settings)?), Arc::new(settings));
        let nic = Mutex::new(Nic::new(settings.clone(), node.clone(), events.clone())?);
        let [polled, armed, exposed, reaping_due, parked, closing] =
            [false; 6].map(AtomicBool::new);
        let [domains, addresses, memory] =
            [MAX_OBJECTS, MAX_OBJECTS, settings.adapter.device_memory]
                .map(|limit| Quota(Arc::new(limit.into())));
        let device = Arc::new(Self {
            domains,
            addresses,
            memory,
            settings,
            events,
            nic,
            waiting: AtomicUsize::new(0),
            node,
            polled,
            armed,
            exposed,
            reaping_due,
            parked,
            closing,
        });
        let (driven, opened) = (device.clone(), sys::now());
        let builder = thread::Builder::new().name("sim0".into());
        let thread = sys::without_signals(|| builder.spawn(move || driven.drive(opened)))
            .map_err(errno_of)?;
        Ok((device, Driver(thread)))
    }

    pub fn require(&self, feature: Feature) -> Result<()> {
        crate::require(self.settings.adapter.has(feature), libc::EOPNOTSUPP)
    }

    /// Objects of different open devices cannot be used together.
    pub fn require_own(&self, owner: &Self) -> Result<()> {
        crate::require(std::ptr::eq(self, owner), libc::EINVAL)
    }

    #[inline]
    fn nic(&self) -> MutexGuard<'_, Nic> {
        self.nic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_> {
        Locked { device: self, nic: self.nic.try_lock().unwrap_or_else(|_| self.wait_for_nic()) }
    }

    #[cold]
    fn wait_for_nic(&self) -> MutexGuard<'_, Nic> {
        self.waiting.fetch_add(1, Relaxed);
        let nic = self.nic();
        self.waiting.fetch_sub(1, Relaxed);
        nic
    }

    /// Looks for news unless `cq` already has `wanted` completions, then lets `take` have them.
    #[inline]
    pub fn poll<T>(&self, cq: usize, wanted: usize, take: impl FnOnce(&mut Nic) -> T) -> T {
        self.polled.store(true, Relaxed);
        let mut nic = self.lock();
        if self.reaping_due.load(Relaxed) {
            self.reaping_due.store(false, Relaxed);
            nic.reap_peers();
        }
        let long_idle = nic.cqs[cq].entries.len() < wanted && nic.poll();
        let taken = take(&mut nic);
        drop(nic);
        if long_idle {
            thread::yield_now();
        }
        taken
    }

    /// For a process that is ending. Its own thread may hold the lock, if a signal has struck.
    pub fn hand_over(&self) {
        self.waiting.fetch_add(1, Relaxed);
        let mut tries = (0..1000).map(|_| self.nic.try_lock().inspect_err(|_| thread::yield_now()));
        tries.find_map(|nic| nic.ok()).into_iter().for_each(|mut nic| nic.hand_over());
    }

    pub fn expose(&self) {
        if !self.exposed.swap(true, Relaxed) {
            self.node.doorbell.ring();
        }
    }

    pub fn arm(&self, cq: usize, armed: Armed) {
        let mut nic = self.lock();
        self.node.doorbell.announce_sleep();
        // What has arrived by now is old news, and raises no event.
        self.node.doorbell.ask_for_bell();
        let more = nic.catch_up();
        nic.cqs[cq].armed = nic.cqs[cq].armed.max(armed);
        self.armed.store(true, Release);
        // A bell that was rung just now may have found the thread content to leave it to us.
        self.node.doorbell.ask_for_bell();
        if more | nic.catch_up() || nic.next_timer().is_some() {
            self.node.doorbell.ring();
        }
    }

    /// Raises the events of a port whose cable has changed since `told`. Returns the time of the
    /// next.
    fn watch_cable(&self, changes: &[(u64, bool)], told: u64, now: u64) -> Option<u64> {
        for &(_, down) in changes.iter().filter(|change| (told + 1..=now).contains(&change.0)) {
            if down || self.settings.port_state == IBV_PORT_ACTIVE {
                self.events.raise(
                    Event::PORT,
                    if down { IBV_EVENT_PORT_ERR } else { IBV_EVENT_PORT_ACTIVE } as u32,
                );
            }
        }
        changes.iter().map(|change| change.0).find(|&at| at > now)
    }

    fn drive(&self, mut told: u64) {
        let changes = cable::changes(&self.settings.faults);
        let doorbell = &self.node.doorbell;
        let (mut last_reaping, mut quiet) = (sys::now(), false);
        loop {
            let rings = doorbell.rings();
            if self.closing.load(Acquire) {
                return;
            }
            let now = sys::now();
            if now - last_reaping >= TICK.as_nanos() as u64 {
                last_reaping = now;
                self.reaping_due.store(true, Relaxed);
            }
            self.parked.store(false, Relaxed);
            let polling = self.polled.swap(false, Relaxed) && !self.armed.load(Acquire);
            let limit = match (polling, doorbell.take_nudge() || self.exposed.load(Relaxed)) {
                (false, _) => self.work(quiet),
                (true, true) => self.attend(),
                (true, false) => TICK,
            };
            let change = self.watch_cable(&changes, mem::replace(&mut told, now), now);
            doorbell
                .sleep(rings, change.map_or(limit, |at| limit.min(Duration::from_nanos(at - now))));
            quiet = !polling && doorbell.rings() == rings;
        }
    }

    /// Works beside a program that polls.
    fn attend(&self) -> Duration {
        let mut nic = self.nic();
        self.node.doorbell.ask_for_urgent_bell();
        if nic.catch_up() { Duration::ZERO } else { until_due(&nic) }
    }

    /// Stays awake while one-sided requests keep coming. Being woken for each takes a hundred times
    /// as long.
    fn linger(&self) {
        let (started, mut until) = (sys::now(), 0);
        loop {
            let mut nic = self.nic();
            if until > 0 {
                nic.watch_links();
            }
            nic.catch_up();
            let now = sys::now();
            if nic.expects_more() {
                until = now + LINGER_NANOS;
            }
            let is_wanted = self.polled.load(Relaxed) || self.waiting.load(Relaxed) > 0;
            if is_wanted || now >= until.min(started + TICK.as_nanos() as u64) {
                return;
            }
        }
    }

    /// Stands in for the program. Returns how long to sleep if no peer rings.
    fn work(&self, quiet: bool) -> Duration {
        self.linger();
        let mut nic = self.nic();
        if self.reaping_due.swap(false, Relaxed) {
            nic.reap_peers();
        }
        self.node.doorbell.ask_for_bell();
        let more = nic.catch_up();
        self.armed.store(nic.has_sleepers(), Release);
        nic.new_timer = false;
        if more {
            return Duration::ZERO;
        }
        // Parking costs the next send a system call, so it waits for a tick in which nothing came.
        let park = quiet && !nic.is_waiting();
        self.parked.store(park, Relaxed);
        if park { PARKED_TICK } else { until_due(&nic) }
    }
}

fn until_due(nic: &Nic) -> Duration {
    let left = |due: u64| Duration::from_nanos(due.saturating_sub(sys::now()));
    nic.next_timer().map_or(TICK, |due| left(due).min(TICK))
}

pub struct Driver(JoinHandle<()>);

impl Driver {
    pub fn stop(self, device: &Device) {
        device.closing.store(true, Release);
        device.node.doorbell.ring();
        let _ = self.0.join();
        device.nic().shut_down();
    }
}
