//! Which GID is used, and what is said of one that cannot work.

use crate::hosts::*;
use crate::support::*;

fn drop_in(flags: &str) -> Line {
    ours("rc").args("-e -n 9").args(flags).impatient()
}

/// Adds a VLAN on rail 1, beside the untagged address.
pub fn vlan(host: u8) -> Changed {
    let change = format!(
        "ip link add link rail1 name rail1.7 up type vlan id 7; \
         ip address add 10.7.0.{host}/24 dev rail1.7; sleep 0.5"
    );
    Changed::on(host, &change, "ip link del rail1.7")
}

#[test]
fn the_server_takes_the_gid_on_its_clients_subnet() {
    let _vlans = [1, 2].map(vlan);
    for run in across(drop_in("-d rxe1"), drop_in("-d rail1.7"), MANAGEMENT) {
        run.passes().prints(&["GID ::ffff:10.7.0."]);
    }
}

#[test]
fn the_server_takes_the_gid_that_has_a_route_to_its_client() {
    // The route is in a table of its own, as it is where each rail has a gateway.
    let _vlans = [1, 2].map(vlan);
    let _far = Changed::on(
        1,
        "ip address add 10.9.0.1/32 dev rail1.7; sleep 0.5; ip address del 10.7.0.1/24 dev rail1.7; \
         ip route add 10.7.0.0/24 dev rail1.7",
        "",
    );
    let _routed = Changed::on(
        2,
        "ip route add default via 10.9.0.1 dev rail1.7 onlink table 7; ip rule add from 10.7.0.2 table 7",
        "ip rule del table 7",
    );
    let [_, client] = across(drop_in("-d rxe1"), drop_in("-d rail1.7"), MANAGEMENT);
    client.passes().prints(&["GID ::ffff:10.9.0.1\n", "GID ::ffff:10.7.0.2\n"]);
}

#[test]
fn a_pod_uses_an_address_of_its_own() {
    // In the pod, another interface has the index that rail1 has on the host.
    let _pod = Changed::on(
        1,
        "ip netns add pod; ip -n pod link add decoy index $(cat /sys/class/net/rail1/ifindex) type dummy; \
         ip link add net1 link rail0 netns pod type macvlan; ip -n pod link set net1 up; \
         ip -n pod address add 198.18.0.77/24 dev net1; sleep 1",
        "ip -n pod link del net1; ip netns del pod",
    );
    let in_pod = |line: Line| line.under("ip netns exec pod");
    let mut server = in_pod(drop_in("-d rxe0")).start();
    wait_until("it listens", || server.has_ended() || server.peek().stdout.ends_with('\n'));
    server.peek().prints(&["GID ::ffff:198.18.0.77\n"]);

    let mut borrowing = in_pod(drop_in("-d rxe1 -p 0")).start();
    wait_until("it warns", || borrowing.has_ended() || borrowing.peek().stderr.lines().count() > 1);
    borrowing.peek().says(&["this network namespace has no address on the port"]);
    in_pod(tool("doctor -d rxe1")).run().prints(&["[no_own_interface]"]);
}

#[test]
fn a_port_that_is_down_is_named_once_and_at_the_start() {
    let _down = Changed::on(1, "ip link set rail1 down", "ip link set rail1 up; sleep 1");
    let line = "port 1 of rxe1 is DOWN: its interface is down; try `sudo ip link set rail1 up`";
    let alone = drop_in("-d rxe1 host2").run().fails(&["nothing listens"]);
    assert!(alone.stderr.starts_with(&format!("pingpong: note: {line}")), "{alone}");
    let [_, client] = across(drop_in("-d rxe1"), drop_in("-d rxe1"), MANAGEMENT);
    let client = client.fails(&[]);
    assert_eq!(client.stderr.matches(line).count(), 1, "{client}");
}

#[test]
fn a_report_from_the_peer_names_its_host() {
    let [_, client] = across(drop_in("-d rxe0 -g 0"), drop_in("-d rxe0 -g 1"), MANAGEMENT);
    client.fails(&["the peer host2 reports: its GID fe80::", "-g 1 on host2 would match"]);
}

#[test]
fn an_address_that_nobody_answers_for_is_not_blamed_on_a_route() {
    let _cut = Changed::on(
        2,
        "tc qdisc add dev rail1 root netem loss 100%; ip neighbour flush dev rail1",
        "tc qdisc del dev rail1 root; ip neighbour flush dev rail1 nud failed nud incomplete",
    );
    for run in across(drop_in("-d rxe1"), drop_in("-d rxe1"), MANAGEMENT) {
        let run = run.fails(&["198.18.1.1 is on the subnet of rail1 but does not answer ARP"]);
        assert!(!run.stderr.contains("no route"), "{run}");
    }
}

/// New devices count their QPs from the same start, so a datagram for the peer comes straight back.
#[test]
fn two_hosts_with_one_address_are_named() {
    for line in [ours("ud"), ours("ud").arg("-c"), tool("ud"), tool("rc")] {
        let _twins = [1, 2].map(|host| {
            Changed::on(
                host,
                "ip link add twin up type dummy; ip address add 198.19.7.2/24 dev twin
                rdma link add rxe7 type rxe netdev twin",
                "rdma link del rxe7; ip link del twin",
            )
        });
        let side = || line.clone().args("-e -n 20 -d rxe7").impatient();
        for run in across(side(), side(), MANAGEMENT) {
            run.fails(&["have the same address, 198.19.7.2"]);
        }
    }
}
