//! The mesh's options.

use crate::commands::arguments::{parse, value};
use crate::commands::files;
use crate::commands::units::{self, integer};
use crate::diagnosis::{Error, Result};
use crate::measure::Regimen;
use crate::mesh::judge::Criteria;
use crate::mesh::ranks::hostlist;
use crate::mesh::schedule::Scope;
use getopts::{Matches, Options};
use std::ffi::OsString;
use std::io::Read;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

const MAX_HOSTFILE_BYTES: u64 = 16 << 20;

const BRIEF: &str = "\
Usage: srun|mpirun ... ibv_pingpong mesh [OPTIONS]    with one task on each host
       ibv_pingpong mesh --hosts LIST [OPTIONS]       through ssh

Tests every link of a cluster, and names the parts that are at fault.";

#[rustfmt::skip]
const OPTIONS: [(&str, &str, &str, &str); 28] = [
    ("", "hosts", "LIST", "start on these hosts through ssh, as in gpu[01-64]"),
    ("", "hostfile", "FILE", "the same, for those in a file"),
    ("d", "ib-dev", "DEV", "test only these devices or interfaces; may repeat"),
    ("", "quick", "", "four rounds, which find any one bad port"),
    ("", "cross-rail", "", "also join each port to every other rail"),
    ("", "min-bw", "RATE", "a link is slow below this many bits a second: 370G"),
    ("", "max-rtt", "TIME", "or if its median round trip is longer: 8 (microseconds)"),
    ("", "max-loss", "P", "a link may lose this share of datagrams (default 0)"),
    ("", "baseline", "FILE", "a link is slow beside its figures in this earlier --json"),
    ("", "json", "", "print a JSON object for each link, and one for the verdict"),
    ("", "report", "FILE", "write a page with a heat map for each rail"),
    ("", "prometheus", "FILE", "write a text file for node_exporter"),
    ("s", "size", "SIZE", "bytes in a timed write (default 64k)"),
    ("", "duration", "TIME", "time each direction this long (default 100ms)"),
    ("n", "iters", "N", "datagrams each way, to count losses (default 1000)"),
    ("c", "chk", "", "verify the timed writes too, which may slow them"),
    ("e", "events", "", "sleep between completions"),
    ("g", "gid-idx", "N", "this GID index on every port"),
    ("l", "sl", "N", "service level (default 0)"),
    ("", "tclass", "N", "traffic class: DSCP times 4, plus ECN (default 0)"),
    ("", "head", "HOST", "the host of rank 0, where the launcher does not tell it"),
    ("p", "port", "PORT", "the head's TCP port under a launcher (default 18516)"),
    ("", "bind", "ADDRESS", "the head listens on this address only"),
    ("", "name", "NAME", "call this host so, under a launcher"),
    ("", "ssh", "COMMAND", "in place of ssh, as in 'ssh -l root'"),
    ("", "timeout", "SECONDS", "give up on a host or a step that is silent this long (default 10)"),
    ("", "start-timeout", "SECONDS", "wait this long for the hosts to start (default 60)"),
    ("", "rank", "", "what --hosts runs on each host"),
];

pub struct Asked {
    pub as_rank: bool,
    pub hosts: Option<Vec<String>>,
    pub ssh: Vec<String>,
    pub head: Option<String>,
    pub port: u16,
    pub bind: Option<IpAddr>,
    pub name: Option<String>,
    pub start_timeout: Duration,
    pub devices: Vec<String>,
    pub regimen: Regimen,
    pub scope: Scope,
    pub criteria: Criteria,
    pub baseline: Option<PathBuf>,
    pub json: bool,
    pub report: Option<PathBuf>,
    pub prometheus: Option<PathBuf>,
}

impl Asked {
    /// `None` after showing the help.
    pub fn read(arguments: &[OsString]) -> Result<Option<Self>> {
        let mut options = Options::new();
        for (short, long, value, help) in OPTIONS {
            match value {
                "" => options.optflagmulti(short, long, help),
                _ => options.optmulti(short, long, help, value),
            };
        }
        let Some(matches) = parse(options, BRIEF, arguments, 0)? else { return Ok(None) };
        let (given, last) = (|name| matches.opt_present(name), |name| matches.opt_strs(name).pop());
        let (hosts, regimen) = (read_hosts(&matches)?, read_regimen(&matches)?);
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
        let min_bw =
            value(&matches, "min-bw", "a rate in bits a second, such as 370G", units::megabits)?;
        let max_rtt =
            value(&matches, "max-rtt", "a time such as 8us", |text| units::time(text, 1e-6))?;
        Ok(Some(Self {
            as_rank: given("rank"),
            hosts,
            ssh: value(&matches, "ssh", "a command", words)?.unwrap_or(vec!["ssh".into()]),
            head: last("head"),
            port: value(&matches, "port", "1 to 65535", port)?.unwrap_or(18516),
            bind: value(&matches, "bind", "an IP address", |text| text.parse().ok())?,
            name: last("name"),
            start_timeout: seconds(&matches, "start-timeout", 60)?,
            devices: matches
                .opt_strs("ib-dev")
                .iter()
                .flat_map(|list| list.split(','))
                .map(Into::into)
                .collect(),
            regimen,
            scope: Scope { quick: given("quick"), cross_rail: given("cross-rail") },
            criteria: Criteria {
                min_mbit_per_s: min_bw.map(|rate| rate as f32),
                max_rtt_ns: max_rtt.map(|time| time.as_nanos() as f32),
                max_loss: regimen.max_loss,
                ..Criteria::default()
            },
            baseline: last("baseline").map(Into::into),
            json: given("json"),
            report: last("report").map(Into::into),
            prometheus: last("prometheus").map(Into::into),
        }))
    }
}

fn seconds(matches: &Matches, name: &str, default: u64) -> Result<Duration> {
    let time = value(matches, name, "a time such as 30 or 2m", |text| units::time(text, 1.0))?;
    Ok(time.unwrap_or(Duration::from_secs(default)))
}

fn read_hosts(matches: &Matches) -> Result<Option<Vec<String>>> {
    let mut lists = matches.opt_strs("hosts");
    let source = if lists.is_empty() { "--hostfile" } else { "--hosts" };
    for path in matches.opt_strs("hostfile") {
        let mut bytes = Vec::new();
        let read = std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_HOSTFILE_BYTES + 1).read_to_end(&mut bytes));
        crate::diagnosis::over_limit(
            "the bytes of a host file",
            read.map_err(files::failure("read", path.as_ref()))? as u64,
            MAX_HOSTFILE_BYTES,
        )?;
        Error::first_of([(bytes.contains(&0), "--hostfile is not plain text; save it as UTF-8")])?;
        lists.push(String::from_utf8_lossy(&bytes).into_owned());
    }
    (!lists.is_empty()).then(|| hostlist::read(source, &lists.join("\n"))).transpose()
}

fn read_regimen(matches: &Matches) -> Result<Regimen> {
    let count = |text: &str| integer(text).filter(|&count| count > 0);
    let level = |text: &str| integer(text).filter(|&level| level < 16);
    let duration =
        value(matches, "duration", "a time such as 100ms or 2s", |text| units::time(text, 1.0))?;
    let regimen = Regimen {
        size: value(matches, "size", "a size such as 64k", units::bytes)?.unwrap_or(64 << 10),
        duration: duration.unwrap_or(Duration::from_millis(100)),
        check: matches.opt_present("chk"),
        datagrams: value(matches, "iters", "1 to 1000000", |text| {
            count(text).filter(|&count| count <= 1_000_000)
        })?
        .unwrap_or(1000),
        max_loss: value(matches, "max-loss", "0 to 1, or a percentage", units::fraction)?
            .unwrap_or(0.0),
        events: matches.opt_present("events"),
        gid_index: value(matches, "gid-idx", "0 to 255", integer::<u8>)?.map(Into::into),
        traffic_class: value(matches, "tclass", "0 to 255", integer)?.unwrap_or(0),
        service_level: value(matches, "sl", "0 to 15", level)?.unwrap_or(0),
        timeout: seconds(matches, "timeout", 10)?,
    };
    regimen.validate().map(|()| regimen)
}
