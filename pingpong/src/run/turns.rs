//! Who may send when: the state of a pingpong, with no device in it.
//!
//! A reply can complete before the send that it answers. A QP that sent again at once would then
//! have two sends outstanding, and in time overrun its queue. So each QP waits for both
//! completions.

use super::{Meter, Role, RunAs};
use crate::peer::Counts;
use crate::settings::MAX_QPS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Receive = 1,
    Send = 2,
}

#[derive(Clone, Debug)]
pub struct Turns {
    /// For each QP, the halves that have yet to complete.
    pending: [u8; MAX_QPS as usize],
    pub qps: usize,
    posted: u64,
    pub sent: u64,
    pub received: u64,
    goal: u64,
    /// The most sends to post. Without it, several QPs overshoot the goal as the originals do.
    budget: u64,
}

impl Turns {
    pub fn new(role: Role, qps: usize) -> Self {
        let pending =
            [if role == Role::Follower { Half::Receive as u8 } else { 0 }; MAX_QPS as usize];
        Self { pending, qps, posted: 0, sent: 0, received: 0, goal: 0, budget: u64::MAX }
    }

    pub fn skip(&mut self, exchanges: u64) {
        self.posted = exchanges;
        self.sent = exchanges;
        self.received = exchanges;
        self.goal = exchanges;
    }

    pub fn extend(&mut self, exchanges: u64) {
        self.goal = self.goal.saturating_add(exchanges);
    }

    /// Sets the goal for a role, and returns the leader's meter. A leader makes exactly as many
    /// exchanges as its meter wants, and a follower has no limit.
    pub fn set_role(&mut self, part: RunAs) -> Option<Box<Meter>> {
        let RunAs::Leader(meter) = part else {
            self.extend(u64::MAX);
            return None;
        };
        self.limit_to(meter.total());
        Some(meter)
    }

    pub fn counts(&self) -> Counts {
        Counts { sent: self.sent, received: self.received, ..Counts::default() }
    }

    /// Makes exactly `exchanges` in all, or as many as have begun if those are more.
    pub fn limit_to(&mut self, exchanges: u64) {
        self.goal = exchanges.max(self.posted);
        self.budget = self.goal;
    }

    #[inline]
    pub fn complete(&mut self, qp: usize, half: Half) {
        self.pending[qp] &= !(half as u8);
        match half {
            Half::Receive => self.received += 1,
            Half::Send => self.sent += 1,
        }
    }

    #[inline]
    pub fn is_idle(&self, qp: usize) -> bool {
        self.pending[qp] == 0
    }

    /// Returns whether the reply has arrived on `qp` before the completion of its send.
    pub fn is_answered(&self, qp: usize) -> bool {
        self.pending[qp] == Half::Send as u8
    }

    /// Returns whether `qp` should send now. If so, the send counts as posted.
    #[inline]
    pub fn take_turn(&mut self, qp: usize) -> bool {
        let go = self.is_idle(qp) && self.sent < self.goal && self.posted < self.budget;
        if go {
            self.pending[qp] = Half::Receive as u8 | Half::Send as u8;
            self.posted += 1;
        }
        go
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.sent >= self.goal && self.received >= self.goal
    }

    pub fn goal(&self) -> Option<u64> {
        (self.goal < u64::MAX).then_some(self.goal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sides, and the completions that have yet to be seen.
    #[derive(Clone)]
    struct BothSides {
        sides: [Turns; 2],
        undelivered: Vec<(usize, usize, Half)>,
    }

    impl BothSides {
        fn new(qps: usize) -> Self {
            Self {
                sides: [Turns::new(Role::Leader, qps), Turns::new(Role::Follower, qps)],
                undelivered: vec![],
            }
        }

        fn start(&mut self, exchanges: u64) {
            for side in 0..2 {
                self.sides[side].extend(exchanges);
                for qp in 0..self.sides[side].qps {
                    self.offer_turn(side, qp);
                }
            }
        }

        fn offer_turn(&mut self, side: usize, qp: usize) {
            if self.sides[side].take_turn(qp) {
                assert!(
                    !self.undelivered.contains(&(side, qp, Half::Send)),
                    "two sends outstanding"
                );
                self.undelivered.extend([(side, qp, Half::Send), (1 - side, qp, Half::Receive)]);
            }
        }

        /// Returns the completions that can be seen next. A side that is over has stopped polling.
        fn deliverable(&self) -> Vec<usize> {
            (0..self.undelivered.len())
                .filter(|&index| !self.sides[self.undelivered[index].0].is_over())
                .collect()
        }

        fn deliver(&mut self, index: usize) {
            let (side, qp, half) = self.undelivered.swap_remove(index);
            self.sides[side].complete(qp, half);
            self.offer_turn(side, qp);
        }

        fn assert_finished(&self) {
            for side in &self.sides {
                assert!(side.is_over(), "stuck: {side:?}");
                assert!(side.posted < side.goal + side.qps as u64, "overshot: {side:?}");
            }
        }

        fn explore(&self) -> usize {
            let choices = self.deliverable();
            if choices.is_empty() {
                self.assert_finished();
                return 1;
            }
            let after = |index| {
                let mut next = self.clone();
                next.deliver(index);
                next.explore()
            };
            choices.into_iter().map(after).sum()
        }
    }

    #[test]
    fn every_order_finishes_with_one_send_outstanding() {
        for (qps, exchanges, at_least) in
            [(1, 0, 1), (1, 1, 2), (1, 6, 1000), (2, 2, 1000), (2, 3, 1000)]
        {
            let mut pair = BothSides::new(qps);
            pair.start(exchanges);
            assert!(pair.explore() >= at_least);
        }
    }

    #[test]
    fn random_orders_finish_run_after_run() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let mut pair = BothSides::new(rng.usize(1..=255));
            for _ in 0..3 {
                pair.start(rng.u64(1..300));
                while let Some(index) = rng.choice(pair.deliverable()) {
                    pair.deliver(index);
                }
                pair.assert_finished();
            }
        }
    }

    #[test]
    fn a_limit_stops_the_overshoot() {
        let mut turns = Turns::new(Role::Leader, 8);
        turns.limit_to(3);
        assert_eq!((0..8).filter(|&qp| turns.take_turn(qp)).count(), 3);
    }
}
