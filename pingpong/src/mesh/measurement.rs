//! Combines the results of a link's two ends into one test.

use super::load::pass::StreamFigures;
use super::samples::{Sample, Test, TestKind};
use super::thresholds::CPU_SATURATION;
use crate::causes::counters::{CounterKind, most_of_kind};
use crate::causes::flows::FlowResult;
use crate::diagnosis::{Counters, Finding};
use crate::measure::{Effort, LinkResult, Obstacle};

/// The most causes that are kept from one end, for one obstacle.
const MAX_CAUSES: usize = 8;

pub enum LinkOutcome {
    Measured(LinkMeasurement),
    /// The test did not run, because a port was down or a host was absent.
    Skipped,
    /// The test could not run, for this reason. A failure says nothing about the link.
    Failed(String),
}

pub struct EndReport {
    pub link_result: LinkResult,
    /// The growth of the port's counters during the test.
    pub grown: Counters,
}

/// The result of one link test. Each array has one entry for each end.
#[derive(Default)]
pub struct LinkMeasurement {
    /// The caller fills in the test's link, round and flow.
    pub test: Test,
    pub traffic: [Traffic; 2],
    pub causes: [Vec<Finding>; 2],
}

/// The bytes that one end has sent.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub datagram_bytes: u64,
    pub rc_bytes: u64,
    pub verified_bytes: u64,
}

impl LinkMeasurement {
    /// Combines the two reports of a test that began `started_s` seconds into the run.
    pub fn of(reports: [EndReport; 2], started_s: f32) -> Self {
        let [near, far] = &reports;
        let test = Test {
            obstacle: near.link_result.obstacle.max(far.link_result.obstacle),
            path_mtu: near.link_result.path_mtu.or(far.link_result.path_mtu),
            narrow: near.link_result.narrow || far.link_result.narrow,
            rtt_ns: near.link_result.rtt_ns.or(far.link_result.rtt_ns),
            rtt_cpu_share: cpu_share(near.link_result.pinging, far.link_result.pinging),
            samples: [sample(near, far, started_s), sample(far, near, started_s)],
            kind: if near.link_result.is_spread { TestKind::Spread } else { TestKind::Whole },
            is_blocked: match [&near.link_result.flows[..], &far.link_result.flows] {
                [[there], [back]] => blocked_directions([there, back]),
                _ => [false; 2],
            },
            ..Test::default()
        };
        let traffic = reports.each_ref().map(|EndReport { link_result, .. }| Traffic {
            datagram_bytes: u64::from(link_result.sent) * u64::from(test.path_mtu.unwrap_or(0)),
            rc_bytes: link_result.rc_bytes,
            verified_bytes: link_result.verified_bytes,
        });
        let causes =
            reports.map(|end| end.link_result.causes.into_iter().take(MAX_CAUSES).collect());
        Self { test, traffic, causes }
    }

    /// The first end is the stream's sender.
    pub fn stream_figures(&self) -> StreamFigures {
        let Test { samples: [Sample { mbit_per_s, cpu_share, .. }, _], kind, rtt_ns, .. } =
            self.test;
        StreamFigures {
            mbit_per_s,
            cpu_share: cpu_share.min(1.0),
            is_spread: kind == TestKind::Spread,
            rtt_ns,
        }
    }
}

/// Returns the probe of one flow as a test. The caller fills in its link, round and flow.
pub fn probe_test(results: [&FlowResult; 2], at_s: f32) -> Test {
    let widest = results[0].widest.min(results[1].widest);
    let is_blocked = blocked_directions(results);
    let sample = |&FlowResult { sent, lost, .. }| Sample { at_s, sent, lost, ..Sample::default() };
    Test {
        kind: TestKind::Probe,
        is_blocked,
        obstacle: (widest == 0).then_some(Obstacle::Silence),
        path_mtu: (widest > 0).then_some(widest),
        narrow: widest > 0 && is_blocked.contains(&true),
        samples: results.map(sample),
        ..Test::default()
    }
}

/// A dead direction makes the test silent, and a narrow one then no longer counts.
fn blocked_directions(results: [&FlowResult; 2]) -> [bool; 2] {
    let dead = results.map(FlowResult::is_dead);
    if dead.contains(&true) { dead } else { results.map(|result| result.failing_size().is_some()) }
}

fn sample(sender: &EndReport, receiver: &EndReport, started_s: f32) -> Sample {
    const LARGEST_MTU: u16 = 4096;
    let LinkResult { sent, lost, mbit_per_s, timed_at_s, rc_bytes, path_mtu, .. } =
        sender.link_result;
    let clipped = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
    Sample {
        at_s: started_s + timed_at_s,
        sent,
        lost,
        packets: clipped(rc_bytes.div_ceil(path_mtu.unwrap_or(LARGEST_MTU).max(1).into())),
        retransmits: clipped(most_of_kind(&sender.grown, CounterKind::Retransmit)),
        damaged: clipped(most_of_kind(&receiver.grown, CounterKind::UpstreamError)),
        mbit_per_s: mbit_per_s.filter(|rate| rate.is_finite() && *rate > 0.0),
        cpu_share: cpu_share(sender.link_result.sending, receiver.link_result.receiving),
    }
}

/// Returns the share of the time for which a CPU may have kept the link idle. If a CPU is the
/// bottleneck, some thread is always running or waiting for a core, and the share is 1. Otherwise
/// the link can only have been idle while a thread waited.
fn cpu_share(one: Effort, other: Effort) -> f32 {
    let Some(seconds) = one.seconds.or(other.seconds) else { return 0.0 };
    let cpu = one.cpu + other.cpu;
    let worked_s = cpu.worked_ns as f64 / 1e9;
    let waited_s = cpu.waited_ns as f64 / 1e9;
    if worked_s >= CPU_SATURATION * (seconds - waited_s) {
        1.0
    } else {
        (waited_s / seconds) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::cpu::CpuTime;

    fn effort(worked_ms: u64, waited_ms: u64, seconds: Option<f64>) -> Effort {
        let cpu = CpuTime { worked_ns: worked_ms * 1_000_000, waited_ns: waited_ms * 1_000_000 };
        Effort { cpu, seconds }
    }

    #[test]
    fn waiting_counts_by_its_share_and_a_saturated_cpu_in_full() {
        for (sender, receiver, expected) in [
            ((10, 0), (10, 0), 0.0),
            ((10, 20), (10, 5), 0.25),
            ((30, 0), (30, 0), 1.0),
            ((10, 70), (10, 0), 1.0),
            ((0, 900), (0, 0), 1.0),
        ] {
            let sending = effort(sender.0, sender.1, Some(0.1));
            assert_eq!(cpu_share(sending, effort(receiver.0, receiver.1, None)), expected);
        }
    }

    #[test]
    fn each_counter_counts_against_the_direction_that_it_is_about() {
        let report = |name: &str, count| EndReport {
            link_result: LinkResult::default(),
            grown: [(name.to_owned(), count)].into(),
        };
        let reports = [report("packet_seq_err", 7), report("rx_icrc_encapsulated", 2)];
        let [there, back] = LinkMeasurement::of(reports, 0.0).test.samples;
        assert_eq!(
            [there.retransmits, there.damaged, back.retransmits, back.damaged],
            [7, 2, 0, 0]
        );
    }
}
