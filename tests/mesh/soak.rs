//! `--soak` and `--only`.

use crate::support::*;

/// A busy test machine must not make a port slow.
fn soak(length: &str) -> Line {
    mesh_on_sim(3, "").args(&format!("--soak {length} --margin 99% -n 20 -s 4k"))
}

#[test]
fn a_clean_soak_passes_and_can_be_reported_again() {
    let folder = Folder::new();
    let saved = folder.path("saved");
    let run = soak("2s").args(&format!("--load incast --json-file {saved}")).run().passes();
    let run = run.prints(&["PASS: ", " found every link good", "The soak has verified "]);
    assert_eq!(tool("report").arg(&saved).run().passes().stdout, run.stdout);
    let again = tool("report").arg(&saved).args("--min-bw 1k").run();
    again.cannot_judge(&[]).prints(&["only the last pass was judged"]);
    soak("12").run().cannot_judge(&["a time with its unit"]);
}

#[test]
fn a_flap_is_told_at_once_and_fails_the_soak_long_after() {
    let folder = Folder::new();
    let [saved, metrics] = ["saved", "metrics"].map(|name| folder.path(name));
    let flap = "sim0:down@2s --fault sim0:up@2100ms";
    let mesh = soak("1h")
        .with_fault("gpu2", flap)
        .args(&format!("--json-file {saved} --prometheus {metrics}"));
    let mut head = mesh.start();
    has_printed(&mut head, "gpu2 sim0 came up");
    wait_until("a later pass is good", || {
        let text = folder.read("metrics");
        text.contains("code=\"flap\"") && text.contains("links{state=\"good\"} 3")
    });
    assert!(folder.read("metrics").contains("pingpong_mesh_pass 0"));
    head.signal(libc::SIGINT);
    head.finish()
        .fails(&[])
        .prints(&["was cut short", "gpu2 sim0 (rail 0): flap: was down once: at "]);

    let again = tool("report --json").arg(&saved).run().fails(&[]);
    assert_eq!(suspects(&again), ["flap gpu2 sim0"]);
    let kinds: Vec<_> = events(&again).iter().map(|event| event["event"].clone()).collect();
    assert_eq!(kinds[..3], ["port_down", "port_up", "suspect"]);
}

#[test]
fn a_soak_that_is_cut_short_does_not_pass() {
    let folder = Folder::new();
    let mut head = soak("1h").arg("--prometheus").arg(&folder.write("metrics", "")).start();
    wait_until("a pass has ended", || folder.read("metrics").contains("pingpong_mesh_passes "));
    let so_far = folder.read("metrics");
    assert!(so_far.contains("unfinished 1") && !so_far.contains("pingpong_mesh_pass "), "{so_far}");
    head.signal(libc::SIGTERM);
    head.finish().cannot_judge(&[]).prints(&["INCONCLUSIVE: ", "the soak of 1h was cut short"]);
}

#[test]
fn a_rank_on_the_software_device_holds_no_link_for_each_peer() {
    let folder = Folder::new();
    let mesh = mesh_on_sim(8, "").env("MESH_BEFORE", &format!("echo $$ >{}$host", folder.path("")));
    let mesh = mesh.args("--soak 1h --margin 99% -n 20 -s 4k --prometheus");
    let mut head = mesh.arg(&folder.write("metrics", "")).start();
    wait_until("a pass has ended", || folder.read("metrics").contains("pingpong_mesh_passes "));
    let rank = folder.read("gpu1");
    let is_link = |line: &&str| line.contains("/dev/shm/") && line.matches('.').count() == 3;
    let mut links = 0;
    // Between two tests it may have none.
    wait_until("the rank has a link", || {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", rank.trim())).unwrap();
        links = maps.lines().filter(is_link).count();
        links > 0
    });
    assert!(links <= 3, "{links} links");
    head.signal(libc::SIGTERM);
    head.finish().cannot_judge(&[]);
}

#[test]
fn a_host_that_reboots_is_recorded_and_tested_again() {
    let folder = Folder::new();
    let first_boot = format!(
        "if [ $host = gpu3 ] && mkdir {}; then MESH_SIM=\"timeout -s KILL 3 $MESH_SIM\"; fi",
        folder.path("booted")
    );
    let mesh = soak("1h").env("MESH_BEFORE", &first_boot).args("--json --prometheus");
    let mut head = mesh.arg(&folder.write("metrics", "")).start();
    has_printed(&mut head, "gpu3 has joined");
    wait_until("all links are good", || folder.read("metrics").contains("links{state=\"good\"} 3"));
    head.signal(libc::SIGINT);
    let run = head.finish().fails(&[]);
    assert_eq!(suspects(&run), ["absent gpu3"]);
    assert_eq!(events(&run)[0]["event"], "host_left");
}

#[test]
fn a_launcher_may_start_a_rank_again_in_a_soak() {
    let lines = job(&["a", "b", "c"], "--soak 1h --margin 99%");
    let folder = Folder::new();
    let head = lines[0].clone().arg("--prometheus").arg(&folder.write("metrics", ""));
    let [mut head, _other, mut rebooted] =
        [head, lines[1].clone(), lines[2].clone()].map(Line::start);
    wait_until("a pass has ended", || folder.read("metrics").contains("pingpong_mesh_passes "));
    rebooted.signal(libc::SIGKILL);
    has_printed(&mut head, "c left: ");
    let _again = lines[2].clone().start();
    has_printed(&mut head, "c has joined");
}

#[test]
fn only_a_few_healthy_hosts_meet_the_chosen_one() {
    let retest = |hosts| {
        mesh_on_sim(hosts, "")
            .env("MESH_BEFORE", "[ $host != gpu1 ] || exit 255")
            .with_fault("gpu2", "sim0:down")
            .args("--only gpu7 --margin 99% -n 20 -s 4k")
    };
    for hosts in [12, 200] {
        retest(hosts)
            .run()
            .passes()
            .prints(&["PASS: 36 of 36 links are good, among gpu7 and 8 other"]);
    }
    let run = retest(12).with_fault("gpu7", "sim0:path-mtu=1024").arg("--json").run().fails(&[]);
    assert_eq!(suspects(&run), ["path_mtu gpu7 sim0"]);
    retest(12).args("--only gpu13").run().cannot_judge(&["gpu13", "one of the mesh's hosts"]);
    retest(12).args("--only gpu1").run().fails(&[]).prints(&["gpu1: absent"]);
}

#[test]
fn the_ranks_that_a_retest_does_not_need_end_well() {
    let names: Vec<_> = (0..11).map(|host| format!("node{host}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let head = run_job(job(&names, "--only node10 --quick --margin 99%"));
    head.passes().prints(&["among node10 and 8 other hosts"]);
}

#[test]
fn a_switch_that_restarts_is_one_suspect_and_drains_no_host() {
    let folder = Folder::new();
    let mut mesh = soak("4s").args(&format!("--json --drain-list {}", folder.path("list")));
    for host in ["gpu1", "gpu2"] {
        mesh = mesh.with_fault(host, "sim0:down@2s --fault sim0:up@3s");
    }
    let run = mesh
        .run()
        .fails(&[])
        .prints(&["gpu1 and gpu2 (rail 0): flap", "the switch that they share"]);
    assert_eq!((suspects(&run).len(), &*folder.read("list")), (1, ""), "{run}");
}

#[test]
fn a_run_that_ends_in_an_outage_waits_for_the_ports_that_share_it() {
    let folder = Folder::new();
    let mesh = soak("2s").args(&format!("--json --drain-list {}", folder.path("list")));
    let mesh = mesh.with_fault("gpu1", "sim0:down@2s").with_fault("gpu2", "sim0:down@2900ms");
    let run = mesh.run().fails(&[]);
    assert_eq!(suspects(&run), ["down gpu1 sim0", "down gpu2 sim0"], "{run}");
    assert_eq!(folder.read("list"), "");
}

#[test]
fn a_rank_that_is_back_at_once_still_fails_the_soak() {
    let lines = job(&["a", "b"], "--soak 4s --margin 99% -n 5 --duration 1ms -s 1k");
    let folder = Folder::new();
    let head = lines[0].clone().arg("--prometheus").arg(&folder.write("metrics", ""));
    let [head, mut restarted] = [head, lines[1].clone()].map(Line::start);
    // The head rests after so short a pass.
    wait_until("a pass has ended", || folder.read("metrics").contains("pingpong_mesh_passes "));
    restarted.signal(libc::SIGKILL);
    wait_until("the rank has ended", || restarted.has_ended());
    let _again = lines[1].clone().start();
    head.finish().fails(&[]).prints(&["b: absent"]);
}

#[test]
fn a_retest_needs_the_rest_and_does_not_drain_it() {
    let folder = Folder::new();
    let retest = |up: &str| {
        mesh_on_sim(5, "")
            .env("MESH_BEFORE", &format!("case $host in gpu[{up}]) ;; *) exit 255;; esac"))
            .args(&format!("--only gpu1,gpu2 --margin 99% --drain-list {}", folder.path("list")))
    };
    retest("12").run().cannot_judge(&["no other host has started"]);
    retest("123").env("MESH_gpu1", "--mtu 1024").env("MESH_gpu2", "--mtu 1024").run().fails(&[]);
    assert!(!folder.read("list").contains("gpu3\t"));
}
