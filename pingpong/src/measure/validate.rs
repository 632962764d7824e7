//! Every rule and limit of a `TestSpec`. A client checks them before it calls, and both sides
//! check them again once the path's protocol is known.

use super::TestSpec;
use super::trial::Trial;
use crate::diagnosis::{Error, Result, over_limit};
use crate::run::{Rate, Role, RunLength};
use crate::settings::{MAX_QPS, Memory, Op, Protocol, Settings, TransportCaps};
use crate::verbs::MAX_REGION_BYTES;

const MAX_SIZE: u64 = 1 << 30;
const MAX_WINDOW: u64 = 4096;
const MAX_THREADS: u32 = 64;
const MAX_SIZES: u64 = 1024;
/// At a lower rate, the pauses between messages would pass for outages and stalls.
const MIN_MESSAGES_PER_S: f64 = 4.0;

impl TestSpec {
    pub fn validate(&self, protocol: Protocol) -> Result<()> {
        let caps = self.settings.transport.caps_on(protocol);
        self.settings_of(Role::Leader).validate()?;
        self.settings_of(Role::Follower).validate()?;
        self.validate_threads(caps)?;
        self.validate_limits()?;
        self.validate_connection(caps)?;
        self.validate_operation(caps)?;
        self.validate_mode(caps)?;
        self.validate_length()?;
        let largest = Trial::new(self, protocol, self.largest(), Role::Leader);
        over_limit("the bytes of buffer for this test", largest.buffer_bytes(), MAX_REGION_BYTES)
    }

    fn validate_limits(&self) -> Result<()> {
        over_limit("the size", self.largest().into(), MAX_SIZE)?;
        over_limit("the window", self.window.into(), MAX_WINDOW)?;
        over_limit("the number of sizes", self.sizes.len() as u64, MAX_SIZES)?;
        let qps = self.lanes.saturating_mul(self.settings.qps);
        let max_qps = MAX_QPS / self.directions();
        if !(1..=max_qps).contains(&qps) {
            return Err(Error::range("-q", qps.into(), 1, max_qps.into()));
        }
        let sizes_rise = !self.sizes.is_empty() && self.sizes.is_sorted_by(|one, next| one < next);
        Error::first_of([
            (!sizes_rise, "the sizes must go from the smallest to the largest"),
            (self.window == 0, "--window must be at least 1"),
        ])
    }

    fn validate_threads(&self, caps: TransportCaps) -> Result<()> {
        match self.threads {
            1 => Ok(()),
            2..=MAX_THREADS => Error::first_of([
                (caps.many_qps, "srq's QPs share one queue, so it excludes --threads"),
                (self.measures_latency(), "--threads needs a --window above 1"),
                (self.segment.is_some(), "--threads excludes --reliable"),
                (
                    self.lanes < self.threads,
                    "each thread needs a QP, so -q must be at least --threads",
                ),
            ]),
            threads => Err(Error::range("--threads", threads.into(), 1, MAX_THREADS.into())),
        }
    }

    fn validate_connection(&self, caps: TransportCaps) -> Result<()> {
        let path_options = |settings: &Settings| {
            (settings.service_level, settings.flow_label, settings.hop_limit, settings.pkey_index)
        };
        let uses_cm = self.uses_cm(caps);
        Error::first_of([
            (uses_cm && !caps.connects_by_cm, "--cm, which iWARP always takes, is for rc and srq"),
            (
                uses_cm && path_options(&self.settings) != path_options(&Settings::default()),
                "rdma_cm chooses the path, so it excludes -l, --flow-label, --hop-limit and --pkey-index",
            ),
            (
                !caps.own_packets && self.settings.tuning.changes_retransmits(),
                "on iWARP it is TCP that retransmits, so there is no --qp-timeout or --retry",
            ),
        ])
    }

    fn validate_operation(&self, caps: TransportCaps) -> Result<()> {
        let op = self.op;
        let has_implicit_region = self.any_memory(|memory| memory == Memory::ImplicitOnDemand);
        Error::first_of([
            (self.sizes[0] == 0 && caps.rdma_write, "only ud has messages of size 0"),
            (op == Op::Write && !caps.rdma_write, "ud has no RDMA write"),
            (op.fetches() && !caps.rdma_read, "uc and ud have no RDMA read and no atomics"),
            (
                op.is_atomic() && self.sizes != [Op::ATOMIC_BYTES],
                "an atomic operation is 8 bytes long; leave out -s",
            ),
            (
                op.fetches() && self.settings.tuning.inline > Some(0),
                "a read or an atomic has no data to send, so it excludes --inline",
            ),
            (
                op == Op::Write && !caps.connected && self.settings.tuning.inline > Some(0),
                "srd has --inline for sends only",
            ),
            (
                op != Op::Send && has_implicit_region,
                "-O would open all memory to remote access; use -o with --op",
            ),
        ])
    }

    fn validate_mode(&self, caps: TransportCaps) -> Result<()> {
        let Settings { events, features, qps, .. } = self.settings;
        let is_reliable = self.segment.is_some();
        let is_bad_segment = |bytes: u32| !(256..=4096).contains(&bytes) || bytes % 8 != 0;
        let is_watchable = self.op == Op::Write
            && self.window == 1
            && caps.reliable
            && caps.in_order
            && !caps.many_qps;
        // A write that is watched for makes no completion, and must land in host memory.
        let hinders_watching =
            events || features.timestamps || self.any_memory(|memory| !memory.is_on_host());
        Error::first_of([
            (
                is_reliable && caps.reliable,
                "--reliable is for uc and ud; the others are reliable already",
            ),
            (is_reliable && self.op != Op::Send, "--reliable works with --op send only"),
            (
                is_reliable && self.any_memory(|memory| memory == Memory::Gpu),
                "with --reliable the CPU reads each packet, so it excludes --gpu on either side",
            ),
            (self.segment.is_some_and(is_bad_segment), "a segment is 256 to 4096 bytes long"),
            (self.bidirectional && self.window == 1, "--bidirectional needs a --window above 1"),
            (
                !caps.immediate_data && self.watches(caps) && (hinders_watching || caps.many_qps),
                "iWARP has no immediate data, so write latency needs rc without -e, -t, -j or --gpu",
            ),
            (
                !caps.immediate_data && qps > 1 && self.window > 1 && !self.op.fetches(),
                "iWARP has no immediate data, so srq with --window needs -q 1",
            ),
            (
                self.watch && !is_watchable,
                "--watch is for --op write on rc or xrc, without --window",
            ),
            (
                self.watch && hinders_watching,
                "writes that are watched for in memory exclude -t and -j, and -e or --gpu on either side",
            ),
            (features.timestamps && self.lanes > 1, "-t excludes -q"),
            (self.lanes > 1 && qps > 1, "QPs that share a receive queue cannot run in lanes"),
            (
                features.timestamps && (self.window > 1 || self.op.fetches()),
                "-t times receives, so it excludes --window, reads and atomics",
            ),
        ])
    }

    fn validate_length(&self) -> Result<()> {
        let is_too_slow = |rate: Rate| {
            let each_lane = rate.messages_per_s(self.largest()) / f64::from(self.lanes);
            !(MIN_MESSAGES_PER_S..f64::MAX).contains(&each_lane)
        };
        let is_too_short = matches!(self.length, RunLength::Count(n) if n < self.lanes.into());
        Error::first_of([
            (is_too_short, "-n must be at least -q"),
            (self.rate.is_some() && self.measures_latency(), "--rate needs --window"),
            (
                self.rate.is_some_and(is_too_slow),
                "--rate must allow 4 messages a second on each QP",
            ),
        ])
    }

    fn any_memory(&self, test: impl Fn(Memory) -> bool) -> bool {
        test(self.settings.memory) || test(self.follower_memory)
    }
}
