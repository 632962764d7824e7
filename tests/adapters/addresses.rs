//! Ports that need a GID off Ethernet, and the two versions of RoCE.

use crate::support::*;

fn on(adapter: &str, line: Line, flags: &str) -> Line {
    line.args("-e -n 9").args(flags).impatient().on_sim(&format!("--adapter {adapter}"))
}

#[test]
fn a_port_that_needs_a_gid_gets_one_and_so_does_its_peers() {
    for (server, client, transport) in [
        ("efa", "efa", "ud"),
        ("mlx5-vf", "mlx5-vf", "rc"),
        ("mlx5-vf", "mlx4", "uc"),
        ("mlx4", "mlx5-vf", "srq"),
    ] {
        for line in [ours(transport), tool(transport)] {
            both_pass(on(server, line.clone(), "-c"), on(client, line, ""));
        }
    }
    for (adapter, link) in [("efa", "unspecified"), ("mlx5-vf", "InfiniBand")] {
        let report = tool("doctor --json")
            .on_sim(&format!("--adapter {adapter}"))
            .run()
            .passes()
            .json()
            .remove(0);
        let port = &report["devices"][0]["ports"][0];
        assert!(port["chosen_gid_index"] == 0 && port["link"] == link, "{port}");
    }
}

#[test]
fn an_original_without_a_gid_is_named_by_a_port_that_needs_one() {
    let [server, _] = pair(on("mlx5-vf", ours("rc"), ""), on("mlx4", original("rc"), ""));
    server.fails(&["the peer sent no GID"]);
}

const BOTH: &str = "mlx5 --link roce";

#[test]
fn two_of_ours_agree_on_a_version() {
    for transport in TRANSPORTS {
        for line in [ours(transport), tool(transport)] {
            for (server, client) in [("", "-g 0"), ("", "-g 2"), ("-g 0", ""), ("-g 2", "")] {
                both_pass(on(BOTH, line.clone(), server), on(BOTH, line.clone(), client));
            }
        }
    }
    both_pass(on("irdma", ours("rc"), "-g 0"), on(BOTH, ours("rc"), ""));
}

#[test]
fn two_versions_that_were_given_are_named() {
    for line in [ours("uc"), tool("rc")] {
        for run in pair(on(BOTH, line.clone(), "-g 2"), on(BOTH, line, "-g 3")) {
            let run = run.fails(&["the client's GID is RoCE v2 and the server's RoCE v1"]);
            assert!(!run.stderr.contains("firewall"), "{run}");
        }
    }
    // A port takes a datagram of any version that it has, so the originals pass.
    both_pass(on(BOTH, ours("ud"), "-g 2"), on(BOTH, ours("ud"), "-g 3"));
}

#[test]
fn a_server_finds_an_originals_version_or_says_that_it_may_differ() {
    for (transport, index) in [("rc", 0), ("rc", 1), ("srq", 0)] {
        let client = on(BOTH, original(transport), &format!("-s 70000 -g {index}"));
        let [server, _] = both_pass(on(BOTH, ours(transport), "-s 70000"), client);
        assert_eq!(server.stderr.contains("for true figures, give -g 0"), index == 0, "{server}");
    }
    both_pass(on("qedr", ours("rc"), ""), on("qedr", original("rc"), "-g 0"));
    let (_server, port) = serve(on(BOTH, original("uc"), "-g 2"));
    calling(on(BOTH, ours("uc"), ""), port).run().fails(&["if the peer's is RoCE v1", "-g 2"]);
}

fn searching(sabotage: &str, client: &str) -> Run {
    let (server, port) = serve(on(BOTH, ours("rc").sabotaged(sabotage), ""));
    let _client = calling(on(BOTH, original("rc"), client), port).start();
    server.finish()
}

#[test]
fn a_search_waits_for_its_receives_to_be_flushed() {
    searching("late", "-g 0").passes();
}

#[test]
fn a_search_owns_up_to_a_message_that_it_has_dropped() {
    searching("late", "-g 1").fails(&["the client's first message was lost", "give -g 1 here"]);
}

#[test]
fn a_search_keeps_the_qp_that_the_client_was_told_of() {
    searching("no-reset", "-g 0").fails(&["Failed to modify QP to INIT"]);
}

#[test]
fn a_ud_server_does_not_suspect_its_version() {
    let [server, _] = pair(
        on(BOTH, ours("ud"), "-g 3"),
        on(&format!("{BOTH} --loss 1"), original("ud").under("timeout 3"), "-g 3"),
    );
    assert!(!server.fails(&[]).stderr.contains("versions of RoCE"));
}

#[test]
fn a_harnesss_own_index_is_never_overruled_for_want_of_a_gid() {
    let harness = |index: u32, port: u16| {
        let line = c_program("harness-rc").args(&format!("sim0 {index} 0 {port} 9"));
        line.env("UNSET_GID", "165")
    };
    let (_server, port) = serve(on(BOTH, original("rc"), "-g 3"));
    let client = harness(1, port).arg("127.0.0.1").on_sim(&format!("--adapter {BOTH}"));
    client.run().fails(&["sgid_idx is 1, but my_dest lacked that GID"]);

    let port = free_port();
    let server = harness(0, port).on_sim(&format!("--adapter {BOTH}")).start().listening(port);
    calling(on(BOTH, original("rc"), "-g 0"), port).run().passes();
    server.finish().passes().says(&["the peer is given GID index 0"]);
}

#[test]
fn a_hop_limit_that_the_kernel_replaces_gets_a_note() {
    for (adapter, flags, noted) in
        [(BOTH, "--hop-limit 3", true), (BOTH, "", false), ("mlx5", "--hop-limit 3", false)]
    {
        let [_, client] = both_pass(on(adapter, tool("rc"), ""), on(adapter, tool("rc"), flags));
        assert_eq!(client.stderr.contains("--hop-limit"), noted, "{client}");
    }
}

#[test]
fn rdma_cm_runs_on_the_gid_that_was_given_or_not_at_all() {
    let sides = |server, client| (on(BOTH, tool("rc"), server), on(BOTH, tool("rc --cm"), client));
    for (options, class) in [("-g 3 --json", None), ("--tclass 96 --json", Some(96))] {
        let (server, client) = sides("", options);
        assert_eq!(both_pass(server, client)[1].json()[0]["traffic_class"].as_u64(), class);
    }
    for (server, client) in [sides("", "-g 2"), sides("-g 2", "")] {
        for run in pair(server, client) {
            run.fails(&["rdma_cm takes GID 3", "-g 2"]);
        }
    }
}
