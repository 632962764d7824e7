//! What is found out about a path that fails.

use crate::hosts::*;
use crate::support::*;

/// Drops the packets into `host` that match any of these selectors of tc's u32.
pub fn dropping(host: u8, selectors: &[&str]) -> Changed {
    let filter = |selector| {
        format!("tc filter add dev rail1 ingress protocol ip u32 match {selector} action drop;")
    };
    Changed::on(
        host,
        &selectors.iter().map(filter).collect::<String>(),
        "tc filter del dev rail1 ingress",
    )
}

pub const ROCE: &[&str] = &["ip dport 4791 0xffff"];

/// Drops IP packets of 2048 to 8191 bytes, as a switch port without jumbo frames does.
fn narrow_switch_port() -> Changed {
    dropping(2, &["u16 0x0800 0x0800 at 2", "u16 0x1000 0x1000 at 2"])
}

fn side(line: Line, flags: &str) -> Line {
    line.args("-e -n 9").args(flags).impatient()
}

#[track_caller]
fn guesses_nothing(run: Run) {
    assert!(!run.stderr.contains("firewall") && !run.stderr.contains(" may "), "{run}");
}

#[test]
fn a_small_mtu_on_the_path_is_found_and_the_advice_works() {
    const FOUND: &str =
        "1024 bytes pass and 2048 do not: the path's MTU is smaller than the ports'";
    let _narrow = narrow_switch_port();
    for (line, flags, advice) in [
        (tool("rc"), "", "use -m 1024"),
        (ours("uc"), "-d rxe1 -m 4096", "use -m 1024"),
        (ours("ud"), "-d rxe1 -s 3000", "keep -s within 1024"),
    ] {
        for run in across(side(line.clone(), flags), side(line, flags), RAIL1) {
            guesses_nothing(run.fails(&[FOUND, advice]));
        }
    }
    for run in across(side(tool("rc"), ""), side(tool("rc"), "-m 1024"), RAIL1) {
        run.passes();
    }
}

#[test]
fn the_wrong_rail_is_found_and_the_advice_works() {
    let rc = |flags| side(ours("rc"), flags);
    for run in across(rc("-d rxe0"), rc("-d rxe1"), RAIL1) {
        guesses_nothing(
            run.fails(&["to rxe1 on host2 (198.18.1.2); use -d rxe1 -g 1 on the server"]),
        );
    }
    for run in across(rc("-d rxe1 -g 1"), rc("-d rxe1"), RAIL1) {
        run.passes();
    }
}

#[test]
fn a_client_on_the_wrong_vlan_moves_or_is_told_its_gid() {
    let _vlans = [1, 2].map(crate::addresses::vlan);
    let _only = Changed::on(
        2,
        "sysctl -qw net.ipv4.conf.all.arp_ignore=1; ip address del 198.18.1.2/24 dev rail1",
        "sysctl -qw net.ipv4.conf.all.arp_ignore=0; ip address add 198.18.1.2/24 dev rail1; sleep 0.5",
    );
    // By default the client answers ARP on the VLAN for its other address, so only its own connect
    // fails.
    for arp_ignore in [0, 1] {
        let set = |value| format!("sysctl -qw net.ipv4.conf.all.arp_ignore={value}");
        let _arp = Changed::on(1, &set(arp_ignore), &set(0));
        let _forgotten = Changed::on(2, "ip neighbour flush dev rail1.7", "");
        for transport in TRANSPORTS {
            let line = || side(ours(transport), "-d rxe1 -c");
            let [server, client] = across(line(), line(), MANAGEMENT).map(Run::passes);
            let server = server.prints(&["GID ::ffff:10.7.0.1\n"]);
            assert_eq!(server.stdout.contains("198.18.1.1"), arp_ignore == 0, "{server}");
            client.says(&["10.7.0.1, rail1.7) instead"]);
        }
    }
    let rc = || side(ours("rc"), "-d rxe1");
    for run in across(rc(), rc().args("-g 1"), MANAGEMENT) {
        run.fails(&["from rxe1 on host1 (10.7.0.1)", "on the client"]);
    }
}

#[test]
fn the_direction_that_fails_is_named() {
    for (host, transport, lost) in [
        (1, "rc", "none passes from rxe1 on host2 (198.18.1.2) to rxe1 on host1"),
        (2, "ud", "none passes from rxe1 on host1 (198.18.1.1) to rxe1 on host2"),
    ] {
        let _deaf = dropping(host, ROCE);
        for run in across(side(tool(transport), ""), side(tool(transport), ""), RAIL1) {
            let run = run.fails(&[lost]);
            assert!(!run.stderr.contains("no RDMA packet arrived"), "{run}");
        }
    }
}

#[test]
fn a_firewall_is_suspected_only_when_nothing_passes() {
    let _walls = [1, 2].map(|host| dropping(host, ROCE));
    for run in across(side(tool("rc"), ""), side(tool("rc"), ""), RAIL1) {
        run.fails(&["no probe passes either way", "UDP port 4791", "-d rxe0 -g 1 on the server"]);
    }
}

#[test]
fn a_traffic_class_that_the_fabric_drops_is_named() {
    let _filters = [1, 2].map(|host| dropping(host, &["ip tos 0x68 0xfc"]));
    for run in across(side(tool("rc"), ""), side(tool("rc"), "--tclass 106"), RAIL1) {
        guesses_nothing(run.fails(&["and not with --tclass 106"]));
    }
}

#[test]
fn against_an_original_the_causes_that_remain_are_told_apart() {
    let against = |theirs: &str, flags: &str| {
        let (_server, port) = serve_on_host2(side(original("rc"), theirs).under("timeout 8"));
        side(ours("rc"), flags).args(&format!("-p {port} host2")).run()
    };
    against("-d rxe0 -g 1", "-d rxe1").fails(&["on the subnet of 198.18.0.2", "use -d rxe0"]);
    let _narrow = narrow_switch_port();
    against("-d rxe1 -g 1 -m 4096", "-d rxe1 -m 4096").fails(&["UDP port 4791", "if -s 64 passes"]);
}

#[test]
fn a_uc_receiver_that_never_recovers_is_named() {
    let _lossy =
        Changed::on(1, "tc qdisc add dev rail1 root netem loss 3%", "tc qdisc del dev rail1 root");
    let client = tool("uc -e --op write -s 4096 -m 1024 -n 3000 --max-loss 1 --timeout 3");
    let [_, client] = across(tool("uc -e"), client, RAIL1);
    client.fails(&["pass both ways", "keep -s within -m"]);
}

/// Soft-RoCE fails the send itself, and with it the QP, when its interface refuses a packet.
#[test]
fn large_packets_that_the_senders_own_interface_drops_are_found() {
    let filter = |bit| {
        format!(
            "tc filter add dev rail1 egress protocol ip u32 match u16 {bit} {bit} at 2 action drop;"
        )
    };
    for host in [1, 2] {
        let change = ["0x0800", "0x1000"].map(filter).concat();
        let _narrow = Changed::on(host, &change, "tc filter del dev rail1 egress");
        for (line, flags) in [(tool("rc"), ""), (ours("uc"), "-d rxe1 -m 4096")] {
            for run in across(side(line.clone(), flags), side(line, flags), RAIL1) {
                guesses_nothing(run.fails(&["1024 bytes pass and 2048 do not", "use -m 1024"]));
            }
        }
    }
}
