//! An open device, and the thread that works it while the program does not.
//!
//! A program that polls does the device's work itself, with no system call. Hardware also works for
//! a program that sleeps or is busy elsewhere, so a thread takes over once a tick passes without a
//! poll, and at once if the program has asked for an event. A program that has given its peers
//! access to its memory may only be watching that memory, so their writes and reads always wake the
//! thread.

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
/// Even a parked thread wakes this often, in case a peer was killed before it rang the doorbell.
const PARKED_TICK: Duration = Duration::from_secs(1);
const LINGER_NANOS: u64 = 20_000;

/// The amount that remains of one of a device's limited resources.
pub struct Quota(Arc<AtomicUsize>);

/// An amount taken from a `Quota`. Dropping it gives the amount back.
pub struct Share(Arc<AtomicUsize>, usize);

impl Quota {
    fn new(limit: usize) -> Self {
        Self(Arc::new(limit.into()))
    }

    pub fn take(&self, amount: usize) -> Result<Share> {
        self.0
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(amount))
            .or(Err(libc::ENOMEM))?;
        Ok(Share(self.0.clone(), amount))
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
    /// How many of the program's threads are waiting to lock `nic`.
    waiting: AtomicUsize,
    node: Arc<Node>,
    polled: AtomicBool,
    armed: AtomicBool,
    /// Whether the device has ever had a region with remote access rights, or a window.
    exposed: AtomicBool,
    /// Whether it is time to look for dead peers.
    reaping_due: AtomicBool,
    /// Whether the thread is in a long sleep, so that new work must wake it.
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
            self.wake_thread_if_needed();
        }
    }
}

impl Locked<'_> {
    #[cold]
    fn wake_thread_if_needed(&mut self) {
        // A program that waits for an event or watches its memory may not poll, so the thread must
        // run its timers.
        let may_not_poll = self.device.armed.load(Relaxed) || self.device.exposed.load(Relaxed);
        let timed = mem::take(&mut self.nic.new_timer) && may_not_poll;
        if timed || self.device.parked.load(Relaxed) && self.nic.is_waiting() {
            self.device.parked.store(false, Relaxed);
            self.device.node.doorbell.ring();
        }
    }
}

impl Device {
    pub fn open(settings: Settings) -> Result<(Arc<Self>, Driver)> {
        let events = Arc::new(Events::new()?);
        let node = Arc::new(Node::join(&settings)?);
        let settings = Arc::new(settings);
        let nic = Mutex::new(Nic::new(settings.clone(), node.clone(), events.clone())?);
        let device = Arc::new(Self {
            domains: Quota::new(MAX_OBJECTS),
            addresses: Quota::new(MAX_OBJECTS),
            memory: Quota::new(settings.adapter.device_memory),
            settings,
            events,
            nic,
            waiting: AtomicUsize::new(0),
            node,
            polled: AtomicBool::new(false),
            armed: AtomicBool::new(false),
            exposed: AtomicBool::new(false),
            reaping_due: AtomicBool::new(false),
            parked: AtomicBool::new(false),
            closing: AtomicBool::new(false),
        });
        let driven = device.clone();
        let opened = sys::now();
        let builder = thread::Builder::new().name("sim0".into());
        let thread = sys::without_signals(|| builder.spawn(move || driven.drive(opened)))
            .map_err(errno_of)?;
        Ok((device, Driver(thread)))
    }

    pub fn require(&self, feature: Feature) -> Result<()> {
        crate::require(self.settings.adapter.has(feature), libc::EOPNOTSUPP)
    }

    /// Fails unless `owner` is this device, since objects of different open devices cannot be used
    /// together.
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

    /// Makes progress unless `cq` already has `wanted` completions, and then lets `take` collect
    /// them.
    #[inline]
    pub fn poll<T>(&self, cq: usize, wanted: usize, take: impl FnOnce(&mut Nic) -> T) -> T {
        self.polled.store(true, Relaxed);
        let mut nic = self.lock();
        if self.reaping_due.load(Relaxed) {
            self.reaping_due.store(false, Relaxed);
            nic.reap_peers();
        }
        let long_idle = nic.cqs[cq].entries.len() < wanted && nic.poll(cq);
        let taken = take(&mut nic);
        drop(nic);
        if long_idle {
            thread::yield_now();
        }
        taken
    }

    /// Lets peers collect our packets before the process exits. The lock is only tried, because the
    /// exiting thread may hold it if a signal interrupted a verb.
    pub fn flush_to_peers(&self) {
        self.waiting.fetch_add(1, Relaxed);
        for _ in 0..1000 {
            if let Ok(mut nic) = self.nic.try_lock() {
                nic.flush_to_peers();
                return;
            }
            thread::yield_now();
        }
    }

    pub fn count_dmabufs(&self, change: i32) {
        self.node.doorbell.dmabufs.fetch_add(change as u32, Relaxed);
    }

    pub fn expose(&self) {
        if !self.exposed.swap(true, Relaxed) {
            self.node.doorbell.ring();
        }
    }

    pub fn arm(&self, cq: usize, armed: Armed) {
        let mut nic = self.lock();
        self.node.doorbell.announce_sleep();
        // Packets that arrived before the CQ was armed must raise no event.
        self.node.doorbell.ask_for_bell();
        let more = nic.catch_up();
        nic.cqs[cq].armed = nic.cqs[cq].armed.max(armed);
        self.armed.store(true, Release);
        // A ring just now may have woken the thread while it still left the work to us, so ask
        // again.
        self.node.doorbell.ask_for_bell();
        if more | nic.catch_up() || nic.next_timer().is_some() {
            self.node.doorbell.ring();
        }
    }

    /// Raises a port event for each change of the cable after `reported_until` and up to `now`.
    /// Returns the time of the next change.
    fn watch_cable(&self, changes: &[(u64, bool)], reported_until: u64, now: u64) -> Option<u64> {
        for &(_, down) in
            changes.iter().filter(|change| (reported_until + 1..=now).contains(&change.0))
        {
            if down || self.settings.port_state == IBV_PORT_ACTIVE {
                let event = if down { IBV_EVENT_PORT_ERR } else { IBV_EVENT_PORT_ACTIVE };
                self.events.raise(Event::PORT, event as u32);
            }
        }
        changes.iter().map(|change| change.0).find(|&at| at > now)
    }

    fn drive(&self, mut reported_until: u64) {
        let changes = cable::changes(&self.settings.faults);
        let doorbell = &self.node.doorbell;
        let mut last_reaping = sys::now();
        let mut quiet = false;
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
                (true, true) => self.work_beside_poller(),
                (true, false) => TICK,
            };
            let next_change = self.watch_cable(&changes, reported_until, now);
            reported_until = now;
            let limit = next_change.map_or(limit, |at| limit.min(Duration::from_nanos(at - now)));
            doorbell.sleep(rings, limit);
            quiet = !polling && doorbell.rings() == rings;
        }
    }

    /// Works beside a program that polls. Returns how long to sleep if no peer rings.
    fn work_beside_poller(&self) -> Duration {
        let mut nic = self.nic();
        self.node.doorbell.ask_for_urgent_bell();
        if nic.catch_up() { Duration::ZERO } else { until_due(&nic) }
    }

    /// Stays awake while one-sided requests keep coming. Being woken for each would take a hundred
    /// times as long.
    fn linger(&self) {
        let started = sys::now();
        let mut until = 0;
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

    /// Works in place of a program that does not poll. Returns how long to sleep if no peer rings.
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
        // Parking costs the next send a system call, so the thread parks only after an idle tick.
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
