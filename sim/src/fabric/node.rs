//! An open device's presence on a fabric: how others find it, wake it and notice its death.

use super::folder::{self, OpenMode};
use crate::address::PortId;
use crate::fork::Uninherited;
use crate::settings::Settings;
use crate::sys::{self, Mapping};
use crate::{Result, require};
use pingpong_adapters::{Fault, MAX_FAULTS};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};
use std::time::Duration;

/// The upper half of each of the node's QP numbers.
pub type NodeId = u16;

const NODES: usize = 1 << 12;

/// How urgently a packet needs the thread of its receiver. The values are masks for `wants_bell`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A program that polls will find the packet by itself.
    Ordinary = 1,
    /// The thread must handle the packet, since even a program that has just polled may never poll
    /// again.
    Urgent = 3,
}

#[repr(C)]
pub struct Doorbell {
    /// A random number, which is zero unless the node is open. Its lowest bit is set for RoCE.
    incarnation: AtomicU64,
    /// The owner's process id, which has a meaning only within `namespace`.
    process: AtomicU32,
    namespace: AtomicU64,
    host: AtomicU8,
    device: AtomicU8,
    bell: AtomicU32,
    /// Which packets the sender must ring for: any packet if bit 0 is set, and urgent packets if
    /// bit 1 is.
    wants_bell: AtomicU32,
    /// Whether the owner has ever asked for a completion event.
    sleeps: AtomicU32,
    has_new_links: AtomicU32,
    /// Whether the thread must work although the program has polled recently.
    nudged: AtomicU32,
    /// A bit for each node that has made a link to this one.
    new_links: [AtomicU32; NODES / 32],
    /// The faults of the node's cable, which never change. Each is its kind plus 1, its value and
    /// its start time.
    faults: [[AtomicU64; 3]; MAX_FAULTS],
    /// How many dma-bufs the node has registered.
    pub dmabufs: AtomicU32,
}

#[allow(unsafe_code)]
// SAFETY: `Doorbell` holds only atomics.
unsafe impl sys::Shareable for Doorbell {}

impl Doorbell {
    fn publish(&self, faults: &[Fault]) {
        for (cells, fault) in self.faults.iter().zip(faults) {
            for (cell, word) in
                cells.iter().zip([fault.flaw as u64 + 1, fault.value.to_bits(), fault.from])
            {
                cell.store(word.to_le(), Relaxed);
            }
        }
    }

    fn faults(&self, port: PortId) -> Vec<Fault> {
        let read = |cells: &[AtomicU64; 3]| {
            let [flaw, value, from] = cells.each_ref().map(|cell| u64::from_le(cell.load(Relaxed)));
            Fault::new(port.device, (flaw as u8).checked_sub(1)?, f64::from_bits(value), from)
        };
        self.faults.iter().map_while(read).collect()
    }

    pub fn ring(&self) {
        self.bell.fetch_add(1, Release);
        sys::futex_wake(&self.bell);
    }

    /// Rings if the owner has asked for that. Call this after publishing anything for the owner.
    #[inline]
    pub fn ring_if_wanted(&self, urgency: Urgency) {
        // A program that only polls loses nothing by a missed ring, and its thread looks again
        // before it parks.
        if urgency == Urgency::Urgent || self.sleeps.load(Relaxed) != 0 {
            fence(SeqCst);
        }
        self.ring_if_seen_to_be_wanted(urgency);
    }

    /// Rings without a memory fence. This may miss a request that the owner is making right now, so
    /// `ring_if_wanted` must follow.
    #[inline]
    pub fn ring_if_seen_to_be_wanted(&self, urgency: Urgency) {
        let wanted = self.wants_bell.load(Relaxed) & (urgency as u32).to_le() != 0;
        if wanted && self.wants_bell.swap(0, Relaxed) != 0 {
            self.ring();
        }
    }

    pub fn announce_sleep(&self) {
        if self.sleeps.load(Relaxed) == 0 {
            self.sleeps.store(1, SeqCst);
        }
    }

    /// Asks peers to ring for any packet that the owner does not find after this call.
    pub fn ask_for_bell(&self) {
        self.wants_bell.store(u32::to_le(1), Relaxed);
        fence(SeqCst);
    }

    /// Works like `ask_for_bell`, for urgent packets only.
    pub fn ask_for_urgent_bell(&self) {
        self.wants_bell.fetch_or(u32::to_le(2), Relaxed);
        fence(SeqCst);
    }

    pub fn nudge(&self) {
        if self.nudged.swap(1, Relaxed) == 0 {
            self.ring();
        }
    }

    pub fn take_nudge(&self) -> bool {
        self.nudged.swap(0, Relaxed) != 0
    }

    pub fn rings(&self) -> u32 {
        self.bell.load(Acquire)
    }

    pub fn sleep(&self, rings: u32, limit: Duration) {
        sys::futex_wait(&self.bell, rings, limit);
    }

    pub fn announce_link(&self, peer: NodeId) {
        self.new_links[usize::from(peer) / 32].fetch_or(u32::to_le(1 << (peer % 32)), Release);
        self.announce_change();
        self.ring_if_wanted(Urgency::Urgent);
    }

    /// Has the owner look at its links before it sends again.
    pub fn announce_change(&self) {
        self.has_new_links.store(1, Release);
    }

    #[inline]
    pub fn has_new_peers(&self) -> bool {
        self.has_new_links.load(Relaxed) != 0
    }

    pub fn take_new_peers(&self) -> Vec<NodeId> {
        self.has_new_links.swap(0, SeqCst);
        let mut new_peers = Vec::new();
        for (word, base) in self.new_links.iter().zip((0..).step_by(32)) {
            let bits = u32::from_le(word.swap(0, Acquire));
            if bits == 0 {
                continue;
            }
            new_peers.extend((0..32).filter(|bit| bits >> bit & 1 != 0).map(|bit| base + bit));
        }
        new_peers
    }
}

pub struct Node {
    pub id: NodeId,
    pub port: PortId,
    pub faults: Vec<Fault>,
    pub doorbell: Mapping<Doorbell>,
    pub incarnation: u64,
    /// The node's file. The owner holds a lock on it for as long as the owner lives.
    file: Uninherited<File>,
    /// The path of the fabric, to which names are appended.
    stem: PathBuf,
}

/// Returns the identity of our PID namespace, or 0 if it is not known.
fn process_namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/pid").map_or(0, |metadata| metadata.ino())
}

impl Node {
    pub fn join(settings: &Settings) -> Result<Self> {
        let folder = folder::private_folder()?;
        folder::reclaim(&folder);
        let stem = folder.join(&settings.fabric);
        let mut rng = fastrand::Rng::with_seed(sys::now() ^ u64::from(std::process::id()) << 32);
        // The id is random, so that a new process is unlikely to get the QP numbers of one that
        // just died.
        let first = rng.usize(..NODES);
        for id in (0..NODES).map(|step| ((first + step) % NODES) as NodeId).filter(|&id| id != 0) {
            match folder::open(&stem.with_extension(id.to_string()), OpenMode::New)
                .map(Uninherited::new)
            {
                Ok(file) if folder::claim(&file) => {
                    let doorbell = Mapping::<Doorbell>::new(&file)?;
                    let incarnation =
                        rng.u64(1..u64::MAX / 2) << 1 | u64::from(settings.link.is_roce());
                    doorbell.process.store(std::process::id().to_le(), Relaxed);
                    doorbell.namespace.store(process_namespace().to_le(), Relaxed);
                    doorbell.publish(&settings.faults);
                    let port = settings.port;
                    let faults = settings.faults.clone();
                    doorbell.host.store(settings.port.host, Relaxed);
                    doorbell.device.store(settings.port.device, Relaxed);
                    doorbell.incarnation.store(incarnation.to_le(), Release);
                    return Ok(Self { id, port, faults, doorbell, incarnation, file, stem });
                }
                Ok(_) | Err(libc::EEXIST) => {}
                Err(errno) => return Err(errno),
            }
        }
        Err(libc::ENOSPC)
    }

    /// Opens another live node of this fabric and link type, or a second view of this node.
    pub fn find(&self, id: NodeId) -> Result<Self> {
        let file = folder::open(&self.stem.with_extension(id.to_string()), OpenMode::Existing)
            .map(Uninherited::new)?;
        let doorbell = Mapping::<Doorbell>::new(&file)?;
        let incarnation = u64::from_le(doorbell.incarnation.load(Acquire));
        require(incarnation != 0 && (incarnation ^ self.incarnation) & 1 == 0, libc::ENOENT)?;
        let port = PortId::new(doorbell.host.load(Relaxed), doorbell.device.load(Relaxed))
            .ok_or(libc::ENOENT)?;
        let faults = doorbell.faults(port);
        let stem = self.stem.clone();
        let node = Self { id, port, faults, doorbell, incarnation, file, stem };
        require(node.is_alive(), libc::ENOENT)?;
        Ok(node)
    }

    /// Whether the node's owner still has it open. The node must have come from `find`.
    pub fn is_alive(&self) -> bool {
        self.doorbell.incarnation.load(Acquire) == self.incarnation.to_le()
            && sys::is_locked(&self.file)
    }

    /// Whether this node is another open device of the process that owns `own`.
    pub fn is_sibling_of(&self, own: &Self) -> bool {
        let process = |node: &Self| {
            (node.doorbell.process.load(Relaxed), node.doorbell.namespace.load(Relaxed))
        };
        self.id != own.id && process(self) == process(own)
    }

    pub fn path(&self) -> PathBuf {
        self.stem.with_extension(self.id.to_string())
    }

    /// Returns the path of a link's file, which is the same from either end.
    pub fn link_path(&self, peer: &Self) -> PathBuf {
        let tag = self.incarnation.wrapping_add(peer.incarnation);
        self.stem.with_extension(format!(
            "{}.{}.{tag:x}",
            self.id.min(peer.id),
            self.id.max(peer.id)
        ))
    }

    /// Removes the node from the fabric. The node must have come from `join`.
    pub fn leave(&self) {
        self.doorbell.incarnation.store(0, Release);
        let _ = std::fs::remove_file(self.path());
    }
}
