//! What a mesh's head asks of its links. The mesh's channel carries these names.

use super::TestSpec;
use crate::causes::flows::{FlowRange, HopWatch};
use crate::diagnosis::{LimitSetting, Result};
use crate::settings::{Op, Protocol, Settings, Transport};
use crate::stall_limit::StallLimit;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How many writes are outstanding while a link is timed.
pub const WINDOW: u32 = 64;
/// This many packets of 4 KiB fill 100 Gbit/s over a round trip of 80 microseconds.
const RELIABLE_PACKETS: u32 = 256;
pub const DATAGRAMS_IN_A_TIMEOUT: u32 = 1000;
/// How long the ends of an idle link ask a router.
pub const WATCH_TIME: Duration = Duration::from_secs(9);
/// A link's test has about this many steps, each of which may come close to its timeout.
const STEPS: u32 = 12;

/// What the head asks of every link.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LinkTestSpec {
    /// Their `size` is that of a write. With `check`, all of the writes are both timed and verified.
    pub settings: Settings,
    /// How long each direction is written to. The first half is timed, and the second verified.
    pub duration: Duration,
    /// How many datagrams go each way.
    pub datagrams: u32,
    /// A link that loses more in one direction is not timed.
    pub max_loss: f64,
    pub gid_index: Option<u32>,
    /// The path MTU that `-m` gave.
    pub mtu: Option<u32>,
    /// The number of QPs that `-q` gave.
    pub qps: Option<u32>,
    /// The number of threads that `--threads` gave.
    pub threads: Option<u32>,
    /// A rank sets this for itself if it lacks a core for each of those threads to poll on.
    #[serde(skip)]
    pub threads_use_events: bool,
    /// The QPs of rc connect through rdma_cm.
    pub cm: bool,
    pub strict_ordering: bool,
    pub timeout: Duration,
}

/// What the head asks of one link.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Services {
    /// The reliable transport that both ends have, and whether it has writes on both.
    pub reliable: Option<Transport>,
    pub writes: bool,
    pub ud: bool,
    /// How many QPs it takes to fill both ports.
    pub qps: u32,
    /// How many threads both ports need to verify at their rate, and have cores for.
    pub threads: u32,
}

/// What the two ends of a link do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkWork {
    /// The whole test. With a `flow` of 0, the run's own flow label stands.
    Test {
        flow: u16,
        /// If the link is silent, its ends look for the cause as `ibv_pingpong rc` does. That takes
        /// seconds.
        diagnose: bool,
    },
    /// A few packets of each size on each flow, and its routes.
    Explore(FlowRange),
    /// One stream of a load. It waits for all others, and then lasts for the `load_time`.
    Stream { flow: u16, sends: bool, kind: StreamKind },
    /// Each end asks a router of its own: while the two test the flow `load`, or else for a while.
    Watch { watch: HopWatch, load: Option<u16> },
    /// Only the writes of a test, with the buffers of each end in its GPU or in host memory.
    Writes { flow: u16, on_gpu: bool },
    /// That many packets on each flow at each tick, without end.
    Monitor { flows: FlowRange, copies: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamKind {
    /// The only writes of their port.
    Writes,
    /// These share their port and its core with other streams.
    SharedWrites,
    RoundTrips,
}

impl LinkTestSpec {
    pub fn limit(&self) -> StallLimit {
        StallLimit::new(LimitSetting::Flag, self.timeout)
    }

    /// A link's test that takes longer than this has hung.
    pub fn longest(&self) -> Duration {
        let timeouts = STEPS + self.datagrams / DATAGRAMS_IN_A_TIMEOUT;
        self.timeout
            .saturating_mul(timeouts)
            .saturating_add(self.load_time())
            .saturating_add(WATCH_TIME)
    }

    /// Queues and congestion control take longer to settle than one link does.
    pub fn load_time(&self) -> Duration {
        self.duration.saturating_mul(10)
    }

    /// The settings of a verified trial.
    pub(super) fn settings(&self, transport: Transport, mtu: u32) -> Settings {
        Settings { transport, mtu, check: true, rx_depth: 64, ..self.settings }
    }

    /// The same, on that `flow` unless it is 0.
    pub(super) fn on_flow(&self, transport: Transport, mtu: u32, flow: u16) -> Settings {
        match self.settings(transport, mtu) {
            settings if flow == 0 => settings,
            settings => Settings { flow_label: flow.into(), ..settings },
        }
    }

    /// A pingpong with these `settings`, of which the trials of a link are variations.
    pub(super) fn pingpong(&self, settings: Settings) -> TestSpec {
        TestSpec {
            cm: self.cm && settings.caps().connects_by_cm,
            strict_ordering: self.strict_ordering,
            // Each end makes its own spec, and leads and follows with its own memory.
            follower_memory: settings.memory,
            ..TestSpec::pingpong(settings)
        }
    }

    /// Returns the QPs and the threads of a link's timed writes.
    pub(super) fn lanes_and_threads(&self, services: Services) -> (u32, u32) {
        let usual = if self.settings.check { services.threads } else { 1 };
        let threads = self.threads.unwrap_or(usual.min(self.qps.unwrap_or(usual)));
        (self.qps.unwrap_or(services.qps.max(threads)), threads)
    }

    /// Refuses what no link could be asked.
    pub fn validate(&self) -> Result<()> {
        let settings = self.settings(Transport::Rc, self.mtu.unwrap_or(self.settings.mtu));
        let threads = self.threads.unwrap_or(1);
        let lanes = self.qps.unwrap_or(threads);
        let base = TestSpec { lanes, threads, ..self.pingpong(settings) };
        stream_spec(base, true, settings.size, WINDOW).validate(Protocol::InfiniBand)
    }
}

/// Turns `base` into a stream of `writes`, or else of single packets. The QPs share the `window`,
/// so that more of them take no longer to drain.
pub(super) fn stream_spec(base: TestSpec, writes: bool, size: u32, window: u32) -> TestSpec {
    let share = |window: u32| (window / base.lanes.max(1)).max(2);
    if writes {
        return TestSpec { op: Op::Write, sizes: vec![size], window: share(window), ..base };
    }
    let window = if base.settings.caps().reliable { RELIABLE_PACKETS } else { WINDOW };
    TestSpec { sizes: vec![size.min(base.settings.mtu)], window: share(window), ..base }
}

#[test]
fn only_verified_timing_takes_threads_and_each_has_a_qp() {
    let services = Services { reliable: None, writes: true, ud: true, qps: 4, threads: 8 };
    for (check, qps, threads, expected) in [
        (false, None, None, (4, 1)),
        (true, None, None, (8, 8)),
        (true, Some(2), None, (2, 2)),
        (true, Some(32), None, (32, 8)),
        (true, None, Some(2), (4, 2)),
    ] {
        let spec = LinkTestSpec {
            settings: Settings { check, ..Settings::default() },
            duration: Duration::ZERO,
            datagrams: 0,
            max_loss: 0.0,
            gid_index: None,
            mtu: None,
            qps,
            threads,
            threads_use_events: false,
            cm: false,
            strict_ordering: false,
            timeout: Duration::ZERO,
        };
        assert_eq!(spec.lanes_and_threads(services), expected);
    }
}

#[test]
fn more_qps_need_no_more_buffers() {
    let bytes = |lanes| {
        let settings = Settings { check: true, ..Settings::new(Transport::Rc) };
        let base = TestSpec { lanes, ..TestSpec::pingpong(settings) };
        let spec = stream_spec(base, true, 1 << 16, WINDOW);
        let role = crate::run::Role::Leader;
        super::trial::Trial::new(&spec, Protocol::InfiniBand, 1 << 16, role).buffer_bytes()
    };
    assert_eq!([bytes(4), bytes(16)], [bytes(1); 2]);
}
