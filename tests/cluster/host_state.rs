//! Settings of a host that stop or weaken RDMA, although its ports are active.

use crate::hosts::*;
use crate::support::*;

/// Makes rxe9, on a bond of member0 and member1. Their cables end at leaf0 and leaf1.
fn bond(mode: &str) -> Changed {
    let change = format!(
        "ip link add lag0 type bond mode {mode} miimon 100
        for n in 0 1; do
            ip link add member$n type veth peer name leaf$n
            ip link set member$n master lag0; ip link set leaf$n up
        done
        ip link set lag0 up; ip address add 198.19.9.1/24 dev lag0
        rdma link add rxe9 type rxe netdev lag0; sleep 1"
    );
    let undo = "rdma link del rxe9; for link in lag0 member0 member1; do ip link del $link; done";
    Changed::on(1, &change, undo)
}

#[test]
fn a_bond_that_has_lost_a_member_fails_the_doctor() {
    let _bond = bond("balance-xor");
    let doctor = || tool("doctor --strict -d rxe9").run();
    doctor().passes().prints(&["bond lag0: member0 member1\n"]);
    let _pulled = Changed::on(1, "ip link set leaf1 down; sleep 1", "");
    doctor().fails(&[]).prints(&["member1 has no link", "[bond_member_down]", "ACTIVE"]);
}

#[test]
fn a_failover_is_named_and_no_option_is_blamed() {
    let _bond = bond("active-backup");
    let side = || tool("rc -e -d rxe9").impatient();
    let [_server, client] = under_way(side(), side().args("--duration 1m"));
    let pull = "active=$(</sys/class/net/lag0/bonding/active_slave); ip link set leaf${active#member} down";
    let _pulled = Changed::on(1, pull, "");
    let client = client.finish().fails(&["the bond lag0 fails over"]);
    assert!(!client.stderr.contains("names no GID"), "{client}");
}
