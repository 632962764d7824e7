//! The head's work from its ranks' start to its outcome: one pass, a soak or a monitor.

use super::events::EventLog;
use super::head::Head;
use super::options::MeshMode;
use super::outputs::Outputs;
use super::provenance::Provenance;
use super::summary::Summary;
use super::terminal::ProgressLine;
use super::timeline::Timeline;
use super::{monitor, soak};
use crate::diagnosis::Result;
use crate::mesh::fabric::Fabric;
use crate::mesh::ranks::head::Ranks;
use crate::mesh::run::Findings;
use crate::os::InterruptGuard;
use std::process::ExitCode;

pub struct MeshOutcome {
    outputs: Outputs,
    findings: Findings,
    provenance: Provenance,
    timeline: Option<Timeline>,
}

impl MeshOutcome {
    pub fn report(self) -> Result<ExitCode> {
        let summary = Summary::of(&self.findings, self.provenance);
        self.outputs.finish(&summary.over_time(self.timeline.as_ref()))
    }
}

/// A monitor has no outcome.
pub fn lead(mut head: Head, mut ranks: Ranks) -> Result<Option<MeshOutcome>> {
    // Launchers turn Ctrl-C into SIGTERM.
    let _interrupts = [libc::SIGINT, libc::SIGTERM].map(InterruptGuard::install);
    let mut progress = ProgressLine::default();
    let mut provenance = Provenance {
        command: Some(head.asked.command.clone()),
        expect: head.asked.expect.clone(),
        inspection: head.asked.setup.inspection.clone(),
        only: head.asked.only.clone(),
        ..Provenance::of_run_at(ranks.started_at)
    };
    head.gather(&mut ranks, &mut progress)?;
    let (findings, timeline) = match head.asked.mode {
        MeshMode::Once => {
            let fabric = Fabric::new(ranks.hosts());
            (head.run_pass(fabric, &mut ranks, &mut provenance, &mut progress)?, None)
        }
        MeshMode::Monitor => {
            progress.clear();
            monitor::run(&head, head.server.as_ref(), &mut ranks, provenance)?;
            return Ok(None);
        }
        MeshMode::Soak(length) => {
            head.outputs.has_printed_events = true;
            let log = EventLog::printing(&provenance, head.asked.outputs.json);
            let (findings, timeline) = soak::run(&head, length, &mut ranks, &mut provenance, log)?;
            (findings, Some(timeline))
        }
    };
    progress.clear();
    Ok(Some(MeshOutcome { outputs: head.outputs, findings, provenance, timeline }))
}
