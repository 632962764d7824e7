//! The mesh, through ssh on all four hosts.

use crate::hosts::*;
use crate::support::*;

fn mesh() -> Run {
    tool("mesh --hosts host[1-4] -c -e -n 200 --timeout 30 --json").run()
}

#[test]
fn clean_runs_blame_nothing() {
    for _ in 0..runs(2) {
        let run = mesh().passes();
        assert!(suspects(&run).is_empty() && verdict(&run)["good"] == 12, "{run}");
    }
}

#[test]
fn a_lossy_cable_a_small_mtu_and_a_dead_port_are_named_together() {
    let _faults = [
        (2, "tc qdisc add dev rail1 root netem loss 5%", "tc qdisc del dev rail1 root"),
        // It drops every IP packet of 2048 bytes or more, as a switch port would.
        (
            3,
            "tc qdisc add dev rail0 ingress; for bit in 0x800 0x1000; do tc filter add dev rail0 ingress \
             protocol ip u32 match u16 $bit $bit at 2 action drop; done",
            "tc qdisc del dev rail0 ingress",
        ),
        (4, "ip link set rail1 down", "ip link set rail1 up"),
    ]
    .map(|(host, change, undo)| Changed::on(host, change, undo));
    let run = mesh().fails(&[]);
    assert_eq!(
        suspects(&run),
        ["down host4 rxe1", "path_mtu host3 rxe0", "loss host2 rxe1"],
        "{run}"
    );
    assert_eq!(verdict(&run)["suspects"][1]["path_mtu"], 1024);
}
