//! `ibv_xsrq_pingpong` beside the original. Soft-RoCE has no XRC.

use crate::support::*;
use std::io::{Read, Write};

const PROGRAMS: [fn(&str) -> Line; 2] = [original, ours];

fn side(flags: &str) -> Line {
    ours("xsrq").args(flags).on_sim("")
}

#[test]
fn every_pairing_prints_what_two_originals_do() {
    for (link, flags) in [
        ("ib", ""),
        ("ib", "-e -s 1 -n 1 -l 3 -i 1"),
        ("ib", "--num_tests=60 --size=70001 --mtu=256 --odp"),
        ("roce", "-g 1 -e -n 300"),
    ] {
        let side = |program: fn(&str) -> Line| {
            program("xsrq").args(flags).on_sim(&format!("--link {link}"))
        };
        let expected = both_pass(side(original), side(original));
        for [server, client] in [[1, 1], [0, 1], [1, 0]].map(|pair| pair.map(|at| PROGRAMS[at])) {
            for (found, expected) in
                both_pass(side(server), side(client).args("-c 9")).iter().zip(&expected)
            {
                assert_alike(found, expected);
            }
        }
    }
}

#[test]
fn a_server_takes_its_clients_targets_in_turn() {
    for program in PROGRAMS {
        let (server, port) = serve(program("xsrq").args("-c 3").on_sim(""));
        let clients = c_program("clients").args(&format!("sim0 -1 {port}")).on_sim("").run();
        assert_eq!(clients.passes().stdout, "01201\n12012\n20120\n");
        assert_eq!(server.finish().passes().stdout.lines().count(), 7);
    }
}

#[test]
fn clients_of_both_kinds_share_a_server() {
    for program in PROGRAMS {
        let (server, port) = serve(program("xsrq").args("-e -c 2 -n 1").on_sim(""));
        let clients =
            PROGRAMS.map(|client| calling(client("xsrq").args("-e -n 1").on_sim(""), port).start());
        for side in clients.into_iter().chain([server]) {
            side.finish().passes().prints(&["\nsuccess\n"]);
        }
    }
}

#[test]
fn a_refusal_has_the_originals_lines() {
    for (flags, sim) in [
        ("-d mlx5_9", ""),
        ("-i 0", ""),
        ("-i 2", ""),
        ("", "--port-state init"),
        ("-o", "--adapter mlx4"),
        ("-m 1000", ""),
        ("one two", ""),
    ] {
        let [theirs, own] =
            PROGRAMS.map(|program| program("xsrq").args(flags).on_sim(sim).run().fails(&[]));
        let legacy = own.stderr.lines().filter(|line| !line.starts_with("pingpong: "));
        assert!(legacy.eq(theirs.stderr.lines()), "{own}{theirs}");
        assert_eq!(own.stdout.is_empty(), theirs.stdout.is_empty(), "{own}");
    }
    for flags in ["-c 0", "-c 256", "-n 0", "-n -1"] {
        side(flags).run().fails(&["outside the allowed range"]);
    }
}

#[test]
fn what_hangs_the_original_ends_with_its_cause() {
    let [server, client] = pair(side("-n 5"), side("-n 3"));
    server.fails(&["the peer finished", "3 received of 5"]);
    client.fails(&["the peer left"]);
    let [server, _] = pair(side("-s 5000"), side(""));
    server.fails(&["Work completion error", "it may not be running xrc -s 5000"]);

    let (_server, port) = serve(side("-c 2"));
    calling(side("").impatient(), port).run().fails(&["waiting for the rest of its -c clients"]);
    for victim in [0, 1] {
        let mut sides = under_way(side("-e").args(ENDLESS), side("-e").args(ENDLESS));
        sides[victim].signal(libc::SIGKILL);
        sides.into_iter().nth(1 - victim).unwrap().finish().fails(&["the run got as far as"]);
    }
}

#[test]
fn a_server_outlasts_callers_of_other_kinds() {
    let (server, port) = serve(side(""));
    calling(ours("rc").on_sim(""), port).run().fails(&["Couldn't read/write remote address"]);
    let mut stray = std::net::TcpStream::connect(("localhost", port)).unwrap();
    stray.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(stray.read(&mut [0]).unwrap_or(0), 0);
    calling(side(""), port).run().passes();
    server.finish().passes().says(&["something other than an address"]);
}
