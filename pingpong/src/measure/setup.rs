//! What was run: all that a comparison of figures depends on. These fields are those of `--json`.

use super::{Plan, Via};
use crate::run::Rate;
use crate::settings::{Memory, Op, Settings, Transport};
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
pub struct Setup {
    pub transport: Transport,
    pub op: Op,
    pub reliable: bool,
    pub checked: bool,
    pub size: u32,
    pub window: u32,
    /// In each direction.
    pub qps: u32,
    pub bidirectional: bool,
    pub events: bool,
    pub watch: bool,
    pub cm: bool,
    pub new_send: bool,
    pub memory: Memory,
    pub service_level: u8,
    pub qp_timeout: Option<u8>,
    pub retries: Option<u8>,
    /// Only the client knows these.
    pub warmup: Option<u64>,
    pub rate: Option<Rate>,
}

impl Setup {
    pub(super) fn new(settings: &Settings, plan: &Plan, size: u32) -> Self {
        let resends = settings.service().resends() && plan.via != Via::Iwarp;
        Self {
            transport: settings.transport,
            op: plan.op,
            reliable: plan.segment.is_some(),
            checked: settings.check,
            size,
            window: plan.window,
            qps: settings.qps * plan.lanes(),
            bidirectional: plan.reverse.is_some(),
            events: settings.events,
            watch: plan.watch,
            cm: plan.via != Via::Verbs,
            new_send: settings.features.new_send,
            memory: settings.memory(),
            service_level: settings.service_level,
            qp_timeout: resends.then_some(settings.tuning.qp_timeout),
            retries: resends.then_some(settings.tuning.retries),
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
