//! Checking a host with the doctor and the self-test.

use crate::hosts::*;
use crate::support::*;

/// Returns each problem's code and command. Only `--strict` fails because of a problem.
fn problems() -> Vec<[String; 2]> {
    let report = tool("doctor --json").run().passes().json().remove(0);
    let read = |one: &serde_json::Value| {
        ["code", "command"].map(|name| one[name].as_str().unwrap().into())
    };
    let problems: Vec<_> = report["problems"].as_array().unwrap().iter().map(read).collect();
    assert_eq!(tool("doctor --strict").run().status, Some((!problems.is_empty()).into()));
    problems
}

#[test]
fn each_problem_is_mended_by_its_own_command() {
    let shared_subnet = "ip address add 198.18.0.11/24 dev rail1";
    let filtered = format!("{shared_subnet}; sysctl -w net.ipv4.conf.rail1.rp_filter=1");
    let apart = "ip address del 198.18.0.11/24 dev rail1; ip rule del from 198.18.0.11; \
        sysctl -w net.ipv4.conf.rail{0,1}.{arp_ignore,arp_announce,rp_filter}=0";
    for (change, undo, expected) in [
        ("ip link set rail1 down", "ip link set rail1 up", "port_not_active"),
        ("ip link set rail1 mtu 1500", "ip link set rail1 mtu 9000", "odd_mtu"),
        (
            "ip -4 address flush rail1; sleep 0.5",
            "ip address replace 198.18.1.1/24 dev rail1",
            "no_address",
        ),
        (shared_subnet, apart, "arp_flux arp_flux"),
        (&filtered, apart, "arp_flux arp_flux wrong_route"),
    ] {
        let _changed = Changed::on(1, change, undo);
        let found = problems();
        assert_eq!(
            found.iter().map(|[code, _]| code.as_str()).collect::<Vec<_>>().join(" "),
            expected
        );
        for [_, command] in found {
            let command = command.replace("sudo ", "").replace("ADDRESS/PREFIX", "198.18.1.1/24");
            Line::shell(&format!("{command} && sleep 1")).run().passes();
        }
        assert_eq!(problems(), [[""; 2]; 0]);
    }
}

#[test]
fn what_is_expected_must_be_there() {
    tool("doctor --strict --expect devices=2,rate=2.5,mtu=4096").run().passes();
    tool("doctor -d rail1 -d rxe1 --expect devices=1").run().passes();
    tool("doctor -d rail0,rxe1 --expect devices=2").run().passes();
    let short = tool("doctor --expect devices=8,rate=400").run().fails(&[]);
    short.prints(&["devices=8, and there are 2", "port 1 of rxe1 runs at 2.5 Gbit/s"]);
    tool("doctor -d rxe0 -d absent").run().fails(&[]).prints(&["rxe0\n"]);
}

#[test]
fn the_selftest_covers_every_device_that_is_up() {
    let results = |run: Run| {
        let result = |row: &serde_json::Value| {
            format!("{} {}", row["device"].as_str().unwrap(), row["passed"])
        };
        let mut results: Vec<_> = run.json().iter().map(result).collect();
        results.dedup();
        results.join(", ")
    };
    assert_eq!(results(tool("selftest --json").run().passes()), "rxe0 true, rxe1 true");
    let _down = Changed::on(1, "ip link set rail0 down", "ip link set rail0 up; sleep 1");
    assert_eq!(results(tool("selftest --json").run().passes()), "rxe0 null, rxe1 true");
    assert_eq!(results(tool("selftest --json -d rxe0").run().fails(&[])), "rxe0 false");
}
