//! Wherever two originals pass, so does ours in either role, with the same output.

use crate::Port;
use crate::support::*;

/// The sizes on each side of every limit: a profile's inline size, our own, a word and a packet.
const SIZES: [u32; 28] = [
    1, 4, 16, 17, 28, 29, 32, 33, 44, 45, 60, 61, 64, 96, 97, 101, 102, 124, 188, 189, 236, 237,
    256, 257, 1001, 1024, 1025, 4096,
];

/// Returns whether the originals passed. The `server` and `client` flags each go to that side
/// alone.
fn judge(port: Port, transport: &str, flags: &str, [server, client]: [&str; 2]) -> bool {
    let side = |program: fn(&str) -> Line, own: &str| {
        port.with_gid(program(transport).args("-e -n 3").args(flags).args(own))
    };
    let Ok(expected) = try_pair(side(original, server), side(original, client)) else {
        // Where the original refuses, ours must either pass or refuse with a cause.
        match try_pair(side(ours, server), side(ours, client)) {
            Ok(runs) => drop(runs),
            Err(run) => drop(run.fails(&["pingpong: "])),
        }
        return false;
    };
    for (server, client) in
        [(side(ours, server), side(original, client)), (side(original, server), side(ours, client))]
    {
        let runs =
            try_pair(server, client).unwrap_or_else(|run| panic!("the original passes: {run}"));
        for (found, expected) in runs.iter().zip(&expected) {
            assert_alike(found, expected);
        }
    }
    true
}

pub fn every_edge_size(port: Port) {
    let mut passed = 0;
    for (transport, flags, server) in [
        ("rc", "", ""),
        ("rc", "-N", ""),
        ("rc", "", "-j"),
        ("uc", "", ""),
        ("ud", "", ""),
        ("srq", "-q 2", ""),
    ] {
        // A run with the default size shows whether the adapter has this feature at all.
        if judge(port, transport, flags, [server, ""]) {
            let sized = |size| judge(port, transport, &format!("{flags} -s {size}"), [server, ""]);
            passed += SIZES.into_iter().filter(|&size| sized(size)).count();
        }
    }
    assert!(passed >= SIZES.len(), "the originals passed only {passed} times");
}

pub fn every_flag(port: Port) {
    let common = ["-c", "-r 1 -n 1", "-r 2 -n 40", "-r 16383", "-l 3", "-n 0", "-n 600"];
    let cases = TRANSPORTS.into_iter().flat_map(|transport| common.map(|flags| (transport, flags)));
    let particular = [
        ("rc", "-m 256 -s 257"),
        ("rc", "-m 4096"),
        ("rc", "-o"),
        ("rc", "-o -P"),
        ("rc", "-O -N"),
        ("rc", "-j -c"),
        ("rc", "-j -s 1001 -c"),
        ("rc", "-j -s 8"),
        ("rc", "-j -s 131072"),
        ("rc", "-N -s 64 -c"),
        ("rc", "-U"),
        ("rc", "-U -N -s 64"),
        ("ud", "-s 0"),
        ("srq", "-o"),
        ("srq", "-q 255 -s 64 -n 300"),
    ];
    let passed = cases.chain(particular).filter(|(transport, flags)| {
        let flags = if *transport == "srq" { format!("-q 1 {flags}") } else { flags.to_string() };
        (original_has_unprotected() || !flags.contains("-U"))
            && judge(port, transport, &flags, ["", ""])
    });
    assert!(passed.count() >= common.len() - 1);

    // The original's -t fails by chance with -e.
    for flags in ["-t -n 1", "-t -n 9 -c"] {
        let side = |program: fn(&str) -> Line| port.with_gid(program("rc").args(flags));
        match try_pair(side(original), side(original)) {
            Ok(expected) => assert_alike(&both_pass(side(ours), side(ours))[1], &expected[1]),
            Err(_) => drop(side(ours).run().fails(&["leave out -t"])),
        }
    }
}
