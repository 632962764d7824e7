use crate::support::*;
use std::fs;
use std::os::unix::fs::MetadataExt;

fn fabric_files(fabric: &str) -> Vec<fs::Metadata> {
    let folder = format!("/dev/shm/pingpong-sim3-{}", fs::metadata("/proc/self").unwrap().uid());
    let entries = fs::read_dir(folder).unwrap().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(&format!("{fabric}.")))
        .flat_map(|entry| entry.metadata())
        .collect()
}

#[test]
fn it_describes_itself_to_ibv_devinfo() {
    Line::new("ibv_devinfo").arg("-v").on_sim("").run().passes().prints(&[
        "PORT_ACTIVE",
        "InfiniBand",
        "ODP_SUPPORT_IMPLICIT",
    ]);
    Line::new("ibv_devinfo")
        .arg("-v")
        .on_sim("--link roce --mtu 1024")
        .run()
        .passes()
        .prints(&["::ffff:127.0.0.1, RoCE v2", "1024 (3)"]);
}

#[test]
fn a_full_queue_and_a_missing_peer_are_errors() {
    c_program("verbs").args("sim0 -1 dead_ends").on_sim("").run().passes();
}

#[test]
fn a_datagram_outlives_its_sender() {
    c_program("verbs").args("sim0 -1 parting").on_sim("").run().passes();
}

#[test]
fn a_program_may_exit_while_it_closes_a_device() {
    c_program("verbs").args("sim0 -1 exiting").on_sim("").run().passes();
}

#[test]
fn it_is_strict_about_one_sided_requests() {
    for program in ["rdma", "keys"] {
        c_program(program).args("sim0 -1 strictness").on_sim("").run().passes();
    }
}

#[test]
fn only_its_own_qps_peer_invalidates_a_window() {
    c_program("keys").args("sim0 -1 stranger_invalidates").on_sim("").run().passes();
}

#[test]
fn a_region_can_be_registered_anew() {
    c_program("keys").args("sim0 -1 reregistration").on_sim("").run().passes();
}

#[test]
fn xrc_reaches_the_queues_of_its_domain() {
    for case in ["queues", "strangers"] {
        c_program("xrc").args("sim0 -1").arg(case).on_sim("").run().passes();
    }
}

#[test]
fn a_reset_takes_back_the_qps_completions() {
    c_program("verbs").args("sim0 -1 reset_completions").on_sim("").run().passes();
}

#[test]
fn a_closed_device_is_gone_whoever_still_holds_it() {
    c_program("verbs").args("sim0 -1 closed_peer").on_sim("").run().passes();
}

#[test]
fn faults_do_only_what_they_say() {
    for faults in
        ["--loss 1", "--duplicate 1", "--reorder 1", "--reorder 1 --late-send-completions"]
    {
        c_program("verbs").args("sim0 -1 under_faults").on_sim(faults).run().passes();
    }
}

#[test]
fn a_message_may_be_1_gib_and_no_more() {
    let side = |size: u32| ours("rc").args(&format!("-n 1 -s {size}")).on_sim("");
    both_pass(side(1 << 30).arg("-c"), side(1 << 30));
    let [_, client] = pair(side((1 << 30) + 1), side((1 << 30) + 1));
    client.fails(&["Failed status local length error"]);
}

#[test]
fn an_original_learns_that_its_peer_is_gone() {
    for mode in ["", "-e"] {
        let (mut server, port) = serve(ours("rc").args("-n 0").on_sim(""));
        // The client's first message goes to a QP that no longer exists.
        let client =
            calling(original("rc").args(mode).sabotaged("slow-start").on_sim(""), port).start();
        wait_until("the server has gone", || server.has_ended());
        client.finish().fails(&["Failed status transport retry counter exceeded (12) for wr_id 2"]);
    }
}

#[test]
fn shared_state_is_private_small_and_reclaimed() {
    let fabric = format!("private-{}", std::process::id());
    let side = || ours("srq").args(ENDLESS).args("-q 255 -e").on_sim(&format!("--fabric {fabric}"));
    let mut sides = under_way(side(), side());
    let files = fabric_files(&fabric);
    assert!(files.len() == 2 && files.iter().all(|file| file.mode() & 0o777 == 0o600), "{files:?}");
    assert!(sides[0].status("RssShmem") < 1024);
    for side in &mut sides {
        side.signal(libc::SIGSTOP);
    }
    drop(sides);
    Line::new("ibv_devinfo").on_sim("").run().passes();
    wait_until("the files are gone", || fabric_files(&fabric).is_empty());
}

#[test]
fn a_sleeper_is_left_alone() {
    let (server, _) = serve(original("rc").arg("-e").on_sim(""));
    let switches = || {
        let tasks = fs::read_dir(format!("/proc/{}/task", server.id())).unwrap().flatten();
        let counts = tasks.map(|task| fs::read_to_string(task.path().join("status")).unwrap());
        counts
            .map(|status| {
                status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
            })
            .collect::<String>()
    };
    wait_until("a quarter of a second passes without a wake-up", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_millis(250));
        switches() == before
    });
}

/// Without a yield, each exchange would take a whole time slice.
#[test]
fn two_pollers_share_one_core() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed =
        status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
    let side = || {
        ours("rc")
            .args("-n 3000")
            .under(&format!("taskset -c {}", allowed.split([',', '-']).next().unwrap()))
            .on_sim("")
    };
    let counted = census(side(), side(), 3000);
    // However busy the machine is, a side gives up the core after at most 512 polls in vain.
    let [polls, yields] = ["polls", "yields"].map(|name| counted[name].as_u64().unwrap());
    assert!(polls > 3000 && polls <= 3 * 512 * 3000 + 512 * yields, "{counted}");
}

#[test]
fn the_timed_loop_allocates_nothing() {
    let drop_ins = TRANSPORTS.map(|transport| (ours(transport), ours(transport)));
    let modes = MODES.into_iter().filter(|(_, mode)| !mode.contains("-N"));
    let modes = modes.map(|(transport, mode)| (tool(transport), tool(transport).args(mode)));
    for (server, client) in drop_ins.into_iter().chain(modes) {
        for style in ["", "-c -e"] {
            let [server, client] =
                [&server, &client].map(|line| line.clone().args("-n 8000").args(style).on_sim(""));
            assert_eq!(census(server, client.clone(), 1900)["allocations"], 0, "{client:?}");
        }
    }
}

#[test]
fn a_device_that_only_sends_is_named_as_such() {
    for op in ["write", "read"] {
        let client = tool("rc -n 9 --op").arg(op).sabotaged("only-sends").on_sim("");
        let [_, client] = pair(tool("rc").on_sim(""), client);
        client.fails(&["sim0 lacks this RDMA operation"]);
    }
}

#[test]
fn a_port_tells_its_speed() {
    c_program("verbs").args("sim0 -1 port_speed").on_sim("").run().passes();
}
