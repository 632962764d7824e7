//! What was run: all that a comparison of figures depends on. These fields are those of `--json`.

use super::TestSpec;
use crate::run::Rate;
use crate::settings::{Memory, Op, Settings, Transport, TransportCaps};
use serde::Serialize;

#[expect(clippy::struct_excessive_bools, reason = "these are the fields of --json")]
#[derive(Clone, Copy, Serialize)]
pub struct Setup {
    pub transport: Transport,
    pub op: Op,
    pub reliable: bool,
    pub checked: bool,
    pub size: u32,
    pub window: u32,
    /// The number of QPs in each direction.
    pub qps: u32,
    pub threads: u32,
    pub bidirectional: bool,
    pub events: bool,
    pub watch: bool,
    pub cm: bool,
    pub new_send: bool,
    pub memory: Memory,
    /// Whether this side asked for it. A device may ignore the request.
    pub relaxed_ordering: bool,
    pub service_level: u8,
    pub qp_timeout: Option<u8>,
    pub retries: Option<u8>,
    /// Only a client's row has the warm-up and the rate.
    pub warmup: Option<u64>,
    pub rate: Option<Rate>,
}

impl Setup {
    /// `settings` are this side's own.
    pub(super) fn new(
        spec: &TestSpec,
        settings: &Settings,
        caps: TransportCaps,
        size: u32,
    ) -> Self {
        let has_timer = caps.has_retransmit_timer();
        Self {
            transport: settings.transport,
            op: spec.op,
            reliable: spec.segment.is_some(),
            checked: settings.check,
            size,
            window: spec.window,
            qps: settings.qps * spec.lanes,
            threads: spec.threads,
            bidirectional: spec.bidirectional,
            events: settings.events,
            watch: spec.watches(caps),
            cm: spec.uses_cm(caps),
            new_send: settings.features.new_send,
            memory: settings.memory,
            relaxed_ordering: false,
            service_level: settings.service_level,
            qp_timeout: has_timer.then_some(settings.tuning.qp_timeout),
            retries: has_timer.then_some(settings.tuning.retries),
            warmup: None,
            rate: None,
        }
    }

    /// A round trip carries its payload both ways, as the originals count it.
    pub(super) fn directions_counted(&self) -> u64 {
        if self.window == 1 && !self.op.fetches() { 2 } else { 1 }
    }

    pub fn bytes_each(&self) -> u64 {
        u64::from(self.size) * self.directions_counted()
    }

    pub(super) fn mbit_per_s(&self, messages_per_s: f64) -> f64 {
        messages_per_s * self.bytes_each() as f64 * 8.0 / 1e6
    }
}
