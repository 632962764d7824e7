use crate::support::*;
use serde_json::Value;

/// This test fails if a QP sends as soon as it has received, because its send queue then overruns.
#[test]
fn late_send_completions_overrun_nothing() {
    for transport in TRANSPORTS {
        for mode in ["", "-e", "-c"] {
            let side =
                || ours(transport).args("-n 300").args(mode).on_sim("--late-send-completions");
            both_pass(side(), side());
        }
    }
}

#[test]
fn corruption_fails_both_sides_with_its_place() {
    for transport in TRANSPORTS {
        for (faulty, checker) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let [server, client] = [0, 1].map(|side| {
                let line = ours(transport).args("-e").args(if side == checker { "-c" } else { "" });
                line.on_sim(if side == faulty { "--corrupt 0.02 --seed 5" } else { "" })
            });
            for run in pair(server, client) {
                run.fails(&["corrupt data at iteration ", ", offset ", ": expected "]);
            }
        }
    }
}

#[test]
fn corruption_of_the_very_last_message_fails_its_sender_too() {
    for run in
        pair(ours("ud").args("-c -n 1").on_sim("--corrupt 1"), ours("ud").args("-n 1").on_sim(""))
    {
        run.fails(&["corrupt data at iteration 0"]);
    }
}

#[test]
fn a_checked_run_fails_at_the_first_duplicate() {
    for (transport, faulty) in [("uc", 0), ("uc", 1), ("ud", 0), ("ud", 1)] {
        let [server, client] = [0, 1].map(|side| {
            ours(transport).args("-e -c -n 20").on_sim(if side == faulty {
                "--duplicate 1"
            } else {
                ""
            })
        });
        for run in pair(server, client) {
            run.fails(&["corrupt data at iteration 1,"]);
        }
    }
}

#[test]
fn a_client_checks_what_an_original_echoes() {
    for transport in TRANSPORTS {
        let (_server, port) = serve(original(transport).args("-e").on_sim("--corrupt 0.02"));
        calling(ours(transport).args("-e -c").on_sim(""), port)
            .run()
            .fails(&["corrupt data at iteration "]);
    }
}

#[test]
fn an_originals_shared_buffer_limits_the_check_and_a_note_says_so() {
    for (flags, noted) in [("-q 4", true), ("-q 1", false)] {
        let [server, client] = [original("srq"), ours("srq").arg("-c")]
            .map(|line| line.args("-e -n 20").args(flags).on_sim(""));
        let [_, client] = both_pass(server, client);
        assert_eq!(client.stderr.contains("only for the way back"), noted, "{client}");
    }
}

#[test]
fn a_server_that_dies_before_its_greeting_has_left() {
    use std::io::{Read, Write};
    for client in [tool("rc --duration 1"), tool("rc"), ours("rc")] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let client = calling(client.impatient().on_sim(""), port).start();
        let mut wire = listener.accept().unwrap().0;
        wire.write_all(format!("0001:000011:1237c0:{:032}\0", 0).as_bytes()).unwrap();
        wire.read_exact(&mut [0; 52 + 5]).unwrap();
        drop(wire);
        let client = client.finish().fails(&["has most likely left"]);
        assert!(!client.stderr.contains("plain") && !client.stderr.contains("arrived"), "{client}");
    }
}

#[test]
fn a_server_with_c_finds_a_clients_corruption() {
    for (transport, mode) in [
        ("rc", ""),
        ("rc", "--window 8"),
        ("srq", "--window 8"),
        ("uc", ""),
        ("ud", "--window 8"),
        ("ud", "--reliable -s 9000"),
    ] {
        for run in pair(
            tool(transport).arg("-c").on_sim(""),
            tool(transport).args(mode).arg("-e").on_sim("--corrupt 0.02"),
        ) {
            run.fails(&["corrupt data"]);
        }
    }
}

#[test]
fn corruption_fails_every_later_mode() {
    for mode in EXTENDED_MODES {
        let [server, client] = [mode.split(' ').next().unwrap(), mode].map(tool);
        let faulty = |side: Line| side.on_sim("--corrupt 0.05");
        for run in pair(faulty(server), faulty(client.arg("-c"))) {
            run.fails(&["corrupt data"]);
        }
    }
}

#[test]
fn a_port_that_is_not_active_is_explained() {
    ours("rc")
        .on_sim("--port-state down")
        .run()
        .fails(&["is DOWN: it has no link"])
        .ends_with("Couldn't get local LID");
    ours("srq").on_sim("--port-state init").run().fails(&["is INIT", "subnet manager"]);
    let [server, _] = pair(
        ours("ud").impatient().on_sim("--port-state armed"),
        ours("ud").impatient().on_sim(""),
    );
    server.fails(&["is ARMED"]);
    tool("doctor")
        .on_sim("--port-state init")
        .run()
        .fails(&[])
        .prints(&["sudo systemctl start opensm"]);
}

#[test]
fn infiniband_and_ethernet_are_both_named() {
    for links in [["ib", "roce"], ["roce", "ib"]] {
        for program in [ours, tool] {
            let [server, client] =
                links.map(|link| program("rc").impatient().on_sim(&format!("--link {link}")));
            for run in pair(server, client) {
                let run = run.fails(&["is on InfiniBand", "is on Ethernet"]);
                assert!(!run.stderr.contains("-g") && !run.stderr.contains("arrived"), "{run}");
            }
        }
    }
}

#[test]
fn a_client_follows_the_gid_that_its_server_was_given() {
    for transport in TRANSPORTS {
        for server in [ours, tool] {
            let [server, client] = [server(transport).args("-g 1"), ours(transport).arg("-c")]
                .map(|line| line.args("-e -n 20").on_sim("--link roce"));
            let [_, client] = both_pass(server, client);
            client.says(&["using GID index 1 "]).prints(&["remote address", "20 iters"]);
        }
    }
}

#[test]
fn a_dead_path_keeps_the_originals_line() {
    let side = || ours("rc").on_sim("--link roce --loss 1");
    let [_, client] = pair(side(), side());
    client.fails(&["UDP port 4791"]).ends_with(
        "Failed status transport retry counter exceeded (12) for wr_id 2\nparse WC failed 2",
    );
}

#[test]
fn a_stall_names_the_setting_in_force() {
    for (flags, seconds, setting) in
        [("--timeout 1", "100", "--timeout"), ("", "1", "PINGPONG_TIMEOUT")]
    {
        let client = tool("ud -e").args(flags).env("PINGPONG_TIMEOUT", seconds).on_sim("--loss 1");
        for run in pair(tool("ud -e").on_sim(""), client) {
            run.fails(&[&format!("nothing happened for 1 s ({setting} sets this limit)")]);
        }
    }
}

#[test]
fn a_large_plan_raises_only_the_limit_that_it_needs_to() {
    let dead = |flags: &str| tool("uc -e -s 64M --window 64").args(flags).on_sim("--loss 1");
    let [_, client] = pair(tool("uc -e").on_sim(""), dead("--reliable --timeout 1"));
    client.fails(&["pingpong: nothing happened for 1 s"]);
    for (flags, seconds) in [("--timeout 1", 1), ("", 10)] {
        let [server, _] = pair(tool("uc -e").args(flags).on_sim(""), dead("--timeout 0"));
        server.fails(&[&format!("pingpong: nothing happened for {seconds} s")]);
    }
}

#[test]
fn a_server_outwaits_the_loss_of_a_large_first_message() {
    let server = tool("uc").sabotaged("lose-large").on_sim("");
    let client = tool("uc -e -s 128M -n 3 --warmup 0 --max-loss 1 --json").on_sim("");
    let row = both_pass(server, client)[1].json().remove(0);
    assert_eq!(row["lost"], 1, "{row}");
}

#[test]
fn reliable_segments_fit_the_smaller_port() {
    for mtus in [["--mtu 1024", ""], ["", "--mtu 256"]] {
        for (transport, size) in [("ud", "-s 64"), ("ud", "-s 9000"), ("uc", "-s 200 -m 2048")] {
            let (row, _) = measure(transport, &format!("--reliable -c -e -n 20 {size}"), mtus);
            assert!(row["iters"] == 20 && row["lost"] == 0, "{row}");
        }
    }
}

#[test]
fn what_the_peer_knows_ends_the_guessing() {
    for (transport, mode, fault, cause) in [
        ("ud", "", "--loss 1", "probes pass one way"),
        ("ud", "--window 64", "--loss 1", "probes pass one way"),
        ("ud", "", "--port-state down", "is DOWN"),
        ("ud", "--reliable --window 8", "--loss 1", "reports: the run got as far as"),
        ("rc", "", "--loss 1", "probes pass one way"),
    ] {
        let side = || tool(transport).args("-e --timeout 2");
        let [_, client] = pair(side().on_sim(fault), side().args(mode).on_sim(""));
        let client = client.fails(&[cause]);
        assert!(!client.stderr.contains("no RDMA packet arrived"), "{client}");
    }
}

#[test]
fn a_seed_repeats_its_faults() {
    let lost = |seed| {
        let [_, client] = pair(
            ours("ud").impatient().on_sim(""),
            ours("ud").impatient().on_sim(&format!("--loss 0.01 --seed {seed}")),
        );
        client
            .fails(&["probably lost"])
            .stderr
            .lines()
            .find(|line| line.contains("probably lost"))
            .unwrap()
            .to_owned()
    };
    let first = lost(1);
    assert!(first == lost(1) && first != lost(2));
}

/// Returns the client's row, and the sum of the faults that the devices say they injected.
fn measure(transport: &str, flags: &str, faults: [&str; 2]) -> (Value, [u64; 3]) {
    let report =
        std::env::temp_dir().join(format!("pingpong-report-{}-{}", std::process::id(), unique()));
    let [server, client] = faults
        .map(|faults| tool(transport).on_sim(&format!("--report {} {faults}", report.display())));
    let row = both_pass(server, client.args(flags).arg("--json"))[1].json().remove(0);
    let text = std::fs::read_to_string(&report).unwrap();
    std::fs::remove_file(report).unwrap();
    let sum = |name: &str| {
        text.split_whitespace()
            .filter_map(|word| word.strip_prefix(name)?.parse::<u64>().ok())
            .sum()
    };
    (row, ["lost=", "duplicated=", "reordered="].map(sum))
}

#[test]
fn the_counts_are_the_injected_ones() {
    let counted =
        |row: &Value| ["lost", "duplicates", "reordered"].map(|name| row[name].as_u64().unwrap());
    // These seeds spare the first dozen messages, among which is the proof of the client's address.
    for transport in ["uc", "ud"] {
        let (row, injected) = measure(
            transport,
            "-c -e -n 3000 --window 32 --max-loss 1",
            ["", "--loss 0.05 --duplicate 0.05 --reorder 0.05 --seed 16"],
        );
        assert!(
            counted(&row) == injected && injected.iter().all(|&count| count > 100),
            "{row} {injected:?}"
        );
        // A busy machine's pause counts as an outage, and may be longer than the rest of this run.
        let (row, injected) = measure(
            transport,
            "-c -e -n 600 --max-loss 99%",
            ["--loss 0.03 --duplicate 0.03 --seed 22", "--loss 0.03 --seed 16"],
        );
        assert!(counted(&row) == injected && injected[0] > 20, "{row} {injected:?}");
    }
}

#[test]
fn rc_is_spared_the_faults_that_it_would_hide() {
    let (_, injected) =
        measure("rc", "-c -e -n 300", ["--loss 0.3 --duplicate 0.3 --reorder 0.3"; 2]);
    assert_eq!(injected, [0; 3]);
}

#[test]
fn loss_beyond_the_limit_fails_after_the_figures() {
    let [server, client] = pair(
        tool("ud").on_sim(""),
        tool("ud").args("-e -n 200 --max-loss 1%").on_sim("--loss 0.1"),
    );
    server.fails(&["--max-loss allows 1%"]);
    client.fails(&["--max-loss allows 1%"]).prints(&["lost"]);
}

#[test]
fn reliable_delivery_survives_every_fault_but_silence() {
    let faults = "--loss 0.1 --duplicate 0.1 --reorder 0.1";
    for (transport, flags) in [
        ("ud", "-n 10000 --window 64"),
        ("uc", "-n 100 -s 100k --window 2 -e"),
        ("ud", "-n 100 -s 5000 -e"),
    ] {
        let (row, _) = measure(transport, &format!("--reliable -c {flags}"), [faults; 2]);
        assert!(row["lost"] == 0 && row["retransmits"].as_u64() > Some(0), "{row}");
    }
    measure("ud", "--reliable -c -n 100 --window 8 -e", ["--late-send-completions"; 2]);
    for flags in ["--reliable", "", "--window 4"] {
        for run in pair(
            tool("ud").impatient().on_sim("--loss 1"),
            tool("ud").args(flags).impatient().on_sim("--loss 1"),
        ) {
            run.fails(&["no RDMA packet arrived"]);
        }
    }
}
