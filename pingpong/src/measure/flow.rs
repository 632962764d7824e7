//! One direction's traffic or one lane's, from what its two ends have counted.

use super::Setup;
use crate::peer::{Counts, LaneCounts, Measured};

#[derive(Clone, Copy)]
pub struct Flow {
    pub leader: Counts,
    pub follower: Counts,
    /// Only the client knows a flow's times.
    pub measured: Option<Measured>,
}

impl Flow {
    /// Adds up flows that ran at the same time.
    pub fn sum(flows: &[Self], measured: Option<Measured>) -> Self {
        Self {
            leader: flows.iter().map(|flow| flow.leader).sum(),
            follower: flows.iter().map(|flow| flow.follower).sum(),
            measured,
        }
    }

    pub fn of([leader, follower]: [LaneCounts; 2]) -> Self {
        Self { leader: leader.counts, follower: follower.counts, measured: leader.measured }
    }

    pub fn both(&self) -> Counts {
        [self.leader, self.follower].into_iter().sum()
    }

    /// Returns the counts of the end that knows what has arrived.
    pub fn arrivals(&self, setup: &Setup) -> Counts {
        let counts_answers = setup.window == 1 && self.measured.is_some();
        if setup.reliable {
            Counts { received: self.follower.received, ..self.both() }
        } else if setup.transport.caps().reliable {
            self.leader
        } else if counts_answers {
            // An answer counts only if the follower has had a message to answer.
            Counts { received: self.leader.received.min(self.follower.received), ..self.leader }
        } else {
            self.follower
        }
    }

    pub fn lost(&self, setup: &Setup) -> u64 {
        self.leader.sent.saturating_sub(self.arrivals(setup).received)
    }

    /// Returns the rate of the measured messages, less their share of the `lost` ones.
    pub fn messages_per_s(&self, lost: u64) -> Option<f64> {
        let Measured { count, seconds, .. } = self.measured.filter(|it| it.seconds > 0.0)?;
        Some(count as f64 * (1.0 - lost as f64 / self.leader.sent.max(1) as f64) / seconds)
    }
}

/// All that a trial has counted.
pub struct Flows {
    /// The forward flow is from the client, and the reverse one from the server.
    pub forward: Flow,
    pub reverse: Option<Flow>,
    /// This is empty unless there were several lanes, and the trial passed.
    pub lanes: Vec<Flow>,
}

impl Flows {
    pub fn single(leader: Counts, follower: Counts, measured: Option<Measured>) -> Self {
        Self { forward: Flow { leader, follower, measured }, reverse: None, lanes: Vec::new() }
    }

    /// Each side has a share for each lane, and last a share for their total.
    pub fn of_lanes(client: &[LaneCounts], server: &[LaneCounts], each_way: usize) -> Self {
        let last = client.len() - 1;
        let lane = |at: usize| {
            Flow::of(if at < each_way {
                [client[at], server[at]]
            } else {
                [server[at], client[at]]
            })
        };
        let lanes: Vec<Flow> = (0..last).map(lane).collect();
        let (forward, reverse) = lanes.split_at(each_way);
        Self {
            forward: Flow::sum(forward, client[last].measured),
            reverse: (!reverse.is_empty()).then(|| Flow::sum(reverse, server[last].measured)),
            lanes,
        }
    }

    /// Returns the times of each direction and each lane, since a silent one would hide in a total.
    pub fn measurements(&self) -> impl Iterator<Item = Measured> {
        let flows = [&self.forward].into_iter().chain(&self.reverse).chain(&self.lanes);
        flows.filter_map(|flow| flow.measured)
    }

    /// The direction that took longer sets the time, for the other then had the link to itself.
    pub fn total(&self) -> Flow {
        let Some(reverse) = self.reverse else { return self.forward };
        let measured = self.forward.measured.zip(reverse.measured).map(|(there, back)| Measured {
            count: there.count.saturating_add(back.count),
            seconds: there.seconds.max(back.seconds),
            ..Measured::default()
        });
        Flow::sum(&[self.forward, reverse], measured)
    }
}
