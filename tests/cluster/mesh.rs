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
        // This filter drops every IP packet of 2048 bytes or more, as a switch port would.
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

fn light_mesh(options: &str) -> Line {
    tool("mesh --hosts host[1-3] -e -n 20 -s 4k --duration 10ms --json").args(options)
}

#[test]
fn a_host_that_lacks_the_program_gets_it_through_a_real_sshd() {
    let _hidden =
        Changed::on(2, &format!("mount --bind /dev/null {TOOL}"), &format!("umount -l {TOOL}"));
    let run = light_mesh("-d rxe0 --timeout 30").run().passes();
    assert_eq!(verdict(&run)["good"], 3, "{run}");
}

/// Gives three hosts the device rxe9, on a macvlan of the interface `below`.
fn new_ports(below: &str) -> [Changed; 3] {
    // The interface below must not answer ARP for the macvlan, or the packets go to the wrong device.
    let arp_ignore = format!("/proc/sys/net/ipv4/conf/{below}/arp_ignore");
    let add = |host: u8| {
        let change = format!(
            "echo 1 >{arp_ignore}; ip link add cable link {below} up type macvlan mode bridge; \
             ip address add 198.18.9.{host}/24 dev cable; rdma link add rxe9 type rxe netdev cable"
        );
        Changed::on(
            host,
            &change,
            &format!("rdma link delete rxe9; ip link delete cable; echo 0 >{arp_ignore}"),
        )
    };
    [1, 2, 3].map(add)
}

#[test]
fn links_connect_through_rdma_cm_on_several_qps() {
    // On Soft-RoCE, rdma_cm no longer works on a device whose link another test has taken down.
    let _ports = new_ports("mgmt");
    let run = light_mesh("-d rxe9 --cm -q 2 --timeout 30").run().passes();
    assert_eq!(verdict(&run)["good"], 3, "{run}");
}

#[test]
fn a_smaller_mtu_is_tested_as_asked_and_a_larger_one_is_not() {
    let small =
        |host| Changed::on(host, "ip link set rail0 mtu 1500", "ip link set rail0 mtu 9000");
    let _small = [1, 2, 3].map(small);
    light_mesh("-d rxe0 -m 512 --timeout 30").run().passes();
    let run = light_mesh("-d rxe0 -m 4096 --timeout 30").run();
    assert!(run.status != Some(0) && run.stdout.contains("-m 4096"), "{run}");
}

#[test]
fn a_loss_of_carrier_is_a_flap() {
    // A macvlan loses its carrier while the interface below it is down, as a port does without its
    // cable.
    let _ports = new_ports("rail1");
    let pull = "sent() { cat /sys/class/net/cable/statistics/tx_packets; }; \
        { until (($(sent) > 100)); do sleep 0.1; done; \
          ip link set rail1 down; sleep 1.5; ip link set rail1 up; } >/dev/null 2>&1 &";
    let _pulled = Changed::on(3, pull, "ip link set rail1 up");
    let run = light_mesh("-d rxe9 --duration 2s --timeout 30").run().fails(&[]);
    assert_eq!(suspects(&run), ["flap host3 rxe9"], "{run}");
    run.prints(&["flap: was down once: at ", "\"carrier_down_count\":1"]);
}

#[test]
fn a_dropped_traffic_class_is_named() {
    let filter = "tc qdisc add dev rail0 ingress; \
        tc filter add dev rail0 ingress protocol ip u32 match ip tos 0x68 0xfc action drop";
    let _dropped = Changed::on(2, filter, "tc qdisc del dev rail0 ingress");
    let run = light_mesh("-d rxe0 --tclass 106").run().fails(&[]);
    assert_eq!(suspects(&run), ["unreachable host2 rxe0"], "{run}");
    run.prints(&["\"code\":\"class_dropped\"", "not with --tclass 106"]);
}

#[test]
fn a_firewall_between_ranks_is_named_and_can_be_opened() {
    // This filter drops connections to the ports that the kernel picks, which start at 32768.
    let filter = "tc qdisc add dev mgmt ingress; tc filter add dev mgmt ingress protocol ip u32 \
        match ip protocol 6 0xff match u16 0x8000 0x8000 at 22 match u8 0x02 0x12 at 33 action drop";
    let _firewall = Changed::on(3, filter, "tc qdisc del dev mgmt ingress");
    let run = light_mesh("-d rxe0 --timeout 4").run().cannot_judge(&[]);
    run.prints(&["host3 listens on TCP at 192.0.2.3:", "a firewall is the likely cause"]);
    light_mesh("-d rxe0 --timeout 30 --rank-port 18517").run().passes();
}

#[test]
fn a_slow_cable_is_named_where_the_cpu_is_not_its_limit() {
    // The limit also delays the host's acknowledgements. These messages need few enough of them
    // to leave the other direction at its full rate.
    let limit = "tc qdisc add dev rail0 root netem rate 8mbit";
    let _slow = Changed::on(2, limit, "tc qdisc del dev rail0 root");
    let run = light_mesh("-d rxe0 --hosts host4 -s 8k --timeout 30").run().fails(&[]);
    assert_eq!(suspects(&run), ["slow host2 rxe0"], "{run}");
    assert_eq!(verdict(&run)["suspects"][0]["direction"], "sending", "{run}");
}

#[test]
fn a_ring_of_direct_cables_is_tested_cable_by_cable() {
    // A cable is a VLAN of the management network, and a port is a macvlan on it.
    let _ring = [1, 2, 3].map(|host: u8| {
        let change = format!(
            "p=0; for cable in {host} {}; do
                ip link add link mgmt name cable$p up type vlan id 1$cable
                echo 1 >/proc/sys/net/ipv4/conf/cable$p/arp_ignore
                ip link add link cable$p name port$p up type macvlan mode bridge
                ip address add 198.19.$cable.{host}/24 dev port$p
                rdma link add cx$p type rxe netdev port$p; p=1
            done",
            host % 3 + 1
        );
        Changed::on(host, &change, "for p in 0 1; do rdma link del cx$p; ip link del cable$p; done")
    });
    let run = light_mesh("-d cx* --timeout 30").run().passes();
    assert_eq!(verdict(&run)["good"], 3, "{run}");
    let _pulled = Changed::on(3, "ip link set port1 down", "");
    let run = light_mesh("-d cx* --timeout 30").run().fails(&[]);
    run.prints(&["port 1 of cx1 is DOWN", "cx0 is in no other host's subnet"]);
}
