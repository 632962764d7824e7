//! A mesh ends whatever becomes of its hosts, and leaves nothing running.

use crate::support::*;

/// Starts a mesh of four hosts and waits for its first round. Returns the head and the ranks'
/// process ids.
fn start_mesh(options: &str) -> (Process, [i32; 4]) {
    let folder = Folder::new();
    // The stand-in for ssh and the simulator both exec, so the rank keeps this process id.
    let mesh = mesh_on_sim(4, "").env("MESH_BEFORE", &format!("echo $$ >{}", folder.path("$host")));
    let head = mesh.args("--json --timeout 3").args(options).start();
    let id = |host| folder.read(&format!("gpu{host}")).trim().parse::<i32>().ok();
    // A rank's only TCP connection goes to its partner in a test.
    let is_testing = |id: i32| {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let connected = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let own = Line::new("ls").args(&format!("-l /proc/{id}/fd")).run().stdout;
        connected
            .filter(|row| row[3] == "01")
            .any(|row| own.contains(&format!("socket:[{}]", row[9])))
    };
    wait_until("a round has begun", || (1..=4).all(|host| id(host).is_some_and(is_testing)));
    (head, [1, 2, 3, 4].map(|host| id(host).unwrap()))
}

fn all_end(ranks: [i32; 4]) {
    let runs =
        |id: &i32| std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| !line.is_empty());
    wait_until("the ranks have ended", || !ranks.iter().any(runs));
}

#[test]
fn a_host_that_never_starts_is_absent() {
    let before = "case $host in gpu2) echo 'ssh: No route to host' >&2; exit 255;; \
        gpu4) echo Banner >&2; exec sleep 999;; \
        *) seq 30000 >&2; printf 'Welcome!\\n{\"unfinished';; esac";
    let run =
        mesh_on_sim(5, "").env("MESH_BEFORE", before).args("--start-timeout 8").run().fails(&[]);
    run.prints(&[
        "gpu2: absent: the rank did not start; the last line on stderr was \
         \"ssh: No route to host\"",
        "gpu4: absent: the rank did not start within 8 s\n",
        "3 of 10 links are good, and 7 were not tested",
    ]);
}

#[test]
fn a_host_that_dies_or_hangs_is_absent_and_the_rest_are_tested() {
    for signal in ["-KILL", "-STOP"] {
        let (head, ranks) = start_mesh("--duration 500ms");
        Line::shell(&format!("kill {signal} {}", ranks[2])).run().passes();
        let run = head.finish().fails(&[]);
        assert_eq!(suspects(&run), ["absent gpu3"], "{run}");
        assert!(verdict(&run)["good"].as_u64() >= Some(3), "{run}");
        all_end(ranks);
    }
}

#[test]
fn the_ranks_end_with_their_head() {
    let (mut head, ranks) = start_mesh("--duration 1h");
    head.signal(libc::SIGKILL);
    all_end(ranks);
}

#[test]
fn a_launchers_ranks_end_when_their_head_dies_or_hangs() {
    for signal in [libc::SIGKILL, libc::SIGSTOP] {
        let ranks = job(&["a", "b"], "--duration 1h --timeout 1");
        let [mut head, rank] = [0, 1].map(|rank| ranks[rank].clone().start());
        // One thread reads the head's messages, and another is the worker of a port.
        wait_until("the rank has been welcomed", || rank.status("Threads") >= 3);
        head.signal(signal);
        rank.finish().cannot_judge(&["the mesh's head has gone"]);
    }
}

#[test]
fn an_interrupt_reports_what_there_is() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let (mut head, ranks) = start_mesh("--duration 1h");
        head.signal(signal);
        let run = head.finish().cannot_judge(&[]);
        let verdict = verdict(&run);
        assert!(
            verdict["complete"] == false && verdict["untested"] == 6 && suspects(&run).is_empty(),
            "{run}"
        );
        all_end(ranks);
    }
}

#[test]
fn a_head_that_was_stopped_says_so_and_blames_no_host() {
    let (mut head, ranks) = start_mesh("--duration 1h --timeout 1");
    head.signal(libc::SIGSTOP);
    all_end(ranks);
    head.signal(libc::SIGCONT);
    let run = head.finish().cannot_judge(&[]).prints(&["the head was stopped or starved of CPU"]);
    assert!(suspects(&run).is_empty() && verdict(&run)["complete"] == false, "{run}");
}

#[test]
fn a_mesh_that_no_host_joins_has_tested_nothing() {
    let run = mesh_on_sim(2, "").env("MESH_BEFORE", "exit 255").run().cannot_judge(&[]);
    assert!(
        run.stdout.starts_with("INCONCLUSIVE: there is no link to test\ngpu1: absent"),
        "{run}"
    );
}
