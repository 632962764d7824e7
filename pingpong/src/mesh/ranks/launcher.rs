//! What a launcher tells each process of its job.

use super::hostlist::{self, MAX_HOSTS};
use crate::diagnosis::{Error, Result, escape};
use sha2::{Digest, Sha256};
use std::net::ToSocketAddrs;
use std::process::Command;

#[derive(Debug, PartialEq)]
pub struct LauncherJob {
    pub rank: usize,
    pub size: usize,
    /// The name that `srun` or a service's list has for this host.
    pub node: Option<String>,
    /// The id distinguishes this job from another job that calls the same head.
    pub id: String,
    /// The host of rank 0.
    pub head: Option<String>,
    /// The host of each rank, or an empty list if the launcher does not provide one.
    pub hosts: Vec<String>,
}

/// Each launcher's variables for the rank, the size and the hosts. A launcher that can run under
/// another one comes first.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "SLURM_JOB_NODELIST"],
    ["PMI_RANK", "PMI_SIZE", "SLURM_STEP_NODELIST"],
    ["RANK", "WORLD_SIZE", "MASTER_ADDR"],
    // A batch script has a rank too, but no step.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST"],
];
const IDS: [&str; 2] = ["SLURM_JOB_ID", "PMIX_NAMESPACE"];
/// A service that runs on each host has no launcher. It finds its place in this list.
const SERVICES_HOSTS: &str = "PINGPONG_MESH_HOSTS";

impl LauncherJob {
    /// Returns `None` if no launcher has started this process.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let is_set = |names: &&[&str; 3]| names[..2].iter().all(|name| variable(name).is_some());
        let Some(&[rank, size, list]) = LAUNCHERS.iter().find(is_set) else { return Ok(None) };
        let number = |name: &str, least: usize, most: usize| {
            let text = variable(name).unwrap_or_default();
            let number = text.trim().parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| Error::bad_value(name, &text, &format!("{least} to {most}")))
        };
        let size = number(size, 2, MAX_HOSTS)?;
        let hosts = hostlist::read(list, &variable(list).unwrap_or_default())?;
        let head = hosts.first().cloned();
        let hosts = if hosts.len() == size { hosts } else { Vec::new() };
        let node = if list == "SLURM_STEP_NODELIST" { variable("SLURMD_NODENAME") } else { None };
        // Slurm may number its tasks in any order, and tells no task where task 0 is. So a rank's
        // number is its node's place in the list.
        let place = hosts.iter().position(|host| Some(host) == node.as_ref());
        Ok(Some(Self {
            rank: place.unwrap_or(number(rank, 0, size - 1)?),
            size,
            node,
            id: IDS.map(|name| variable(name).unwrap_or_default()).join("/"),
            head,
            hosts,
        }))
    }

    /// Returns `None` if this process is no such service. `name` is this host's.
    pub fn of_service(
        variable: impl Fn(&str) -> Option<String>,
        name: &str,
    ) -> Result<Option<Self>> {
        let Some(list) = variable(SERVICES_HOSTS) else { return Ok(None) };
        let hosts = hostlist::read(SERVICES_HOSTS, &list)?;
        if hosts.len() < 2 {
            return Err(Error::bad_value(SERVICES_HOSTS, &list, "at least two hosts"));
        }
        // Either name may have a domain that the other lacks.
        let is_short_for = |short: &str, full: &str| full.split('.').next() == Some(short);
        let is_alike = |host: &String| is_short_for(host, name) || is_short_for(name, host);
        let place = hosts.iter().position(|host| host == name).or(hosts.iter().position(is_alike));
        let rank = place.ok_or_else(|| {
            Error::rule(format!(
                "{SERVICES_HOSTS} does not list {}; add it, or give --name",
                escape(name)
            ))
        })?;
        // Services with different lists would disagree on who has which rank.
        let id = format!("{:x}", Sha256::digest(hosts.join(",")));
        Ok(Some(Self {
            rank,
            size: hosts.len(),
            node: Some(hosts[rank].clone()),
            id,
            head: hosts.first().cloned(),
            hosts,
        }))
    }

    /// Returns what to call for the head. Slurm's name for a node need not resolve, and Slurm then
    /// has a `NodeAddr` for it.
    pub fn head_address(&self) -> Option<String> {
        let name = self.head.as_deref()?;
        let is_own_node = self.rank == 0;
        let is_slurms_only =
            self.node.is_some() && !is_own_node && (name, 0).to_socket_addrs().is_err();
        is_slurms_only.then(|| node_address(name)).flatten().or(self.head.clone())
    }
}

fn node_address(node: &str) -> Option<String> {
    let mut sinfo = Command::new("sinfo");
    sinfo.args(["--noheader", "--all", "--format=%o"]).arg(format!("--nodes={node}"));
    let output = sinfo.output().ok()?.stdout;
    String::from_utf8_lossy(&output).split_whitespace().next().map(Into::into)
}

#[test]
fn each_launcher_is_understood() {
    let read = |variables: &str| {
        let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        let job =
            LauncherJob::read(|name| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into()));
        job.ok().map(|job| job.map(|job| (job.rank, job.size, job.head, job.hosts.len())))
    };
    let job = |rank, size, head: Option<&str>, named| {
        Some(Some((rank, size, head.map(Into::into), named)))
    };
    let step = "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=g[02-04] \
        SLURM_JOB_NODELIST=g[01-04]";
    for (variables, expected) in [
        (step.into(), job(2, 3, Some("g02"), 3)),
        (format!("{step} SLURMD_NODENAME=g02"), job(0, 3, Some("g02"), 3)),
        (format!("{step} SLURMD_NODENAME=g03 PMI_RANK=0 PMI_SIZE=3"), job(1, 3, Some("g02"), 3)),
        (
            format!("{step} OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4"),
            job(3, 4, Some("g01"), 4),
        ),
        ("PMI_RANK=1 PMI_SIZE=8".into(), job(1, 8, None, 0)),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=job-0.job".into(), job(0, 2, Some("job-0.job"), 0)),
        ("SLURM_PROCID=0 SLURM_NTASKS=64".into(), Some(None)),
        ("RANK=2 WORLD_SIZE=2".into(), None),
        ("RANK=0 WORLD_SIZE=1".into(), None),
        ("RANK=0 WORLD_SIZE=99999999999".into(), None),
    ] {
        assert_eq!(read(&variables), expected, "{variables}");
    }
}

#[test]
fn a_service_finds_its_place_in_the_list() {
    let job =
        |list: &str, name| LauncherJob::of_service(|_| Some(list.into()), name).ok().flatten();
    let rank = |list, name| job(list, name).map(|job| job.rank);
    assert_eq!(rank("gpu[01-12]", "gpu10"), Some(9));
    assert_eq!(rank("gpu[01-12]", "gpu10.example.org"), Some(9));
    assert_eq!(rank("gpu[01-12].example.org", "gpu10"), Some(9));
    assert_eq!(rank("gpu.a,gpu.b", "gpu.b"), Some(1));
    assert_eq!([rank("gpu[01-12]", "gpu1"), rank("gpu1", "gpu1")], [None; 2]);
    assert_ne!(job("a,b", "a").unwrap().id, job("b,a", "a").unwrap().id);
}
