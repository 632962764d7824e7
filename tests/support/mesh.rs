//! Meshes on the software device, and what any mesh concludes.

use super::{Line, ROOT, Run, TOOL, tool, unique};
use serde_json::Value;
use std::path::PathBuf;

pub const KEY: &str = "PINGPONG_MESH_KEY";

/// Options for hosts that share this machine's cores.
pub const LIGHT: &str = "-e --duration 5ms -n 200";

/// The software device's options for cables that are the bottleneck, however busy this machine is.
pub const SLOW_CABLES: &str = "--fault sim0:rate=4M";
/// A mesh's options for so little traffic that `SLOW_CABLES` carry it in a second.
pub const FEW_BYTES: &str = "-n 2 -s 1k";

/// Returns the command for a mesh of `hosts` hosts from gpu1 on, which all have these options of
/// the software device.
pub fn mesh_on_sim(hosts: u8, sim_options: &str) -> Line {
    through_ssh(hosts, sim_options).args(LIGHT)
}

pub fn monitor_on_sim(hosts: u8, sim_options: &str) -> Line {
    through_ssh(hosts, sim_options).arg("--monitor")
}

pub fn through_ssh(hosts: u8, sim_options: &str) -> Line {
    let sim = format!("{TOOL} sim --fabric mesh-{}-{} {sim_options}", std::process::id(), unique());
    tool(&format!("mesh --hosts gpu[1-{hosts}] --ssh {ROOT}/tests/mesh/ssh")).env("MESH_SIM", &sim)
}

impl Line {
    pub fn with_fault(self, host: &str, fault: &str) -> Self {
        self.env(&format!("MESH_{host}"), &format!("--fault {fault}"))
    }
}

#[track_caller]
pub fn verdict(run: &Run) -> Value {
    let last = run.json().pop().unwrap_or_default();
    assert_eq!(last["type"], "verdict", "{run}");
    last
}

/// Returns each suspect as its code, followed by its host and device if it has them.
#[track_caller]
pub fn suspects(run: &Run) -> Vec<String> {
    let words = |suspect: &Value| {
        let fields = ["code", "host", "device"].iter().filter_map(|name| suspect[name].as_str());
        fields.collect::<Vec<_>>().join(" ")
    };
    verdict(run)["suspects"].as_array().unwrap().iter().map(words).collect()
}

/// A temporary folder, which is removed on drop.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new() -> Self {
        let path = std::env::temp_dir().join(format!(
            "pingpong-folder-{}-{}",
            std::process::id(),
            unique()
        ));
        std::fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }

    /// Returns a file's text, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, text: &str) -> String {
        std::fs::write(self.path(name), text).map(|()| self.path(name)).unwrap()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

/// Returns the ranks of a Kubernetes job, with these names.
pub fn job(names: &[&str], options: &str) -> Vec<Line> {
    job_on(names, options, "")
}

/// Returns the ranks of a job in which every link is bad.
pub fn failing_job(names: &[&str], options: &str) -> Vec<Line> {
    job_on(names, options, "--fault sim0:path-mtu=1024")
}

fn job_on(names: &[&str], options: &str, sim_options: &str) -> Vec<Line> {
    let port = super::free_port();
    let rank = |(name, number): (&&str, u8)| {
        tool(&format!("mesh {LIGHT} -p {port} {options} --name"))
            .arg(name)
            .on_sim(&format!("--host {number} {sim_options}"))
            .env("RANK", &number.to_string())
            .env("WORLD_SIZE", &names.len().to_string())
            .env("MASTER_ADDR", "localhost")
            .env(KEY, "of this test")
    };
    names.iter().zip(0..).map(rank).collect()
}

/// Returns the head's run. The other ranks must pass.
pub fn run_job(ranks: Vec<Line>) -> Run {
    let mut ranks: Vec<_> = ranks.into_iter().map(Line::start).collect();
    let head = ranks.remove(0).finish();
    for rank in ranks {
        assert_eq!(rank.finish_after(&head).passes().stdout, "");
    }
    head
}

/// Names that mean something to a page, a terminal or a metric.
pub const HOSTILE: [&str; 3] = [
    "</script><img src=x onerror=document.title='owned'>",
    "a\x1b[2J\n\u{202e}b",
    "x\"} 1\\ <!-- DATA",
];

pub fn events(run: &Run) -> Vec<Value> {
    run.json().into_iter().filter(|line| line["type"] == "event").collect()
}

pub fn has_printed(head: &mut super::Process, text: &str) {
    super::wait_until(text, || head.peek().stdout.contains(text) || head.has_ended());
    assert!(!head.has_ended(), "{}", head.peek());
}
