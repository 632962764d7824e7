//! The `alive` messages that peers exchange, and when to trust them.

use super::stall::StallClock;
use crate::diagnosis::Result;
use crate::stall_limit::StallLimit;
use std::time::{Duration, Instant};

/// The heartbeat of a bidirectional run. A side's own requests complete even if the peer's process
/// has stopped, so each side must keep receiving `alive` from the other.
#[derive(Default)]
pub struct Heartbeat {
    pub received: u64,
    next: Option<Instant>,
    silence: StallClock,
}

impl Heartbeat {
    const INTERVAL: Duration = Duration::from_millis(100);

    #[inline]
    pub fn is_due(&mut self, now: Instant) -> bool {
        let is_due = Some(now) >= self.next;
        if is_due {
            self.next = Some(now + Self::INTERVAL);
        }
        is_due
    }

    pub fn check(&mut self, now: Instant, limit: StallLimit) -> Result<()> {
        if limit.is_met(self.silence.idle_time(self.received, now)) {
            Err(limit.error())
        } else {
            Ok(())
        }
    }
}

/// A check of the peer's heartbeats against its packets. The target of one-sided requests sees no
/// completions, so the sender reports that it is working. The target trusts that report only while
/// packets keep arriving. PSNs show those on some devices, and the sender's empty messages on all.
pub struct Corroboration {
    /// How long a message may be in flight without a new packet from the sender.
    patience: Duration,
    last: Option<Evidence>,
}

struct Evidence {
    activity: u64,
    expected_psns: Vec<u32>,
    psns_read_at: Instant,
    changed_at: Instant,
}

impl Corroboration {
    pub fn new(patience: Duration) -> Self {
        Self { patience, last: None }
    }

    /// Returns whether packets are still arriving. A query may disturb the device, so
    /// `expected_psns` is called rarely.
    pub fn packets_are_arriving(
        &mut self,
        now: Instant,
        activity: u64,
        expected_psns: impl Fn() -> Vec<u32>,
    ) -> bool {
        let last = self.last.get_or_insert_with(|| Evidence {
            activity,
            expected_psns: Vec::new(),
            psns_read_at: now,
            changed_at: now,
        });
        if activity != last.activity {
            last.activity = activity;
            last.changed_at = now;
        } else if now - last.psns_read_at >= self.patience / 4 {
            let found = expected_psns();
            if found != last.expected_psns {
                last.changed_at = now;
            }
            last.expected_psns = found;
            last.psns_read_at = now;
        }
        now - last.changed_at < self.patience
    }
}

#[test]
fn heartbeats_without_packets_are_trusted_only_for_a_while() {
    let start = Instant::now();
    let mut corroboration = Corroboration::new(Duration::from_secs(8));
    let trusted = (0..100).take_while(|&second| {
        corroboration.packets_are_arriving(start + Duration::from_secs(second), 0, || {
            vec![second.min(50) as u32]
        })
    });
    assert_eq!(trusted.count(), 58);
}
