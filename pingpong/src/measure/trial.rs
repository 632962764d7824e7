//! What follows from a `TestSpec` for one of its sizes and one side: the workload, the queues and
//! the buffers. Nothing here touches a device.

use super::{Setup, TestSpec};
use crate::run::reliable::ReliableLayout;
use crate::run::stream::StreamLayout;
use crate::run::{Meter, Pace, Role, RunLength};
use crate::settings::{Memory, Op, Protocol, Settings, TransportCaps};
use crate::stall_limit::StallLimit;
use crate::verbs::Shape;
use crate::{endpoint, os};
use std::ops::Range;

/// The workload that each lane runs.
#[derive(Clone, Copy)]
pub enum Mode {
    Pingpong,
    Watch,
    Stream(StreamLayout),
    Reliable(ReliableLayout),
}

pub struct Trial<'spec> {
    pub spec: &'spec TestSpec,
    pub caps: TransportCaps,
    pub role: Role,
    pub size: u32,
    /// This side's settings for one lane.
    pub settings: Settings,
    pub mode: Mode,
    /// The lanes of each direction that it has: all of the spec's, or those of one thread.
    lanes: Range<u32>,
}

impl<'spec> Trial<'spec> {
    pub fn new(spec: &'spec TestSpec, protocol: Protocol, size: u32, role: Role) -> Self {
        let caps = spec.settings.transport.caps_on(protocol);
        let mut settings =
            Settings { size: spec.segment.unwrap_or(size), ..spec.settings_of(role) };
        if spec.lanes > 1 {
            settings.rx_depth = (settings.rx_depth / spec.lanes).max(2);
        }
        let mode = if let Some(segment) = spec.segment {
            Mode::Reliable(ReliableLayout::new(size, segment, spec.window))
        } else if spec.watches(caps) {
            Mode::Watch
        } else if spec.measures_latency() && caps.reliable && !spec.op.fetches() {
            Mode::Pingpong
        } else {
            let layout = StreamLayout::new(settings, spec.op, spec.window).shared_by(spec.lanes);
            Mode::Stream(if caps.immediate_data { layout } else { layout.without_immediates() })
        };
        Self { spec, caps, role, size, settings, mode, lanes: 0..spec.lanes }
    }

    /// Divides the lanes among the threads. Each part has queues and buffers of its own.
    pub fn parts(&self) -> Vec<Self> {
        let first_lane = |thread: u32| self.spec.lanes * thread / self.spec.threads;
        let part = |thread| Self { lanes: first_lane(thread)..first_lane(thread + 1), ..*self };
        (0..self.spec.threads).map(part).collect()
    }

    pub fn lanes_each_way(&self) -> usize {
        self.lanes.len()
    }

    /// Returns the number that one of these lanes has among those of all threads.
    pub fn number_of(&self, lane: usize) -> usize {
        let direction = lane / self.lanes_each_way();
        let first = direction * self.spec.lanes as usize + self.lanes.start as usize;
        first + lane % self.lanes_each_way()
    }

    /// What a row says was run.
    pub fn setup(&self) -> Setup {
        let mut setup = Setup::new(self.spec, &self.settings, self.caps, self.size);
        setup.relaxed_ordering = self.has_relaxed_ordering();
        match self.role {
            Role::Leader => {
                Setup { warmup: Some(self.spec.warmup()), rate: self.spec.rate, ..setup }
            }
            Role::Follower => setup,
        }
    }

    /// A watched write's last byte must arrive last. Memory that the provider allocates is
    /// registered by calls that cannot drop the flag for a kernel that lacks it.
    pub fn has_relaxed_ordering(&self) -> bool {
        !self.spec.strict_ordering
            && !matches!(self.mode, Mode::Watch)
            && !matches!(self.settings.memory, Memory::OnDevice | Memory::Unprotected)
    }

    /// The number of lanes in both directions.
    pub fn all_lanes(&self) -> usize {
        self.lanes_each_way() * self.spec.directions() as usize
    }

    /// The lanes in which `role` sends. The leader's come first.
    pub fn lanes_of(&self, role: Role) -> Range<usize> {
        let each_way = self.lanes_each_way();
        match role {
            Role::Leader => 0..each_way,
            Role::Follower => each_way..self.all_lanes(),
        }
    }

    /// A leader waits longer while more bytes are outstanding. A follower keeps its own limit,
    /// which is not its client's to raise.
    pub fn stall_limit(&self, usual: StallLimit) -> StallLimit {
        let each_lane = match self.mode {
            Mode::Reliable(layout) => layout.bytes_in_flight(),
            _ => u64::from(self.size) * u64::from(self.spec.window.max(self.settings.qps)),
        };
        match self.role {
            Role::Leader => {
                usual.for_bytes(each_lane * u64::from(self.spec.lanes * self.spec.directions()))
            }
            Role::Follower => usual,
        }
    }

    /// Returns a meter if this side sends.
    pub fn meter(&self) -> Option<Box<Meter>> {
        let spec = self.spec;
        if self.lanes_of(self.role).is_empty() {
            return None;
        }
        let all = u64::from(spec.lanes);
        let share = |count: u64| {
            let before = |lane: u32| count / all * u64::from(lane) + (count % all).min(lane.into());
            before(self.lanes.end) - before(self.lanes.start)
        };
        let length = match spec.length {
            RunLength::Count(count) => RunLength::Count(share(count)),
            time @ RunLength::Time(_) => time,
        };
        // Each lane has the same warm-up, whichever thread it is in.
        let warmup = spec.warmup().div_ceil(all).saturating_mul(self.lanes.len() as u64);
        let mut meter = Meter::new(warmup, length, self.settings.qps as usize);
        meter.held = spec.window > 1 && spec.lanes > 1;
        meter.pace = spec.rate.map(|rate| {
            Pace::new(rate.messages_per_s(self.size), spec.window)
                .share_of(self.lanes.start.into()..self.lanes.end.into(), all)
        });
        Some(meter)
    }

    /// Whether this side sees no completions, because it only serves one-sided operations.
    pub fn is_idle(&self) -> bool {
        let only_follows = self.lanes_of(self.role).is_empty();
        only_follows && matches!(self.mode, Mode::Stream(layout) if layout.is_one_sided())
    }

    /// The queues of all lanes, on that `port`.
    pub fn shape(&self, port: u8) -> Shape {
        let mut shape = endpoint::queue_shape(self.spec.op, port, &self.settings);
        let depths = match self.mode {
            Mode::Pingpong | Mode::Watch => None,
            Mode::Stream(layout) => Some(layout.depths()),
            Mode::Reliable(layout) => {
                shape.inline_wish = 0;
                Some(layout.depths())
            }
        };
        if let Some((sends, receives)) = depths {
            shape.send_depth += sends;
            shape.receive_depth = receives;
            shape.cq_entries = receives.saturating_add(shape.send_depth);
            shape.immediates = true;
        }
        let lanes = self.all_lanes();
        Shape {
            immediates: shape.immediates && self.caps.immediate_data,
            qps: shape.qps * lanes,
            shared_queues: shape.shared_queues * lanes,
            cq_entries: shape.cq_entries.saturating_mul(lanes as u32),
            ..shape
        }
    }

    /// How many slots one-sided operations aim at, over the lanes of one direction.
    pub fn target_slots(&self) -> u32 {
        let each_lane = match self.mode {
            Mode::Stream(layout) => layout.targets(),
            _ if self.settings.check => self.settings.qps,
            _ => 1,
        };
        each_lane * self.lanes.len() as u32
    }

    /// Whether the peer makes one-sided operations on this side's memory.
    pub fn is_target(&self) -> bool {
        let peer_sends = match self.mode {
            Mode::Stream(layout) => !self.lanes_of(self.role.other()).is_empty() || layout.echoes(),
            _ => true,
        };
        peer_sends && self.spec.op != Op::Send
    }

    /// The most bytes of buffer that either side needs.
    pub fn buffer_bytes(&self) -> u64 {
        let Settings { check, qps, size: first_slot, .. } = self.settings;
        let size = u64::from(self.size);
        let each_lane = match self.mode {
            Mode::Pingpong if check && (qps > 1 || self.all_lanes() > 1) => {
                size * 2 * u64::from(qps)
            }
            Mode::Pingpong if self.spec.op == Op::Write => size,
            Mode::Pingpong => 0,
            Mode::Watch => size * 2,
            Mode::Stream(layout) => size * layout.buffers(),
            Mode::Reliable(layout) => layout.bytes(),
        };
        u64::from(first_slot) * u64::from(self.spec.threads) + each_lane * self.all_lanes() as u64
    }

    /// The most memory that this side needs, with its queues and with each region in whole pages.
    pub fn memory_bytes(&self) -> u64 {
        /// No device's work request or completion is larger, without inline data.
        const ENTRY_BYTES: u64 = 256;
        const REGIONS_OF_A_LANE: u64 = 3;
        let shape = self.shape(0);
        let receive_queues = if self.caps.srq { shape.shared_queues } else { shape.qps };
        let entries = receive_queues as u64 * u64::from(shape.receive_depth)
            + shape.qps as u64 * u64::from(shape.send_depth)
            + u64::from(shape.cq_entries);
        let page = match self.settings.memory {
            Memory::HugePages => os::huge_page_size().unwrap_or_else(os::page_size),
            _ => os::page_size(),
        };
        let padding = self.all_lanes() as u64 * REGIONS_OF_A_LANE * page as u64;
        self.buffer_bytes() + entries * ENTRY_BYTES + padding
    }
}
