//! A probe that goes on and on, with a few packets at each tick.

use super::FlowProbe;
use crate::diagnosis::Result;
use crate::peer::{Control, Deadline};
use crate::stall_limit::StallLimit;
use crate::verbs::Adapter;
use std::thread;
use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(500);
/// A QP may have failed or have a stale address, so a flow that is silent this long needs new ones.
const SILENT_TICKS: u32 = 10;

impl FlowProbe<'_> {
    /// Tells `report` at each tick how many of each flow's `copies` have come from the peer, until
    /// that returns false or the QPs are due to be renewed.
    ///
    /// The two sides tick in step. So a side that is stopped or starved holds up the other, and no
    /// packet is lost or miscounted because of it.
    pub fn run_steadily(
        &self,
        control: &mut Control,
        adapter: &Adapter,
        copies: u8,
        report: &dyn Fn(Vec<u32>) -> bool,
    ) -> Result<()> {
        // A starved side must not give up, because its flows would then seem dead.
        let patience = StallLimit { time: None, ..self.limit };
        let Some((mut qps, is_connected)) = self.connect(control, adapter, patience)? else {
            return Ok(());
        };
        let mut silent_ticks = vec![0; self.flows.count.into()];
        loop {
            control.barrier(&Deadline::of(self.limit))?;
            // A path on which no address resolves is as dead as one that drops every packet.
            if is_connected {
                qps.send_extra(copies)?;
            }
            thread::sleep(TICK);
            control.barrier(&Deadline::of(self.limit))?;
            let arrived = qps.take_extra()?;
            for (ticks, &count) in silent_ticks.iter_mut().zip(&arrived) {
                *ticks = if count == 0 { *ticks + 1 } else { 0 };
            }
            if !report(arrived) || silent_ticks.contains(&SILENT_TICKS) {
                return Ok(());
            }
        }
    }
}
