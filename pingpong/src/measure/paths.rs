//! `--paths`: many flows between two ports, in place of a measurement.

use super::Report;
use super::path::TestPath;
use super::recorder::Recorder;
use crate::causes::flows::FlowRange;
use crate::causes::paths::{self, OneWayPaths, PathState};
use crate::diagnosis::{Error, Finding, Flaw, Kind, Place, Result};
use crate::probe::{FlowProbe, FlowResults};
use crate::session::Channel;
use crate::settings::Settings;
use crate::stall_limit::StallLimit;
use crate::verbs::Adapter;

/// Of 8 equal paths, this many flows miss one in fewer than 1 of 500 runs.
const FLOWS: u16 = 64;
/// With the probe's own, each flow has 256 packets in each direction.
const EXTRA_PACKETS: u32 = 208;
/// This covers the queues of all flows.
pub const MEMORY_BYTES: u64 = 4 << 20;

pub struct PathSurvey<'run> {
    pub path: &'run TestPath,
    pub adapter: &'run Adapter,
    pub settings: Settings,
    pub first_label: u16,
    pub limit: StallLimit,
}

impl PathSurvey<'_> {
    fn flows(&self) -> FlowRange {
        FlowRange::starting_near(self.first_label, FLOWS)
    }

    /// Returns the client's place and the server's.
    fn places(&self) -> Result<[Place; 2]> {
        let TestPath { surveys, ends, .. } = self.path;
        let place = |side: usize| {
            let is_roce = surveys[side].port(&ends[side])?.is_roce();
            if is_roce { surveys[side].place(&ends[side]) } else { None }
        };
        place(0).zip(place(1)).map(Into::into).ok_or_else(|| {
            Error::rule("--paths is for RoCE; elsewhere a flow label does not choose the path")
        })
    }

    /// Both sides call this. A few small packets go first, and prove the client's address.
    pub fn run(&self, channel: &mut Channel) -> Result<FlowResults> {
        let [client, server] = self.places()?;
        let probe = self.path.flow_probe(self.settings, self.flows(), self.limit);
        let probe = FlowProbe { extra: EXTRA_PACKETS, ..probe };
        let unreached = |finding| Kind::Network.because(finding);
        let run = |probe: &FlowProbe, channel: &mut Channel| {
            let unsent = || {
                Error::rule(
                    "the two ports could not exchange probes; a run without --paths looks for the cause",
                )
            };
            probe.run(&mut channel.control, self.adapter)?.ok_or_else(unsent)
        };
        let first = run(&probe.smallest(), channel)?;
        match first.results.each_ref().map(|flows| flows.iter().all(|flow| flow.is_dead())) {
            [true, true] => return Err(unreached(Finding::NoProbePassed { client, server })),
            [true, false] => return Err(unreached(Finding::OneWay { from: client, to: server })),
            [false, true] => return Err(unreached(Finding::OneWay { from: server, to: client })),
            [false, false] if !first.is_peer_proven => {
                return Err(Error::bad_message(Flaw::BadValue));
            }
            [false, false] => {}
        }
        let mut probed = run(&probe, channel)?;
        probe.trace(&mut channel.control, &mut probed)?;
        Ok(probed.results)
    }

    /// Shows the paths, and fails if one is bad.
    pub fn judge(&self, results: &FlowResults, recorder: &mut Recorder<impl Report>) -> Result<()> {
        let [client, server] = self.places()?;
        let max_loss = recorder.limits.max_loss.unwrap_or(0.0);
        let mut bad = 0;
        for (results, [from, to]) in results.iter().zip([[&client, &server], [&server, &client]]) {
            let rows = paths::rows(self.flows(), results, max_loss);
            bad += rows
                .iter()
                .filter(|row| !matches!(row.state, PathState::Good | PathState::Unjudged))
                .map(|row| row.flows)
                .sum::<u32>();
            recorder.report.paths(&OneWayPaths { from: from.clone(), to: to.clone(), rows });
        }
        match bad {
            0 => Ok(()),
            flows => {
                Err(Kind::Limit.because(Finding::BadPaths { flows, of: 2 * u32::from(FLOWS) }))
            }
        }
    }
}
