//! What a run asks of the ranks, or of a made-up fabric in their place.

use crate::causes::flows::{FlowRange, HopAnswers};
use crate::mesh::fabric::Fabric;
use crate::mesh::infer::doubts::WatchRequest;
use crate::mesh::load::pass::{LoadOutcome, LoadStream};
use crate::mesh::measurement::LinkOutcome;
use crate::mesh::schedule::PortPair;
use crate::probe::FlowResults;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum RunPhase {
    Paths,
    Rounds,
    Retests,
    Ties,
    Gpus,
    Loads,
}

/// Why a run has ended early.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cutoff {
    Interrupted,
    /// This host's rank timed out waiting for the head. The head's longest stall was `stalled`.
    HeadTimedOut {
        host: usize,
        stalled: Duration,
    },
    /// Two processes have authenticated as this host's rank, so neither can be trusted.
    JoinedTwice {
        host: usize,
    },
}

/// Two ports to test, on the flow with that label. A label of 0 leaves the choice to the options.
#[derive(Clone, Copy)]
pub struct FlowPair {
    pub ends: PortPair,
    pub flow: u16,
}

/// The source of test results. Its methods also record in the fabric what has happened to hosts and
/// ports.
pub trait Tester {
    /// Tests all the pairs at once. With `diagnose`, the ends of a silent link look for the cause.
    fn test(
        &mut self,
        fabric: &mut Fabric,
        pairs: &[FlowPair],
        diagnose: bool,
    ) -> Result<Vec<LinkOutcome>, Cutoff>;
    /// Probes and traces those flows of each pair. A pair that could not be probed has no results,
    /// and by default none can.
    fn explore(
        &mut self,
        _fabric: &mut Fabric,
        _pairs: &[(PortPair, FlowRange)],
    ) -> Result<Vec<FlowResults>, Cutoff> {
        Ok(Vec::new())
    }
    /// Returns how the router has answered each end of each request. The default asks none.
    fn watch(
        &mut self,
        _fabric: &mut Fabric,
        _requests: &[WatchRequest],
    ) -> Result<Vec<[HopAnswers; 2]>, Cutoff> {
        Ok(Vec::new())
    }
    /// Has all the pairs write to each other at once. Each pair's first port has its buffers in its
    /// GPU. The default runs none.
    fn write_from_gpus(
        &mut self,
        _fabric: &mut Fabric,
        _pairs: &[FlowPair],
    ) -> Result<Vec<LinkOutcome>, Cutoff> {
        Ok(Vec::new())
    }
    /// Starts all the streams together. The default runs none.
    fn load(
        &mut self,
        _fabric: &mut Fabric,
        _streams: &[LoadStream],
    ) -> Result<LoadOutcome, Cutoff> {
        Ok(LoadOutcome::default())
    }
    /// Reads the counters of every port, including the ports that were in no test.
    fn read_counters(&mut self, fabric: &mut Fabric) -> Result<(), Cutoff>;
    fn seconds_into_run(&self) -> f32;
    fn progress(&mut self, _stage: RunPhase, _done: usize, _total: usize) {}
}
