//! `--full`: every case beside the originals, as a report to attach to a bug.

use super::cases::{Case, cases};
use super::pair::{self, Ended, Program};
use crate::causes::host_checks::Inspection;
use crate::commands::doctor::{DeviceReport, HostReport, PortReport};
use crate::commands::output::{print, print_json};
use crate::diagnosis::{Circumstances, Finding, Kind, PortState, Result, printable};
use crate::settings::DeviceChoice;
use crate::settings::Transport;
use serde::Serialize;
use std::collections::BTreeSet;
use std::process::ExitCode;
use std::{env, fmt, fs};

/// docs/doctor.md describes these fields, which are those of `--json`.
#[derive(Serialize)]
struct CaseResult {
    device: String,
    port: u8,
    command: String,
    /// `None` if the device lacks what it needs, and no original does better.
    passed: Option<bool>,
    originals_passed: Option<bool>,
    /// What both sides printed, in the pair that did not pass.
    error: Option<String>,
}

/// `gpu` is the value of `--gpu`, which has been found valid.
pub fn main(choice: DeviceChoice, gpu: Option<String>, json: bool) -> Result<ExitCode> {
    let is_meant = gpu.is_some().then(|| crate::host::gpus::is_meant(&choice));
    let host = HostReport::gather(&Inspection { choice, ..Inspection::default() });
    let originals = Transport::WITH_ORIGINAL.map(Program::original);
    if !json {
        print(format_args!("{}\n{host}", heading(&originals)));
    }
    let mut results = Vec::new();
    for device in &host.devices {
        if is_meant.as_ref().is_some_and(|is_meant| !is_meant(&device.name)) {
            continue;
        }
        for port in device.ports.iter().filter(|port| port.state == PortState::Active) {
            if !json {
                print(format_args!(
                    "\n{}, port {}\nours     originals  command\n",
                    printable(&device.name),
                    port.port
                ));
            }
            let mut cases = cases(device, port.active_mtu);
            if gpu.is_some() {
                cases.retain(|case| case.can_use_a_gpu(device));
            }
            for case in cases {
                let original = originals.get(case.transport as usize).and_then(Option::as_ref);
                let result = run_case(&case, device, port, original, gpu.as_deref())?;
                results.push(result.passed);
                if json { print_json(result) } else { print(result) }
            }
        }
    }
    let [passed, failed, lacking] = [Some(true), Some(false), None]
        .map(|one| results.iter().filter(|&&result| result == one).count());
    if !json {
        print(format_args!(
            "\n{passed} passed, {failed} failed, and {lacking} need what the device lacks.\n"
        ));
    }
    Ok(if host.ready && passed > 0 && failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// What a reader of the report will ask for first.
fn heading(originals: &[Option<Program>]) -> String {
    let text = |path| fs::read_to_string(path).unwrap_or_default();
    let time = Circumstances::default().stamped(String::new()).time;
    let maps = text("/proc/self/maps");
    let libraries: BTreeSet<&str> =
        maps.split_whitespace().filter(|word| word.contains("/libibverbs.so")).collect();
    let variables = env::vars_os()
        .map(|(name, value)| format!("{}={}", name.to_string_lossy(), value.to_string_lossy()));
    let variables = variables.filter(|line| {
        ["PINGPONG_SIM_", "MLX", "RDMAV_", "IBV_"].iter().any(|start| line.starts_with(start))
    });
    let lines = [
        format!("ibv_pingpong {} selftest --full, {time}", env!("CARGO_PKG_VERSION")),
        format!("Linux {} on {}", text("/proc/sys/kernel/osrelease").trim(), env::consts::ARCH),
        format!("library: {}", libraries.into_iter().collect::<Vec<_>>().join(" ")),
        format!(
            "originals: {}",
            originals.iter().flatten().next().map_or("none on the PATH", |found| &found.name)
        ),
    ];
    lines.into_iter().chain(variables).map(|line| printable(&line) + "\n").collect()
}

fn run_case(
    case: &Case,
    device: &DeviceReport,
    port: &PortReport,
    original: Option<&Program>,
    gpu: Option<&str>,
) -> Result<CaseResult> {
    let gpu = gpu.map(|choice| format!(" --gpu {}", choice.replace(' ', ""))).unwrap_or_default();
    let gid = port.chosen_gid_index.map(|index| format!(" -g {index}")).unwrap_or_default();
    let place = format!("-d {} -i {}{gid}{gpu}", device.name, port.port);
    let (ours, server, client) = if case.measures {
        let server = format!("{} {place} --bind 127.0.0.1 --json", case.transport);
        (Program::ours("ibv_pingpong".into()), server.clone(), format!("{server} {}", case.flags))
    } else {
        let both = format!("{place} {}", case.flags);
        (Program::ours(case.transport.command()), both.clone(), both)
    };
    let run = |serving: &Program, calling: &Program| {
        // On Soft-RoCE, the original's -N sends its SGE in place of a small message.
        let unchecked =
            case.flags.contains("-N") && (serving.name != ours.name || calling.name != ours.name);
        let [server, client] =
            [&server, &client].map(|line| line.replacen(" -c ", " ", unchecked.into()));
        pair::run([(serving, &server), (calling, &client)]).map_err(|error| {
            let errno = error.raw_os_error().unwrap_or(libc::EIO);
            Kind::Device.because(Finding::System { action: format!("run {}", calling.name), errno })
        })
    };
    let passes = |pair: &[Ended; 2]| pair.iter().all(Ended::passed);

    let mut pairs = vec![run(&ours, &ours)?];
    let mut theirs = None;
    if let (false, Some(original)) = (case.measures, original) {
        let two_originals = run(original, original)?;
        if passes(&two_originals) {
            pairs.push(run(&ours, original)?);
            pairs.push(run(original, &ours)?);
        }
        theirs = Some(two_originals);
    }
    let expected = theirs.as_ref().filter(|theirs| passes(theirs));
    let differs = |pair: &[Ended; 2]| {
        expected.is_some_and(|theirs| pair.each_ref().map(shape) != theirs.each_ref().map(shape))
    };
    let wrong = pairs.iter().find(|pair| !passes(pair) || differs(pair));
    let unsupported =
        pairs[0].iter().any(|side| side.stderr.contains(&format!("{} lacks ", device.name)));
    let lacking = wrong.is_some() && expected.is_none() && (unsupported || !case.suits(device));
    Ok(CaseResult {
        device: device.name.clone(),
        port: port.port,
        command: format!("{} {client}", ours.name),
        passed: (!lacking).then_some(wrong.is_none()),
        originals_passed: theirs.as_ref().map(passes),
        error: wrong.map(|pair| if lacking { reason(pair) } else { transcript(pair) }),
    })
}

/// Returns a side's standard output, without the words that differ from run to run.
fn shape(side: &Ended) -> Vec<&str> {
    let words = side.stdout.split_inclusive([' ', '\n']);
    let is_number = |word: &str| {
        word.contains(|letter: char| letter.is_ascii_digit())
            || u32::from_str_radix(word.trim_end_matches([',', ' ']), 16).is_ok()
    };
    words.filter(|word| !is_number(word)).collect()
}

fn reason(pair: &[Ended; 2]) -> String {
    let mut lines = pair.iter().rev().flat_map(|side| side.stderr.lines());
    let line = lines.clone().find(|line| line.contains(" lack")).or(lines.next());
    printable(line.unwrap_or_default().trim_start_matches("pingpong: "))
}

fn transcript(pair: &[Ended; 2]) -> String {
    const LINES: usize = 12;
    let mut lines = Vec::new();
    for Ended { line, status, stdout, stderr } in pair {
        let printed: Vec<&str> = stdout.lines().chain(stderr.lines()).collect();
        lines.push(format!("$ {line}"));
        lines.extend(
            printed[printed.len().saturating_sub(LINES)..].iter().map(|line| line.to_string()),
        );
        lines.push(status.map_or("[it was still running]".into(), |status| format!("[{status}]")));
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

impl fmt::Display for CaseResult {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ours = self.passed.map_or("lacking", |passed| if passed { "pass" } else { "FAILED" });
        let theirs =
            self.originals_passed.map_or("-", |passed| if passed { "pass" } else { "fail" });
        writeln!(out, "{ours:<8} {theirs:<10} {}", printable(&self.command))?;
        for line in self.error.as_deref().unwrap_or_default().lines() {
            writeln!(out, "    {line}")?;
        }
        Ok(())
    }
}
