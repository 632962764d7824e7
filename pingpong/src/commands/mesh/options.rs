//! The mesh's options.

use super::outputs::OutputOptions;
use super::provenance;
use super::rules::RuleOptions;
use crate::causes::host_checks::Inspection;
use crate::commands::doctor::read_expected;
use crate::commands::files;
use crate::commands::options::{self, MESH, value};
use crate::commands::units::{self, integer};
use crate::diagnosis::{Error, Result};
use crate::measure::LinkTestSpec;
use crate::mesh::load::pass::LoadPattern;
use crate::mesh::ranks::channel::RankSetup;
use crate::mesh::ranks::hostlist::{self, Hosts};
use crate::mesh::schedule::Scope;
use crate::mesh::thresholds::{LinkLimits, MONITORS_MAX_LOSS, MinBandwidth, WriteOptions};
use crate::settings::Settings;
use getopts::Matches;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

const MAX_HOSTFILE_BYTES: u64 = 16 << 20;
/// The forwarding tables of 500 switches with 10,000 LIDs take about 400 MB.
/// One QP fills a link with writes of this size.
const DEFAULT_SIZE: u32 = 64 << 10;

#[derive(Clone, Copy)]
pub enum MeshMode {
    Once,
    Soak(Duration),
    Monitor,
}

pub struct Asked {
    pub as_rank: bool,
    pub hosts: Option<Vec<String>>,
    pub only: Vec<String>,
    pub mode: MeshMode,
    pub listen: Option<SocketAddr>,
    pub ssh: Vec<String>,
    pub head: Option<String>,
    pub port: u16,
    pub bind: Option<IpAddr>,
    pub name: Option<String>,
    pub start_timeout: Duration,
    pub setup: RankSetup,
    pub scope: Scope,
    pub limits: LinkLimits,
    pub rules: RuleOptions,
    pub expect: Vec<String>,
    pub outputs: OutputOptions,
    pub command: String,
}

impl Asked {
    /// Returns `None` after showing the help.
    pub fn read(arguments: &[OsString]) -> Result<Option<Self>> {
        let Some(matches) = MESH.parse("mesh", arguments)? else { return Ok(None) };
        let given = |name| matches.opt_present(name);
        let last = |name| options::last(&matches, name);
        let hosts = read_hosts(&matches)?;
        let spec = read_spec(&matches)?;
        Error::first_of([
            (
                hosts.is_some() && ["head", "port", "bind", "name"].into_iter().any(given),
                "--head, --port, --bind and --name are for a launcher's jobs, not for --hosts",
            ),
            (hosts.is_none() && given("ssh"), "--ssh needs --hosts or --hostfile"),
            (hosts.as_ref().is_some_and(|hosts| hosts.len() < 2), "a mesh needs two hosts or more"),
        ])?;
        let words = |text: &str| shlex::split(text).filter(|words| !words.is_empty());
        let port = |text: &str| integer(text).filter(|&port| port > 0);
        let listen = |text: &str| {
            port(text).map(|port| (Ipv4Addr::LOCALHOST, port).into()).or(text.parse().ok())
        };
        let inspection = Inspection {
            choice: options::read_devices(&matches)?,
            only_port: value(&matches, "ib-port", "1 to 255", |text| {
                integer(text).filter(|&port| port > 0)
            })?,
            expected: read_expected(&matches.opt_strs("expect"))?,
            gpu: options::read_gpu(&matches)?,
        };
        let setup = RankSetup {
            inspection,
            spec,
            first_tcp_port: value(&matches, "rank-port", "1 to 65535", port)?,
        };
        Ok(Some(Self {
            as_rank: given("rank"),
            hosts,
            only: read_only(&matches)?,
            mode: read_mode(&matches)?,
            listen: value(&matches, "listen", "a port, or ADDRESS:PORT", listen)?,
            ssh: value(&matches, "ssh", "a command", words)?.unwrap_or(vec!["ssh".into()]),
            head: last("head"),
            port: value(&matches, "port", "1 to 65535", port)?.unwrap_or(18516),
            bind: value(&matches, "bind", "an IP address", |text| text.parse().ok())?,
            name: last("name"),
            start_timeout: seconds(&matches, "start-timeout", 60)?,
            setup,
            scope: Scope {
                quick: given("quick"),
                cross_rail: given("cross-rail"),
                flow_seed: (spec.settings.flow_label == 0).then_some(0),
            },
            limits: read_limits_and_loads(&matches, &spec)?,
            rules: RuleOptions::read(&matches),
            expect: matches.opt_strs("expect"),
            outputs: OutputOptions::read(&matches),
            command: provenance::command_line("mesh", arguments),
        }))
    }
}

/// Replaces the limits that the options give.
pub fn read_limits(matches: &Matches, limits: &mut LinkLimits) -> Result<()> {
    // A bare 0.5 could mean half or half a percent.
    let percentage = |text: &str| {
        let share = units::fraction(text).filter(|&share| text.ends_with('%') && share > 0.0);
        share.map(|share| share as f32)
    };
    let margin = |text: &str| percentage(text).filter(|&share| share < 1.0);
    let min_bandwidth = |text: &str| match units::megabits(text) {
        Some(rate) => Some(MinBandwidth::MbitPerS(rate as f32)),
        None => percentage(text).map(MinBandwidth::Share),
    };
    let rate_or_share = "a rate in bits a second such as 370G, or a share such as 92%";
    let max_rtt = value(matches, "max-rtt", "a time such as 8us", |text| units::time(text, 1e-6))?;
    limits.max_rtt_ns = max_rtt.map(|time| time.as_nanos() as f32).or(limits.max_rtt_ns);
    limits.min_share =
        value(matches, "min-share", "a percentage such as 90%", percentage)?.or(limits.min_share);
    limits.margin =
        value(matches, "margin", "a percentage such as 7%", margin)?.unwrap_or(limits.margin);
    limits.min_bandwidth =
        value(matches, "min-bw", rate_or_share, min_bandwidth)?.or(limits.min_bandwidth);
    limits.max_loss = read_max_loss(matches)?.unwrap_or(limits.max_loss);
    // A rate alone that a CPU has lowered would make every share seem larger.
    if limits.min_share.is_some() && limits.writes.are_verified {
        return Err(Error::rule("--min-share needs the rates of a run without -c or --threads"));
    }
    Ok(())
}

fn read_max_loss(matches: &Matches) -> Result<Option<f64>> {
    value(matches, "max-loss", "0 to 1, or a percentage", units::fraction)
}

fn read_limits_and_loads(matches: &Matches, spec: &LinkTestSpec) -> Result<LinkLimits> {
    let pattern = |name: String| {
        name.parse()
            .map_err(|_| Error::bad_value("--load", &name, "bisection, all-to-all or incast"))
    };
    let mut limits = LinkLimits {
        loads: options::list(matches, "load").into_iter().map(pattern).collect::<Result<_>>()?,
        max_loss: if matches.opt_present("monitor") { MONITORS_MAX_LOSS } else { 0.0 },
        needs_gpus: matches.opt_present("gpu"),
        writes: WriteOptions {
            are_small: spec.settings.size < DEFAULT_SIZE,
            are_verified: spec.settings.check,
            have_threads: spec.threads > Some(1),
        },
        ..LinkLimits::default()
    };
    read_limits(matches, &mut limits)?;
    // A limit must have something to judge.
    if limits.min_share.is_some() && !limits.loads.contains(&LoadPattern::AllToAll) {
        limits.loads.insert(LoadPattern::Bisection);
    }
    Ok(limits)
}

fn seconds(matches: &Matches, name: &str, default: u64) -> Result<Duration> {
    let time = value(matches, name, "a time such as 30 or 2m", |text| units::time(text, 1.0))?;
    Ok(time.unwrap_or(Duration::from_secs(default)))
}

fn read_mode(matches: &Matches) -> Result<MeshMode> {
    /// A monitor times nothing, and has no last verdict.
    #[rustfmt::skip]
    const NOT_FOR_A_MONITOR: [&str; 19] = [
        "soak", "only", "quick", "load", "margin", "min-bw", "min-share", "max-rtt", "baseline",
        "json-file", "report", "csv", "size", "duration", "iters", "chk", "threads", "num-qp", "gpu",
    ];
    if matches.opt_present("monitor") {
        return match NOT_FOR_A_MONITOR.into_iter().find(|name| matches.opt_present(name)) {
            Some(name) => Err(Error::rule(format!(
                "--monitor only counts lost probes, so it has no --{name}"
            ))),
            None => Ok(MeshMode::Monitor),
        };
    }
    Error::first_of([(matches.opt_present("listen"), "--listen needs --monitor")])?;
    // A bare 12 would be seconds, which nobody means here.
    let with_unit = |text: &str| {
        let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
        if has_unit { units::time(text, 1.0) } else { None }
    };
    let soak = value(matches, "soak", "a time with its unit, such as 30m or 12h", with_unit)?;
    Ok(soak.map_or(MeshMode::Once, MeshMode::Soak))
}

fn read_only(matches: &Matches) -> Result<Vec<String>> {
    let mut hosts = Hosts::default();
    for list in matches.opt_strs("only") {
        hostlist::add_typed(&mut hosts, "--only", &list)?;
    }
    Error::first_of([(
        matches.opt_present("only") && hosts.in_order.is_empty(),
        "--only names no host",
    )])?;
    Ok(hosts.in_order)
}

fn read_hosts(matches: &Matches) -> Result<Option<Vec<String>>> {
    let mut hosts = Hosts::default();
    for list in matches.opt_strs("hosts") {
        hostlist::add_typed(&mut hosts, "--hosts", &list)?;
    }
    for path in matches.opt_strs("hostfile") {
        hostlist::add_file(
            &mut hosts,
            &path,
            &files::read_text("a host file", path.as_ref(), MAX_HOSTFILE_BYTES)?,
        )?;
    }
    let is_given = matches.opt_present("hosts") || matches.opt_present("hostfile");
    Ok(is_given.then_some(hosts.in_order))
}

fn read_spec(matches: &Matches) -> Result<LinkTestSpec> {
    let count = |text: &str| integer(text).filter(|&count| count > 0);
    let level = |text: &str| integer(text).filter(|&level| level < 16);
    let duration =
        value(matches, "duration", "a time such as 100ms or 2s", |text| units::time(text, 1.0))?;
    let mut settings = Settings {
        size: value(matches, "size", "a size such as 64k", units::bytes)?.unwrap_or(DEFAULT_SIZE),
        check: matches.opt_present("chk") || matches.opt_present("threads"),
        events: matches.opt_present("events"),
        service_level: value(matches, "sl", "0 to 15", level)?.unwrap_or(0),
        ..Settings::default()
    };
    options::read_path(matches, &mut settings)?;
    let spec = LinkTestSpec {
        settings,
        duration: duration.unwrap_or(Duration::from_millis(100)),
        datagrams: value(matches, "iters", "1 to 1000000", |text| {
            count(text).filter(|&count| count <= 1_000_000)
        })?
        .unwrap_or(1000),
        max_loss: read_max_loss(matches)?.unwrap_or(0.0),
        gid_index: value(matches, "gid-idx", "0 to 255", integer::<u8>)?.map(Into::into),
        mtu: value(matches, "mtu", "256, 512, 1024, 2048 or 4096", units::bytes)?,
        qps: value(matches, "num-qp", "1 to 255", integer)?,
        threads: value(matches, "threads", "a count", integer)?,
        threads_use_events: false,
        cm: matches.opt_present("cm"),
        strict_ordering: matches.opt_present("no-relaxed-ordering"),
        timeout: seconds(matches, "timeout", 10)?,
    };
    spec.validate()?;
    Ok(spec)
}
