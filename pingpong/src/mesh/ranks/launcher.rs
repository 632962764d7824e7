//! What a launcher tells each process of its job.

use super::hostlist::{self, MAX_HOSTS};
use crate::diagnosis::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct LauncherJob {
    pub rank: usize,
    pub size: usize,
    pub by_slurm: bool,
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
        Ok(Some(Self {
            rank: number(rank, 0, size - 1)?,
            size,
            by_slurm: list == "SLURM_STEP_NODELIST",
            id: IDS.map(|name| variable(name).unwrap_or_default()).join("/"),
            head: hosts.first().cloned(),
            hosts: if hosts.len() == size { hosts } else { Vec::new() },
        }))
    }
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
