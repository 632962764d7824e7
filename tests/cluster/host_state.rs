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
fn a_bond_has_its_members_rates_and_a_stream_shares_its_window_among_them() {
    for (mode, gbit_per_s) in [("balance-xor", 20.0), ("active-backup", 10.0)] {
        let _bond = bond(mode);
        let report = tool("doctor --json -d rxe9").run().passes().json().remove(0);
        assert_eq!(report["devices"][0]["ports"][0]["bond"]["gbit_per_s"], gbit_per_s);
    }
    let _bond = bond("balance-xor");
    for (words, qps, window) in [
        ("--window 64", 16, 4),
        ("--window 31", 7, 5),
        ("--window 64 -q 1", 1, 64),
        ("--window 64 -n 3", 1, 64),
        ("", 1, 1),
    ] {
        let side = || tool("rc -e -d rxe9");
        let [_, client] = both_pass(side(), side().args("-s 64 -n 64 --json").args(words));
        let row = client.json().remove(0);
        assert!(row["qps"] == qps && row["window"] == window, "{client}");
    }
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

#[test]
fn a_strict_reverse_path_filter_is_named_and_its_remedy_works() {
    // With a fixed neighbour, it is the data that the filter drops, and not ARP.
    let _known = Changed::on(
        1,
        "ip neighbour replace 198.18.1.2 lladdr 52:54:00:00:02:02 dev rail1",
        "ip neighbour del 198.18.1.2 dev rail1",
    );
    let _filter = Changed::on(
        2,
        "ip route add 198.18.1.1 dev rail0; sysctl -w net/ipv4/conf/rail1/rp_filter=1",
        "ip route del 198.18.1.1 dev rail0; sysctl -w net/ipv4/conf/rail1/rp_filter=0",
    );
    let side = || ours("rc").args("-e -n 9 -d rxe1").impatient();
    let remedy = "sysctl -w net/ipv4/conf/rail1/rp_filter=2";
    for run in across(side(), side(), MANAGEMENT) {
        run.fails(&["rail1 has a strict rp_filter", "the route back is through rail0", remedy]);
    }
    let _loosened = Changed::on(2, remedy, "");
    for run in across(side(), side(), MANAGEMENT) {
        run.passes();
    }
}

#[test]
fn a_call_to_an_address_in_a_vrf_names_the_vrf() {
    let _vrf = Changed::on(
        1,
        "ip link add blue up type vrf table 51; ip link add inside master blue up type dummy
        ip address add 198.19.8.1/24 dev inside",
        "ip link del inside; ip link del blue",
    );
    tool("rc -d rxe0 198.19.8.2").run().fails(&["inside, which is in the VRF blue"]);
    let outside = tool("rc -d rxe0 198.19.7.2").run().fails(&["cannot reach"]);
    assert!(!outside.stderr.contains("VRF"), "{outside}");
}

#[test]
fn a_cgroups_limit_is_named_whichever_object_it_refuses() {
    let _cgroup = Changed::on(
        1,
        "mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup
        echo +rdma >cgroup.subtree_control; mkdir -p job/step",
        "rmdir /sys/fs/cgroup/job{/step,}; umount /sys/fs/cgroup",
    );
    let in_job = |line: Line| {
        let enter = "echo $$ >/sys/fs/cgroup/job/step/cgroup.procs";
        Line::shell(&format!("{enter}; exec env {}", line.for_shell())).run()
    };
    let remedy = "echo rxe0 hca_handle=max hca_object=max | tee /sys/fs/cgroup/job/rdma.max";
    for limit in ["hca_handle=0", "hca_object=0", "hca_object=1", "hca_object=2", "hca_object=3"] {
        let change = format!("echo rxe0 {limit} >/sys/fs/cgroup/job/rdma.max");
        let _limit = Changed::on(1, &change, remedy);
        let cause = format!("a cgroup limits the use of rxe0 to {limit};");
        in_job(ours("rc").args("-d rxe0 localhost")).fails(&[&cause]);
        let doctor = in_job(tool("doctor -d rxe0")).fails(&[]).prints(&[&cause]);
        assert!(doctor.stdout.replace("sudo ", "").contains(remedy), "{doctor}");
    }
    in_job(tool("doctor --strict -d rxe0")).passes();
    let _roomy = Changed::on(1, "echo rxe0 hca_object=500 >/sys/fs/cgroup/job/rdma.max", remedy);
    in_job(tool("doctor --strict -d rxe0")).passes().prints(&["this cgroup: hca_object=500"]);
}

#[test]
fn the_doctor_shows_routes_and_names_a_silent_gateway() {
    let _routes = Changed::on(
        1,
        "ip route add default nexthop via 198.18.0.2 nexthop via 192.0.2.2
        ip route add default via 198.18.1.99 table 101
        ip route add default dev rail1 metric 700",
        "ip route del default; ip route del default; ip route del default table 101; ip neighbour del 198.18.1.99 dev rail1",
    );
    let doctor = |device: &str| tool("doctor --strict -d").arg(device).run();
    doctor("rxe0").passes().prints(&["routing: the default route, gateway 198.18.0.2\n"]);
    doctor("rxe1").passes().prints(&["routing: gateway 198.18.1.99\n"]);
    let _called = Changed::on(1, "echo >/dev/udp/198.18.1.99/9; sleep 4", "");
    doctor("rxe1").fails(&[]).prints(&["198.18.1.99, the gateway of rxe1, does not answer"]);
}

#[test]
fn the_doctor_shows_a_vrf_and_names_an_address_that_two_ports_have() {
    let _ports = Changed::on(
        1,
        "ip link add blue up type vrf table 51
        for n in 8 9; do
            ip link add port$n up type dummy; ip address add 198.19.8.1/32 dev port$n
            rdma link add rxe$n type rxe netdev port$n
        done",
        "for n in 8 9; do rdma link del rxe$n; ip link del port$n; done; ip link del blue",
    );
    let doctor = || tool("doctor --strict -d rxe[8-9]").run();
    doctor().fails(&[]).prints(&["rxe8 has the address 198.19.8.1, and so has port9"]);
    let _apart = Changed::on(1, "ip link set port9 master blue; sleep 1", "");
    doctor().passes().prints(&["routing: VRF blue"]);
}
