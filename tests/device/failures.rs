//! Runs that cannot pass must end, and say why.

use crate::support::*;

fn side(transport: &str, flags: &str) -> Line {
    ours(transport).on_device().args("-e").args(flags)
}

/// With no stall limit, only the control channel can end these runs.
#[test]
fn a_killed_peer_is_noticed() {
    for (index, transport) in TRANSPORTS.into_iter().enumerate() {
        for (mode, victim) in [("", index % 2), ("-e", 1 - index % 2)] {
            let side = || {
                ours(transport).on_device().args(ENDLESS).args(mode).env("PINGPONG_TIMEOUT", "0")
            };
            let mut sides = Vec::from(under_way(side(), side()));
            sides.remove(victim).signal(libc::SIGKILL);
            sides.remove(0).finish().fails(&["the peer left", "the run got as far as"]);
        }
    }
}

#[test]
fn a_killed_original_is_noticed() {
    for transport in TRANSPORTS {
        let [mut server, client] = under_way(
            original(transport).on_device().args(ENDLESS).args("-e"),
            side(transport, ENDLESS).impatient(),
        );
        server.signal(libc::SIGKILL);
        client.finish().fails(&["may have been killed", "the run got as far as"]);
    }
}

#[test]
fn a_stopped_peer_meets_the_stall_limit_unless_that_is_off() {
    for mode in ["", "-e"] {
        let side = || ours("rc").on_device().args(ENDLESS).args(mode);
        let [mut server, client] = under_way(side(), side().impatient());
        server.signal(libc::SIGSTOP);
        client.finish().fails(&["nothing happened for 2 s", "may be stopped"]);
    }
    let [mut server, mut client] = under_way(
        side("rc", ENDLESS).impatient(),
        side("rc", ENDLESS).env("PINGPONG_TIMEOUT", "0"),
    );
    server.signal(libc::SIGSTOP);
    assert!(!client.ends_within(std::time::Duration::from_secs(3)), "{}", client.peek());
    side("rc", "").env("PINGPONG_TIMEOUT", "soon").run().fails(&["PINGPONG_TIMEOUT: 'soon'"]);
}

#[test]
fn different_transports_are_both_named() {
    for (server, client) in [("rc", "uc"), ("ud", "rc"), ("uc", "srq"), ("srq", "rc")] {
        let [on_server, on_client] = pair(side(server, "").impatient(), side(client, ""));
        on_server.fails(&[&format!("{server} here and {client} on the peer")]);
        on_client.fails(&[&format!("{client} here and {server} on the peer")]);
    }
}

#[test]
fn an_original_of_another_transport_is_suspected() {
    let theirs = |transport| original(transport).on_device().args("-e");
    for (here, there, phrase) in [
        ("rc", "srq", "as srq does"),
        ("srq", "rc", "as rc, uc and ud do"),
        ("ud", "uc", "may not be running ud"),
    ] {
        let (server, port) = serve(side(here, "").impatient());
        let _client = calling(theirs(there), port).start();
        server.finish().fails(&[phrase]);
    }
    let (_server, port) = serve(theirs("rc"));
    calling(side("srq", ""), port).run().fails(&["as rc, uc and ud do"]);
}

#[test]
fn different_sizes_and_mtus_are_both_named() {
    for transport in TRANSPORTS {
        for check in ["", "-c"] {
            let [server, client] =
                pair(side(transport, "-s 100"), side(transport, "-s 200").args(check));
            server.fails(&["-s is 100 here and 200 on the peer"]);
            client.fails(&["-s is 200 here and 100 on the peer"]);
        }
    }
    let [server, client] = pair(side("rc", "-m 512"), side("rc", "-m 1024"));
    server.fails(&["-m is 512 here and 1024 on the peer"]);
    client.fails(&[
        "-m is 1024 here and 512 on the peer",
        "\nFailed status ",
        "\nparse WC failed ",
    ]);
    both_pass(side("rc", "-m 512 -s 512 -n 9"), side("rc", "-m 1024 -s 512 -n 9"));
}

#[test]
fn with_different_counts_the_smaller_side_passes() {
    for (transport, check) in TRANSPORTS.into_iter().zip(["-c", "", "-c", ""]) {
        let [server, client] =
            pair(side(transport, "-n 10").args(check), side(transport, "-n 100"));
        server.passes().prints(&["10 iters in"]);
        client.fails(&["-n is 100 here and 10 on the peer"]);
        let [server, client] =
            pair(side(transport, "-n 100"), side(transport, "-n 10").args(check));
        server.fails(&["-n is 100 here and 10 on the peer"]);
        client.passes();
    }
    let [server, client] =
        pair(original("rc").on_device().args("-e -n 10"), side("rc", "-n 100").impatient());
    server.passes();
    client.fails(&["finished with -n 10", "of 100"]);
}

#[test]
fn impossible_settings_name_their_limit() {
    side("rc", "-r 0").run().fails(&["use 1 up to"]);
    side("srq", "-q 0").run().fails(&["1 to 255"]);
    side("ud", "-s -1").run().fails(&["-s -1 is outside the allowed range, 0 to "]);
    side("rc", "-r 100000000").run().fails(&["allows at most"]).ends_with("Couldn't create CQ");
    side("srq", "-r 100000000").run().fails(&["allows at most"]);
    side("rc", "-i 9")
        .run()
        .fails(&["has no port 9: it has "])
        .ends_with("Failed to modify QP to INIT");
    side("rc", "-d absent").run().fails(&["the devices here are: ", &DEVICE.name]);
    side("rc", "-g 70000").run().fails(&["the usable indexes are 0 ("]);
}

#[test]
fn surprises_get_a_note() {
    let [server, client] = both_pass(side("rc", "-n 5 -s 4k"), side("rc", "-n 5 -s 4"));
    assert_eq!(
        (server.stderr.as_str(), client.stderr.as_str()),
        ("pingpong: note: -s 4k is read as 4\n", "")
    );
    let [server, client] = both_pass(side("srq", "-n 50 -q 4 -c"), side("srq", "-n 50 -q 8"));
    server.says(&["-q is 4 here and 8 on the peer"]);
    client.says(&["-q is 8 here and 4 on the peer"]).prints(&["QPN 0x000000"]);
}

#[test]
fn a_device_that_cannot_do_it_is_named() {
    side("uc", "")
        .sabotaged("no-uc")
        .run()
        .fails(&["may lack the uc transport"])
        .ends_with("Couldn't create QP");
    for run in pair(side("rc", "").sabotaged("iwarp"), side("rc", "")) {
        run.fails(&["iWARP"]);
    }
}

/// One side loses a message on a sound link, and the other is slow to ready its QPs.
#[test]
fn probes_find_no_fault_in_a_sound_path() {
    for faults in [["swallow", "slow-rtr"], ["slow-rtr", "swallow"]] {
        let [server, client] = faults.map(|fault| side("ud", "").impatient().sabotaged(fault));
        for run in pair(server, client) {
            run.fails(&["pass both ways\n", "was probably lost"]);
        }
    }
}

#[test]
fn a_cq_overrun_is_reported() {
    let [server, _] = pair(side("srq", "").sabotaged("tiny-cq"), side("srq", ""));
    server.fails(&["the completion queue overran"]);
}
