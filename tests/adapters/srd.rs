//! SRD, on the imitations of EFA.

use crate::support::*;

const MODES: [&str; 12] = [
    "-s 1..8k",
    "-s 8928 -q 3",
    "-s 1001 --window 64",
    "-s 32 --window 64 --inline 32",
    "-s 1001 --window 9 -q 3 --bidirectional",
    "-s 8 --op write",
    "-s 100k --op write",
    "-s 8 --op write --window 64",
    "-s 100k --op write --window 16 -q 2",
    "-s 100k --op write --bidirectional",
    "-s 1001 --op read",
    "-s 100k --op read --window 16",
];

fn srd(sim: &str, words: &str) -> [Run; 2] {
    let on_efa = |line: Line, host| line.on_sim(&format!("--adapter efa --host {host} {sim}"));
    pair(on_efa(tool("srd -e"), 1), on_efa(tool("srd -e -n 200 --json").args(words), 2))
}

#[test]
fn every_mode_delivers_each_message_once() {
    for mode in MODES {
        for check in ["", "-c"] {
            let [_, client] = srd("", &format!("{mode} {check}")).map(Run::passes);
            for row in client.json() {
                assert!(
                    row["transport"] == "srd" && row["iters"].as_u64() >= Some(200),
                    "{client}"
                );
                assert!(row["lost"] == 0 && row["duplicates"] == 0, "{client}");
            }
        }
    }
    let lossy = srd("--fault sim0:loss=0.005", "-c -s 20k --op write --window 16");
    let [_, client] = lossy.map(Run::passes);
    assert_eq!(client.json()[0]["lost"], 0, "{client}");
}

#[test]
fn corruption_fails_every_mode() {
    for mode in MODES {
        for run in srd("--corrupt 0.05", &format!("{mode} -c")) {
            run.fails(&["corrupt data"]);
        }
    }
}

#[test]
fn completions_come_out_of_order() {
    let run = c_program("srd").on_sim("--adapter efa").run().passes();
    assert_eq!(run.stdout, "sends: 64, out of order\nreceives: 64, out of order\n");
}

#[test]
fn what_srd_cannot_do_is_refused_before_the_call() {
    for (words, cause) in [
        ("-s 8929", "8928"),
        ("--op write --watch", "--watch is for"),
        ("--op write --inline 8", "--inline for sends only"),
        ("--retry 3", "no --qp-timeout or --retry"),
        ("--reliable", "reliable already"),
        ("--cm", "is for rc and srq"),
        ("--tclass 106", "lacks -l, --tclass"),
    ] {
        tool("srd").args(words).arg("127.0.0.1").on_sim("--adapter efa").run().fails(&[cause]);
    }
    mesh_on_sim(2, "--adapter efa").args("-l 3").run().cannot_judge(&[]).prints(&["lacks -l"]);
    tool("srd").on_sim("--adapter mlx5").run().fails(&["may lack the srd transport"]);
}

#[test]
fn an_original_is_no_peer() {
    let on_efa = |line: Line| line.on_sim("--adapter efa");
    let (server, port) = serve(on_efa(tool("srd")));
    let _client = calling(on_efa(original("ud").args("-e -g 0")), port).start();
    server.finish().fails(&["srd needs `ibv_pingpong`"]);
}

#[test]
fn a_dead_cable_is_named() {
    let [_, client] = srd("--fault sim0:loss=1", "--timeout 2");
    client.fails(&["did not acknowledge", "no probe", "security group"]);
}

#[test]
fn the_mesh_times_writes_where_there_are_any() {
    for (adapter, writes) in [("efa", true), ("efa-1", false)] {
        let sim = format!("--adapter {adapter}");
        let doctor = tool("doctor --json").on_sim(&sim).run().passes().json().remove(0);
        let device = &doctor["devices"][0];
        assert_eq!(device["transports"], serde_json::json!(["ud", "srd"]));
        assert!(device["rdma_write"] == writes && device["completion_events"] == writes);

        // Over this round trip, 64 datagrams at a time would carry 26 Mbit/s.
        let far = format!("{sim} --fault sim0:delay=20ms");
        let run = mesh_on_sim(2, &far).args("-n 20 -s 64k --duration 2s --min-bw 50M").run();
        run.passes().prints(&["1 of 1 link "]);
    }
}

#[test]
fn the_first_efa_works_without_completion_events() {
    let on_first = |line: Line| line.on_sim("--adapter efa-1");
    for transport in ["ud", "srd"] {
        both_pass(on_first(tool(transport)), on_first(tool(transport).args("-c -n 9")));
    }
    on_first(tool("selftest")).run().passes().prints(&["\nud ", "\nsrd "]);
    on_first(tool("srd -e")).run().fails(&["lacks completion events; leave out -e"]);
    let writing = try_pair(on_first(tool("srd")), on_first(tool("srd --op write")));
    writing.err().unwrap().fails(&["lacks this RDMA operation"]);
}
