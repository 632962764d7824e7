//! Where a verdict comes from: the command and the release.

use crate::causes::host_checks::Inspection;
use crate::diagnosis::printable;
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

#[test]
fn the_command_is_quoted_and_hides_how_ssh_logs_in() {
    let arguments = ["--hosts", "gpu[1-2]", "--ssh", "sshpass -p x ssh", "--ssh=y", "-e"];
    assert_eq!(
        command_line("mesh", &arguments.map(Into::into)),
        "ibv_pingpong mesh --hosts 'gpu[1-2]' --ssh ... --ssh=... -e"
    );
}
