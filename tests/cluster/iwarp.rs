//! Tests on siw, the kernel's software iWARP device.

use crate::hosts::*;
use crate::modes::*;
use crate::support::*;

/// The modes of `EXTENDED_MODES` that iWARP supports, and its own ways to stream.
const MODES: [&str; 13] = [
    "rc -s 1001",
    "rc -e -s 70001 -q 3",
    "rc -s 1001 --op write",
    "rc -e -s 1001 --op read",
    "rc -e -s 1001 --window 9",
    "rc -e -s 1 --window 2 --inline 1",
    "rc -e -s 70001 --op write --window 5",
    "rc -e -s 1001 --op read --window 4 -q 2",
    "rc -e -s 1001 --bidirectional -q 2",
    "rc -e -s 1001 --bidirectional --op write",
    "srq -e -s 1001 -q 3",
    "srq -e -s 1001 -q 1 --window 8",
    "srq -e -s 1001 -q 3 --op read --window 4",
];

/// Adds a siw device to each host, on the management network, which has no other device.
fn siw<const N: usize>(hosts: [u8; N]) -> [Changed; N] {
    hosts.map(|host| {
        Changed::on(host, "rdma link add siw0 type siw netdev mgmt", "rdma link del siw0")
    })
}

#[test]
fn each_mode_passes_with_rdma_cm_chosen_by_itself() {
    let _siw = siw([1, 2]);
    let server = Server::start("");
    for mode in MODES {
        for style in ["-c", ""] {
            let row = server.passes(&format!("{mode} {style}"), MANAGEMENT);
            assert!(row["device"] == "siw0" && row["cm"] == true && row["mtu"].is_null(), "{row}");
        }
        server.finds_corruption(mode, MANAGEMENT);
    }
}

#[test]
fn what_iwarp_lacks_is_refused_in_a_line() {
    let _siw = siw([1, 2]);
    let server = Server::start("-d siw0");
    for (words, cause) in [
        ("uc -d siw0", "iWARP"),
        ("rc --op fetch-add", "siw0 lacks"),
        ("rc -m 1024", "no -m"),
        ("rc --retry 3", "TCP that retransmits"),
        ("rc -e --op write", "without -e"),
        ("srq --window 8", "needs -q 1"),
        ("rc -d rxe0", "siw0 on host2 is an iWARP device and rxe0 on host1 is not"),
    ] {
        let run = server.called(tool(words), MANAGEMENT).fails(&[cause]);
        assert_eq!(run.stderr.lines().count(), 1, "{run}");
    }
    for run in across(ours("rc").args("-d siw0"), ours("rc").args("-d siw0"), MANAGEMENT) {
        run.fails(&["run `ibv_pingpong rc -d siw0` on both sides"]);
    }
}

#[test]
fn a_firewall_that_opens_only_our_port_is_named() {
    let _siw = siw([1, 2]);
    // Our ports and ssh's are below 32768, and the ports that the kernel picks are above.
    let _firewall = Changed::on(
        2,
        "tc qdisc add dev mgmt ingress; \
         tc filter add dev mgmt ingress protocol ip u32 match u16 0x8000 0x8000 at 22 action drop",
        "tc qdisc del dev mgmt ingress",
    );
    for run in across(tool("rc"), tool("rc --timeout 2"), MANAGEMENT) {
        run.fails(&["a firewall must allow"]);
    }
}

#[test]
fn the_selftest_the_doctor_and_the_mesh_take_it() {
    let _siw = siw([1, 2, 3]);
    let rows = tool("selftest -d siw0 --json").run().passes().json();
    let results = rows.iter().map(|row| format!("{} {}", row["transport"], row["passed"]));
    assert_eq!(
        results.collect::<Vec<_>>().join(" "),
        r#""rc" true "uc" null "ud" null "srq" true"#
    );
    tool("selftest -d siw0 --full").run().passes().prints(&[" 0 failed"]);
    let report = tool("doctor -d siw0 --strict --json").run().passes().json().remove(0);
    assert!(report["ready"] == true && report["devices"][0]["iwarp"] == true, "{report}");
    let run = tool("mesh --hosts host[1-3] -c -e --timeout 30 --json").run().passes();
    assert!(suspects(&run).is_empty() && verdict(&run)["good"] == 9, "{run}");
}
