//! Other people's programs and tests, unmodified, on sim0.

#[path = "../support/mod.rs"]
mod support;

mod launchers;
mod metrics;
mod middleware;
mod page;
mod perftest;
mod pyverbs;
mod rdma_core;
mod routes;

use std::fs;
use support::*;

/// A fabric of a test's own.
struct Fabric {
    link: &'static str,
    gid_index: u8,
    number: u32,
}

/// How a server shows that its client may start.
#[derive(Clone, Copy)]
enum Listens {
    Tcp,
    Cm,
}

impl Fabric {
    fn infiniband() -> Self {
        Self { link: "ib", gid_index: 0, number: unique() }
    }

    fn both() -> [Self; 2] {
        [Self::infiniband(), Self { link: "roce", gid_index: 3, number: unique() }]
    }

    fn run(&self, line: Line) -> Line {
        let Self { link, number, .. } = self;
        // libfabric loads PSM, whose signal handlers would turn a crash into a hang.
        line.env("IPATH_NO_BACKTRACE", "1")
            .env("HFI_NO_BACKTRACE", "1")
            .on_sim(&format!("--link {link} --fabric outside-{}-{number}", std::process::id()))
    }

    fn command(&self, words: &str) -> Line {
        self.run(Line::new("env").args(words))
    }

    /// Returns the server and its client's run. `PORT` in either command stands for a free port.
    fn call(&self, listens: Listens, server: &str, client: &str) -> (Process, Run) {
        let port = free_port();
        let [server, client] =
            [server, client].map(|words| self.command(&words.replace("PORT", &port.to_string())));
        let mut server = server.start();
        wait_until("the server listens", || {
            server.has_ended()
                || match listens {
                    Listens::Tcp => is_listening(port),
                    Listens::Cm => has_thread(&server, "sim0-cm\n"),
                }
        });
        assert!(!server.has_ended(), "{}", server.peek());
        (server, client.run().passes())
    }

    /// Works like `call`, for a server that ends with its client.
    fn pair(&self, listens: Listens, server: &str, client: &str) -> Run {
        let (server, client) = self.call(listens, server, client);
        server.finish_after(&client).passes();
        client
    }
}

fn has_thread(process: &Process, name: &str) -> bool {
    let tasks = fs::read_dir(format!("/proc/{}/task", process.id())).into_iter().flatten();
    tasks
        .flatten()
        .any(|task| fs::read_to_string(task.path().join("comm")).is_ok_and(|own| own == name))
}

/// Requires a row of figures that begins with these words.
#[track_caller]
fn has_row(run: Run, start: &[&str]) {
    let is_it = |row: &str| row.split_whitespace().collect::<Vec<_>>().starts_with(start);
    assert!(run.stdout.lines().any(is_it), "no row {start:?} from {run}");
}
