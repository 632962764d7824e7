//! The forms in which a verdict leaves the program.

use super::summary::Summary;
use super::{drain, json, metrics, page, spreadsheet, terminal, verdict};
use crate::commands::files::OutputFile;
use crate::commands::options::last;
use crate::commands::output::{StandardOutput, print};
use crate::commands::prometheus;
use crate::diagnosis::Result;
use crate::mesh::assessment::Verdict;
use getopts::Matches;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

pub struct OutputOptions {
    pub json: bool,
    page: Option<PathBuf>,
    metrics: Option<PathBuf>,
    json_file: Option<PathBuf>,
    csv: Option<PathBuf>,
    drain_list: Option<PathBuf>,
}

type Form = fn(&Summary, &mut dyn Write) -> io::Result<()>;

pub struct Outputs {
    pub has_printed_events: bool,
    json: bool,
    metrics: Option<OutputFile>,
    drain_list: Option<OutputFile>,
    others: Vec<(OutputFile, Form)>,
}

impl OutputOptions {
    pub fn read(matches: &Matches) -> Self {
        let path = |name| last(matches, name).map(Into::into);
        Self {
            json: matches.opt_present("json"),
            page: path("report"),
            metrics: path("prometheus"),
            json_file: path("json-file"),
            csv: path("csv"),
            drain_list: path("drain-list"),
        }
    }

    /// The files that programs act on lose their old verdict now. A saved run and a spreadsheet are
    /// records, and stay until new ones are whole.
    pub fn open(&self) -> Result<Outputs> {
        let metrics =
            self.metrics.as_deref().map(|path| prometheus::begin("mesh", path)).transpose()?;
        let drain_list = self.drain_list.as_deref().map(OutputFile::open).transpose()?;
        if let Some(file) = &drain_list {
            file.write_if_replaced("")?;
        }
        let mut others: Vec<(_, Form)> = Vec::new();
        if let Some(path) = &self.page {
            others.push((page::begin(path)?, page::write));
        }
        if let Some(path) = &self.csv {
            others.push((OutputFile::open(path)?, spreadsheet::write));
        }
        if let Some(path) = &self.json_file {
            others.push((OutputFile::open(path)?, json::write));
        }
        Ok(Outputs { has_printed_events: false, json: self.json, metrics, drain_list, others })
    }
}

impl Outputs {
    fn files(&self) -> impl Iterator<Item = (&OutputFile, Form)> {
        let drain: Form = |summary, out| out.write_all(drain::list(&summary.records).as_bytes());
        let metrics = self.metrics.iter().map(|file| (file, metrics::write as Form));
        let drain_list = self.drain_list.iter().map(move |file| (file, drain));
        metrics.chain(drain_list).chain(self.others.iter().map(|(file, form)| (file, *form)))
    }

    pub fn refresh_monitor(&self, metrics: &str, drain_list: &str) -> Result<()> {
        // One file's failure must not leave the other stale.
        let written = [(&self.metrics, metrics), (&self.drain_list, drain_list)]
            .map(|(file, text)| file.as_ref().map_or(Ok(()), |file| file.write_if_replaced(text)));
        written.into_iter().collect()
    }

    /// What a monitor has said must not outlive it.
    pub fn end_monitoring(&self) -> Result<()> {
        self.refresh_monitor("", "")
    }

    /// Gives the verdict so far to the files that a later one can replace.
    pub fn refresh(&self, summary: &Summary) -> Result<()> {
        write_all(self.files().filter(|(file, _)| file.is_replaced()), summary)
    }

    /// Gives the final verdict in every form, and returns its exit status.
    pub fn finish(&self, summary: &Summary) -> Result<ExitCode> {
        if self.json {
            let form = if self.has_printed_events { json::write_after_events } else { json::write };
            let _ = form(summary, &mut io::BufWriter::with_capacity(64 << 10, StandardOutput));
        } else {
            print(terminal::text(summary, terminal::Screen::of_output()));
        }
        write_all(self.files(), summary)?;
        Ok(ExitCode::from(summary.assessment.verdict as u8))
    }
}

/// Every file is written before any error is returned.
fn write_all<'files>(
    files: impl Iterator<Item = (&'files OutputFile, Form)>,
    summary: &Summary,
) -> Result<()> {
    let written: Vec<_> = files.map(|(file, form)| file.write(|out| form(summary, out))).collect();
    written.into_iter().collect()
}

/// Says that there is no verdict, after an error that may have been in the `arguments`.
pub fn withdraw(arguments: &[OsString]) {
    prometheus::record_failure(arguments, &metrics::of_verdict(Verdict::Inconclusive));
    page::withdraw(arguments);
    // An error has a line of its own in JSON.
    if !arguments.iter().any(|argument| argument == "--json") {
        print(format_args!("{}: nothing was tested\n", verdict::word(Verdict::Inconclusive)));
    }
}
