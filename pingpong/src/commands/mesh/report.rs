//! The command `ibv_pingpong report`.

use super::options::read_limits;
use super::outputs::{self, OutputOptions};
use super::provenance::command_line;
use super::rules::RuleOptions;
use super::saved::{self, SavedRun};
use super::summary::Summary;
use crate::commands::options::{REPORT, RULES, usage_error};
use crate::diagnosis::Result;
use crate::mesh::fabric::Fabric;
use crate::mesh::history::History;
use crate::mesh::rejudge::rejudge;
use std::ffi::OsString;
use std::process::ExitCode;

pub fn main(arguments: &[OsString]) -> Result<ExitCode> {
    judge(arguments).inspect_err(|_| outputs::withdraw(arguments))
}

fn judge(arguments: &[OsString]) -> Result<ExitCode> {
    let Some(matches) = REPORT.parse("report", arguments)? else { return Ok(ExitCode::SUCCESS) };
    let [path] = &matches.free[..] else {
        return Err(usage_error("report", "give one file that `mesh --json-file` has saved"));
    };
    let SavedRun { mut evidence, mut provenance, timeline } = saved::read(path.as_ref())?;
    let rules = RuleOptions::read(&matches).open()?;
    let outputs = OutputOptions::read(&matches).open()?;
    read_limits(&matches, &mut evidence.limits)?;
    rules.apply(&mut evidence.fabric, &mut evidence.limits, &mut provenance)?;
    if RULES.options.iter().any(|row| matches.opt_present(row.long)) {
        provenance.rejudged_by = Some(command_line("report", arguments));
    }
    let has_new_rules = provenance.rejudged_by.is_some() || provenance.version.is_none();
    // A soak's last pass is judged by what has happened in that pass.
    let mut histories = timeline.as_ref().map_or(Vec::new(), |soak| soak.of_last_pass.clone());
    swap_histories(&mut evidence.fabric, &mut histories);
    let mut findings = rejudge(evidence, has_new_rules);
    swap_histories(&mut findings.fabric, &mut histories);
    outputs.finish(&Summary::of(&findings, provenance).over_time(timeline.as_ref()))
}

fn swap_histories(fabric: &mut Fabric, histories: &mut [History]) {
    for (port, history) in fabric.ports.iter_mut().zip(histories) {
        std::mem::swap(&mut port.history, history);
    }
}
