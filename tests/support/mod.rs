//! Starting the programs under test, and judging what they print.

// Each suite uses only a part of this module.
#![allow(dead_code)]

mod gpu;
mod mesh;
mod output;
mod process;

pub use process::*;
#[allow(unused_imports)]
pub use {gpu::*, mesh::*, output::*};

use socket2::{Domain, Socket, Type};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

pub const TRANSPORTS: [&str; 4] = ["rc", "uc", "ud", "srq"];
pub const DROP_INS: [&str; 5] = ["rc", "uc", "ud", "srq", "xsrq"];
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const TOOL: &str = env!("CARGO_BIN_EXE_ibv_pingpong");
/// More exchanges than any test has time for.
pub const ENDLESS: &str = "-n 2000000000";
/// Each way in which `ibv_pingpong` sends.
pub const MODES: [(&str, &str); 13] = [
    ("rc", ""),
    ("rc", "--window 9"),
    ("rc", "-N --window 2"),
    ("srq", "-q 5"),
    ("srq", "-q 5 --window 16"),
    ("uc", ""),
    ("uc", "--window 7"),
    ("uc", "--reliable"),
    ("uc", "--reliable --window 5 -m 256"),
    ("ud", ""),
    ("ud", "--window 7"),
    ("ud", "--reliable -s 9000"),
    ("ud", "--reliable -s 0 --window 64"),
];
/// Each way in which `ibv_pingpong` writes or reads: the transport, and what follows `--op`.
pub const ONE_SIDED: [(&str, &str); 7] = [
    ("rc", "write"),
    ("rc", "read"),
    ("rc", "write -N"),
    ("rc", "read -N"),
    ("uc", "write"),
    ("srq", "write -q 3"),
    ("srq", "read -q 3"),
];

/// The other ways to measure.
pub const EXTENDED_MODES: &[&str] = &[
    "rc -e --op fetch-add",
    "rc -e --op compare-swap",
    "rc -e --op fetch-add --window 9 -N",
    "rc -e --op compare-swap --window 9 -N",
    "rc -e -s 1001 -q 5",
    "rc -s 1001 -q 3 --op write",
    "rc -s 1001 --op write --watch",
    "rc -s 1 --op write --watch -q 3",
    "rc -s 64 --op write --watch -N",
    "rc -e -s 1001 -q 5 --window 7",
    "rc -e -s 1001 -q 3 --op write --window 4",
    "rc -e -s 1001 -q 3 --op read",
    "rc -e -q 3 --op fetch-add --window 2",
    "uc -e -s 1001 -q 4",
    "uc -e -s 1001 -q 2 --op write --window 5",
    "ud -e -s 1001 -q 4 --window 5",
    "ud -e -s 3001 -q 2 --reliable",
    "rc -s 1001 --bidirectional --window 9",
    "rc -e -s 1001 --bidirectional --op write -q 2 -N",
    "rc -e -s 1001 --bidirectional --op read --window 4",
    "rc -e --bidirectional --op compare-swap --window 4",
    "srq -e -s 1001 --bidirectional -q 3 --window 16",
    "uc -e -s 1001 --bidirectional --window 4 --reliable",
    "ud -e -s 1001 --bidirectional --window 4 -q 3",
    "srq -e --op fetch-add --window 16 -q 3",
    "rc -e -s 1001 --threads 2",
    "rc -e -s 1001 --threads 3 -q 7 --op write --bidirectional --window 8",
    "rc --cm -e -s 1001 --threads 2 --op read --window 4",
    "ud -e -s 1001 --threads 2 -q 3 --window 4",
    "xrc -s 1001",
    "xrc -e -s 64 -q 3 --op write -N",
    "xrc -s 1001 --op write --watch",
    "xrc -e -s 1001 --bidirectional -q 3 --window 7",
    "xrc -e -s 1001 --op read --window 4",
    "xrc -e --op compare-swap",
    "srq -e --op compare-swap --window 16 -q 3",
    "rc --cm -s 1001",
    "rc --cm -e -s 1001 --op write --bidirectional -q 2",
    "srq --cm -e -s 1001 --op read -q 3",
];

/// Returns the extended modes whose transport this suite's device has.
pub fn extended_modes() -> impl Iterator<Item = &'static str> {
    let transports = DEVICE.report["transports"].as_array().unwrap();
    let has = |mode: &&str| transports.iter().any(|one| mode.starts_with(one.as_str().unwrap()));
    EXTENDED_MODES.iter().copied().filter(has)
}

pub fn ours(transport: &str) -> Line {
    Line::new(TOOL.replace("/ibv_pingpong", &format!("/ibv_{transport}_pingpong")))
}

/// Returns rdma-core's command, wherever our own package may have diverted it.
pub fn original(transport: &str) -> Line {
    let folder = std::env::var("PINGPONG_TEST_ORIGINALS").unwrap_or("/usr/bin".into());
    let path = format!("{folder}/ibv_{transport}_pingpong");
    let is_theirs = |path: &String| {
        std::fs::read(path)
            .is_ok_and(|bytes| !bytes.windows(16).any(|text| text == b"PINGPONG_TIMEOUT"))
    };
    static FOUND: [std::sync::OnceLock<Option<String>>; 5] =
        [const { std::sync::OnceLock::new() }; 5];
    let found = FOUND[DROP_INS.iter().position(|name| *name == transport).unwrap()]
        .get_or_init(|| [format!("{path}.distrib"), path].into_iter().find(is_theirs));
    Line::new(found.as_ref().expect("the originals are the judges: install ibverbs-utils"))
}

/// Returns whether the originals have -U. Those of rdma-core 44 do not.
pub fn original_has_unprotected() -> bool {
    static HAS: LazyLock<bool> =
        LazyLock::new(|| original("rc").arg("-h").run().stdout.contains("  -U"));
    *HAS
}

pub fn tool(arguments: &str) -> Line {
    Line::new(TOOL).args(arguments)
}

pub fn released(path: &str) -> Line {
    let commit = std::env::var("PINGPONG_TEST_RELEASE").expect("`make test-released` names one");
    let path = format!("{ROOT}/target/released/{commit}/target/{path}");
    assert!(std::fs::exists(&path).unwrap(), "{path} is missing: run `make test-released`");
    Line::new(path)
}

pub fn released_tool(arguments: &str) -> Line {
    released("stage/bin/ibv_pingpong").args(arguments)
}

/// Under a bare `cargo test`, make has not yet built the C programs and the installation.
fn make_what_is_missing() {
    static MADE: std::sync::Once = std::sync::Once::new();
    if std::env::var_os("CARGO").is_some() && std::env::var_os("MAKELEVEL").is_none() {
        MADE.call_once(|| {
            let mut make = std::process::Command::new("make");
            // Cargo's variables describe this test, and would make the build start anew.
            for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
                make.env_remove(name);
            }
            make.args(["-s", "-C", ROOT, "check-programs"]).env_remove("LD_PRELOAD");
            assert!(make.status().unwrap().success(), "`make check-programs` failed");
        });
    }
}

/// Reads a file of the project.
pub fn text(path: &str) -> String {
    make_what_is_missing();
    std::fs::read_to_string(format!("{ROOT}/{path}"))
        .unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// Runs a script at the top of the project, and returns what it prints.
pub fn shell(script: &str) -> String {
    make_what_is_missing();
    Line::shell(&format!("set -eo pipefail; cd '{ROOT}'; {script}")).run().passes().stdout
}

pub fn c_program(name: &str) -> Line {
    make_what_is_missing();
    let path = format!("{ROOT}/target/c-tests/{name}");
    assert!(std::fs::exists(&path).unwrap(), "{path} is missing: run `make c-tests`");
    Line::new(path)
}

pub fn unique() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    COUNT.fetch_add(1, Ordering::Relaxed)
}

/// Returns a free port below the ephemeral range, where no client can be given it meanwhile.
pub fn free_port() -> u16 {
    // The probe must not listen. A process that another thread is starting holds it for a moment
    // after we have closed it, and would pass for the server.
    let is_free = |&port: &u16| {
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        probe.set_reuse_address(true).unwrap();
        probe.bind(&SocketAddr::from(([0; 4], port)).into()).is_ok()
    };
    let candidate = |_| 20_000 + ((std::process::id() * 997 + unique()) % 12_000) as u16;
    (0..1000).map(candidate).find(is_free).unwrap()
}

/// Returns how often a sampled test repeats. `PINGPONG_TEST_RUNS` asks for the full series.
pub fn runs(sample: u64) -> u64 {
    std::env::var("PINGPONG_TEST_RUNS").map_or(sample, |text| text.parse().unwrap())
}

pub struct Device {
    pub name: String,
    /// The GID index is -1 on InfiniBand.
    pub gid_index: i64,
    pub report: serde_json::Value,
}

/// The device that this suite was told to test.
pub static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let name = std::env::var("PINGPONG_TEST_DEVICE")
        .expect("this test needs a device in PINGPONG_TEST_DEVICE; `make test` provides one");
    let report =
        tool(&format!("doctor --json -d {name}")).run().passes().json().remove(0)["devices"][0]
            .take();
    Device {
        name,
        gid_index: report["ports"][0]["chosen_gid_index"].as_i64().unwrap_or(-1),
        report,
    }
});

impl Line {
    /// Adds the options for the device and the GID that the originals need.
    pub fn on_device(self) -> Self {
        self.args(&format!("-d {} -g {}", DEVICE.name, DEVICE.gid_index))
    }

    /// Adds the device and the GID index, which the C programs take as their first two arguments.
    pub fn with_device(self) -> Self {
        self.args(&format!("{} {}", DEVICE.name, DEVICE.gid_index))
    }

    /// Runs the command on this test's own fabric, where no other test moves the ports' counters.
    pub fn on_sim(self, options: &str) -> Self {
        thread_local!(static FABRIC: String = format!("test-{}-{}", std::process::id(), unique()));
        self.under(&FABRIC.with(|fabric| format!("{TOOL} sim --fabric {fabric} {options} --")))
    }

    pub fn impatient(self) -> Self {
        self.env("PINGPONG_TIMEOUT", "2")
    }

    pub fn sabotaged(self, how: &str) -> Self {
        self.env("SABOTAGE", how).preloading("sabotage")
    }

    fn preloading(self, name: &str) -> Self {
        make_what_is_missing();
        let preloaded = std::env::var("LD_PRELOAD").unwrap_or_default();
        self.env("LD_PRELOAD", format!("{ROOT}/target/c-tests/{name}.so {preloaded}").trim())
    }
}

/// Returns what tests/c/census.c counts during a client's first `sends`.
pub fn census(server: Line, client: Line, sends: u32) -> serde_json::Value {
    let [_, client] =
        both_pass(server, client.env("CENSUS", &sends.to_string()).preloading("census"));
    serde_json::from_str(&client.stderr).unwrap_or_else(|_| panic!("no census: {client}"))
}

/// Starts a server on a free port, and returns once it listens.
pub fn serve(server: Line) -> (Process, u16) {
    let port = free_port();
    (server.args(&format!("-p {port}")).start().listening(port), port)
}

/// Works like `serve`, for a server that may end before it listens.
pub fn try_serve(server: Line) -> (Process, u16) {
    let port = free_port();
    let mut server = server.args(&format!("-p {port}")).start();
    wait_until("the server listens", || is_listening(port) || server.has_ended());
    (server, port)
}

/// Returns both runs if they pass, or else the first that failed. The peer of a failed run may
/// hang, and is killed.
pub fn try_pair(server: Line, client: Line) -> Result<[Run; 2], Run> {
    let (mut server, port) = try_serve(server);
    if server.has_ended() {
        return Err(server.peek());
    }
    let mut sides = [server, calling(client, port).start()];
    let failed = |run: &Run| run.status.is_some_and(|status| status != 0);
    wait_until("both end, or one fails", || {
        let runs = sides.each_mut().map(Process::peek);
        runs.iter().any(failed) || runs.iter().all(|run| run.status.is_some())
    });
    match sides.each_mut().map(Process::peek) {
        [run, _] | [_, run] if failed(&run) => Err(run),
        runs => Ok(runs),
    }
}

pub fn calling(client: Line, port: u16) -> Line {
    client.args(&format!("-p {port} localhost"))
}

pub fn pair(server: Line, client: Line) -> [Run; 2] {
    let (server, port) = serve(server);
    let client = calling(client, port).run();
    [server.finish_after(&client), client]
}

pub fn both_pass(server: Line, client: Line) -> [Run; 2] {
    pair(server, client).map(Run::passes)
}

/// Starts both sides, and returns them once the run has begun.
pub fn under_way(server: Line, client: Line) -> [Process; 2] {
    let (server, port) = serve(server);
    let client = calling(client, port).start();
    wait_until("the exchange is over", || !is_listening(port));
    std::thread::sleep(std::time::Duration::from_millis(400));
    [server, client]
}
