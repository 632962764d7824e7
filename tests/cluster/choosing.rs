//! Which adapter and MTU are used.

use crate::hosts::*;
use crate::support::*;
use serde_json::Value;

/// Returns the server's row and the client's.
fn rows(server: &str, client: &str, address: &str) -> [Value; 2] {
    let [server, client] = [server, client].map(|flags| tool("rc -e -n 9 --json").args(flags));
    across(server, client, address).map(|run| run.passes().json().remove(0))
}

fn devices(server: &str, client: &str, address: &str) -> [Value; 2] {
    rows(server, client, address).map(|mut row| row["device"].take())
}

#[test]
fn the_called_address_chooses_unless_d_has() {
    assert_eq!(devices("", "", RAIL1), ["rxe1"; 2]);
    assert_eq!(devices("", "", MANAGEMENT), ["rxe0"; 2]);
    assert_eq!(devices("-d rail1", "", MANAGEMENT), ["rxe1"; 2]);
    assert_eq!(devices("", "-d rxe0", RAIL1), ["rxe0"; 2]);
}

#[test]
fn a_port_that_is_down_on_either_side_is_passed_over() {
    for host in [1, 2] {
        let _down = Changed::on(host, "ip link set rail0 down", "ip link set rail0 up; sleep 1");
        assert_eq!(devices("", "", MANAGEMENT), ["rxe1"; 2]);
    }
}

#[test]
fn another_rail_never_passes_quietly_for_the_one_that_was_called() {
    let rc = |flags| tool("rc -e -n 9").args(flags).impatient();
    let [_, client] = across(rc("-d rxe0"), rc(""), RAIL1);
    client
        .passes()
        .says(&["198.18.1.2 belongs to a port that host2 does not offer", "is on its rxe0"]);
    let _detour = Changed::on(
        1,
        "ip link set rail1 down; ip route add 198.18.1.2 via 192.0.2.2",
        "ip route del 198.18.1.2; ip link set rail1 up; sleep 1",
    );
    let [_, client] = across(rc(""), rc(""), RAIL1);
    client.fails(&["port 1 of rxe1 is DOWN"]);
}

#[test]
fn the_first_devices_limits_do_not_bind_another() {
    let _narrow = Changed::on(1, "ip link set rail0 mtu 1500", "ip link set rail0 mtu 9000");
    for run in across(tool("ud -e"), tool("ud -e -n 9 -s 4096"), RAIL1) {
        run.passes();
    }
}

#[test]
fn a_released_peer_is_met_as_a_plain_one() {
    let meet = |address, device| {
        for [server, client] in [[released_tool, tool], [tool, released_tool]] {
            let runs = across(server("rc -e -n 9 --json"), client("rc -e -n 9 --json"), address);
            assert_eq!(runs.map(|run| run.passes().json()[0]["device"].clone()), [device; 2]);
        }
    };
    meet(RAIL1, "rxe1");
    let _management_has_rdma = [1, 2].map(|host| {
        let change = "rdma link add rxe9 type rxe netdev mgmt; ip route add default dev mgmt";
        Changed::on(host, change, "rdma link del rxe9; ip route del default")
    });
    meet(MANAGEMENT, "rxe0");
    let [_, client] = across(original("rc").args("-e -n 9 -g 1"), tool("rc -e -n 9"), MANAGEMENT);
    client.passes().prints(&["on rxe0"]).says(&["belongs to rxe9"]);
}

#[test]
fn a_client_with_two_subnets_takes_the_servers() {
    let _vlans = [1, 2].map(crate::addresses::vlan);
    let [_, client] = rows("-d rail1.7", "", MANAGEMENT);
    assert_eq!(client["local"]["gid"], "::ffff:10.7.0.1");
}

#[test]
fn a_plain_peer_is_met_on_its_own_rail() {
    let plain = || original("rc").args("-e -n 9 -d rxe1 -g 1");
    let ours = || tool("rc -e -n 9 --json");
    assert_eq!(across(ours(), plain(), MANAGEMENT).map(Run::passes)[0].json()[0]["device"], "rxe1");
    assert_eq!(across(plain(), ours(), RAIL1).map(Run::passes)[1].json()[0]["device"], "rxe1");
}

#[test]
fn a_drop_in_keeps_the_first_device_and_says_so() {
    let side = |flags| ours("rc").args("-e -n 9").args(flags);
    for run in across(side(""), side(""), RAIL1) {
        run.passes().prints(&["GID ::ffff:198.18.0."]).says(&["belongs to rxe1", "-d rxe1"]);
    }
    for (flags, address) in [("", RAIL0), ("", MANAGEMENT), ("-d rxe0", RAIL1)] {
        assert_eq!(
            across(side(flags), side(flags), address).map(|run| run.passes().stderr),
            [""; 2]
        );
    }
}

#[test]
fn the_mtu_is_the_smaller_ports_unless_m_is_given() {
    let mtus = |server, client| rows(server, client, RAIL1).map(|mut row| row["mtu"].take());
    assert_eq!(mtus("", ""), [4096; 2]);
    assert_eq!(mtus("-m 512", ""), [512; 2]);
    assert_eq!(mtus("", "-m 1024"), [1024; 2]);
    let [_, client] = across(tool("rc -e -m 512"), tool("rc -e -n 9 -m 256"), RAIL1);
    client.passes().prints(&["MTU 256"]).says(&["-m is 256 here and 512 on the peer"]);
    let _narrow = Changed::on(2, "ip link set rail1 mtu 2200", "ip link set rail1 mtu 9000");
    let [_, client] = across(tool("rc -e"), tool("rc -e -n 9"), RAIL1);
    client.passes().prints(&["MTU 2048"]);
}
