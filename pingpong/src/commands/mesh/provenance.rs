//! Where a verdict comes from: the command, the release and the limits.

use super::summary::Summary;
use super::words::{list, percent, rate, time};
use crate::causes::host_checks::Inspection;
use crate::diagnosis::printable;
use crate::mesh::thresholds::{FLOOR, MinBandwidth};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::{Duration, SystemTime};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Serialize, Deserialize)]
pub struct Provenance {
    /// The release and the command of the run. An earlier release has not saved them.
    pub version: Option<String>,
    pub command: Option<String>,
    /// The command that has judged the saved run by other rules.
    pub rejudged_by: Option<String>,
    pub started: SystemTime,
    /// Which ports the run has chosen.
    pub inspection: Inspection,
    /// The hosts of `--only`.
    pub only: Vec<String>,
    pub strict: bool,
    /// The values of `--expect`.
    pub expect: Vec<String>,
    /// The codes that `--ignore` has kept from failing the run.
    pub ignored: BTreeSet<String>,
}

/// The limits as JSON has them.
#[derive(Serialize)]
pub struct LimitFields<'run> {
    margin: f32,
    min_mbit_per_s: Option<f32>,
    min_share_of_capacity: Option<f32>,
    min_share_under_load: Option<f32>,
    max_rtt_ns: Option<f32>,
    max_loss: f64,
    baseline: bool,
    strict: bool,
    expect: &'run [String],
    ignored: &'run BTreeSet<String>,
}

impl Provenance {
    pub fn of_run_at(started: SystemTime) -> Self {
        Self {
            version: Some(VERSION.into()),
            command: None,
            rejudged_by: None,
            started,
            inspection: Inspection::default(),
            only: Vec::new(),
            strict: false,
            expect: Vec::new(),
            ignored: BTreeSet::new(),
        }
    }

    /// Formats the time `at_s` seconds into the run, in UTC.
    pub fn timestamp(&self, at_s: f64) -> String {
        /// The format ends with the year 9999.
        const LATEST: Duration = Duration::from_secs(253_402_300_799);
        let start = self.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let time = start.saturating_add(Duration::try_from_secs_f64(at_s).unwrap_or_default());
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + time.min(LATEST)).to_string()
    }
}

/// The value of `--ssh` is left out, because it may hold a password and reports are passed on.
pub fn command_line(subcommand: &str, arguments: &[OsString]) -> String {
    let mut words = vec!["ibv_pingpong".to_owned(), subcommand.into()];
    for argument in arguments {
        let argument = printable(&argument.to_string_lossy());
        words.push(if words.last().is_some_and(|last| last == "--ssh") {
            "...".into()
        } else if argument.starts_with("--ssh=") {
            "--ssh=...".into()
        } else {
            shlex::try_quote(&argument).unwrap_or_default().into_owned()
        });
    }
    words.join(" ")
}

impl Summary<'_> {
    pub fn limit_fields(&self) -> LimitFields<'_> {
        let limits = self.analysis.limits;
        let Provenance { strict, expect, ignored, .. } = &self.provenance;
        let (min_mbit_per_s, min_share_of_capacity) = match limits.min_bandwidth {
            Some(MinBandwidth::MbitPerS(least)) => (Some(least), None),
            Some(MinBandwidth::Share(share)) => (None, Some(share)),
            None => (None, self.has_hardware().then_some(FLOOR)),
        };
        LimitFields {
            margin: limits.margin,
            min_mbit_per_s,
            min_share_of_capacity,
            min_share_under_load: limits.min_share,
            max_rtt_ns: limits.max_rtt_ns,
            max_loss: limits.max_loss,
            baseline: !limits.baseline.is_empty(),
            strict: *strict,
            expect,
            ignored,
        }
    }

    fn has_hardware(&self) -> bool {
        self.fabric.port_ids().any(|port| self.fabric.is_hardware(port))
    }

    pub fn limits_in_words(&self) -> String {
        let limits = self.limit_fields();
        let compared = if limits.baseline { "its peers and its baseline" } else { "its peers" };
        let phrases = [
            limits.min_mbit_per_s.map(|least| format!("at least {} on each link", rate(least))),
            limits
                .min_share_of_capacity
                .map(|share| format!("at least {} of each link's capacity", percent(share))),
            Some(format!("each port within {} of {compared}", percent(limits.margin))),
            limits.max_rtt_ns.map(|most| format!("round trips of at most {}", time(most))),
            limits
                .min_share_under_load
                .map(|share| format!("{} of each host's rate under load", percent(share))),
            Some(match limits.max_loss {
                0.0 => "no lost packet".into(),
                share => format!("at most {} of packets lost", percent(share)),
            }),
            limits.strict.then(|| "the same settings on all hosts".into()),
            (!limits.expect.is_empty()).then(|| format!("each host with {}", list(limits.expect))),
        ];
        phrases.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

#[test]
fn the_command_is_quoted_and_hides_how_ssh_logs_in() {
    let arguments = ["--hosts", "gpu[1-2]", "--ssh", "sshpass -p x ssh", "--ssh=y", "-e"];
    assert_eq!(
        command_line("mesh", &arguments.map(Into::into)),
        "ibv_pingpong mesh --hosts 'gpu[1-2]' --ssh ... --ssh=... -e"
    );
}
