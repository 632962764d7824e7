//! Another architecture's programs, under qemu-user, against this machine's on sim0.

#[path = "../support/mod.rs"]
mod support;

use support::*;

fn setting(name: &str) -> String {
    std::env::var(format!("PINGPONG_TEST_{name}")).expect("this test needs `make test-cross`")
}

/// Runs a program under the emulator with its own build of the device, to which `sim` passes only
/// the options.
fn emulated(path: String) -> Line {
    Line::new(path).under(&setting("EMULATOR")).under("env -u LD_PRELOAD")
}

fn foreign(name: &str) -> Line {
    emulated(format!("{}/{name}", setting("FOREIGN")))
}

fn both_roles(foreign: &Line, native: &Line) -> [(Line, Line); 2] {
    [(foreign.clone(), native.clone()), (native.clone(), foreign.clone())]
}

#[test]
fn the_drop_ins_meet_ours_and_the_originals() {
    for (link, flags) in [("--link ib", "-s 1001 -c"), ("--link roce", "-s 61 -g 3")] {
        for transport in TRANSPORTS {
            let side = |line: Line| line.args("-e -n 20").args(flags).on_sim(link);
            let name = format!("ibv_{transport}_pingpong");
            let theirs = emulated(format!("{}/usr/bin/{name}", setting("FOREIGN_ROOT")));
            let expected = both_pass(side(theirs), side(original(transport)));
            for native in [ours(transport), original(transport)] {
                for (server, client) in both_roles(&side(foreign(&name)), &side(native)) {
                    for (found, expected) in both_pass(server, client).iter().zip(&expected) {
                        assert_alike(found, expected);
                    }
                }
            }
        }
    }
}

#[test]
fn the_extended_verbs_work() {
    for flags in ["-N", "-t", "-j -s 1001", "-o -P", "-O", "-U"] {
        let side = |line: Line| line.args("-e -n 20 -c").args(flags).on_sim("--adapter mlx5");
        both_pass(side(foreign("ibv_rc_pingpong")), side(ours("rc")));
    }
}

#[test]
fn every_measuring_mode_crosses_with_every_byte_checked() {
    for (transport, mode) in MODES {
        let sides = [foreign("ibv_pingpong").arg(transport), tool(transport)]
            .map(|line| line.on_sim("--link roce"));
        for (server, client) in both_roles(&sides[0], &sides[1]) {
            let [_, client] =
                both_pass(server, client.args("-e -c -n 30 -s 1001 --json").args(mode));
            let row = client.json().remove(0);
            assert!(row["iters"] == 30 && row["lost"] == 0 && row["checked"] == true, "{row}");
        }
    }
}

#[test]
fn corruption_is_found_across_architectures() {
    let sides = [foreign("ibv_rc_pingpong"), ours("rc")].map(|line| line.args("-e -c"));
    for (server, client) in both_roles(&sides[0], &sides[1]) {
        for run in pair(server.on_sim(""), client.on_sim("--corrupt 0.1")) {
            run.fails(&["corrupt data at iteration"]);
        }
    }
}

#[test]
fn a_legacy_harness_meets_an_original() {
    let (server, port) = serve(original("rc").args("-e -n 20").on_sim(""));
    foreign("harness-rc").args(&format!("sim0 -1 0 {port} 20 localhost")).on_sim("").run().passes();
    server.finish().passes();
}

#[test]
fn the_device_has_the_layouts_of_its_headers() {
    for case in ["states", "scatter_gather", "datagrams", "events", "shared_receives", "extended"] {
        foreign("verbs").args("sim0 -1").arg(case).on_sim("").run().passes();
    }
    let report =
        foreign("ibv_pingpong").args("doctor --json").on_sim("--link roce").run().passes().json();
    let native = tool("doctor --json").on_sim("--link roce").run().json();
    let [found, expected] = [report, native].map(|mut report| {
        // QEMU 7.2 leaves a netlink message's last attribute unswapped if that is empty.
        if setting("EMULATOR").contains("s390x") {
            report[0]["devices"][0]["ports"][0]["interfaces"].take();
        }
        report[0]["devices"].take()
    });
    assert_eq!(found, expected);
}
