//! `doctor` and a pair of hosts on the imitated machines.

use crate::support::*;
use serde_json::{Value, json};

/// Each machine, the address to which host 1's name leads, its first rail, and its number of rails.
const MACHINES: [(&str, &str, &str, u8); 5] = [
    ("dgx-h100", "127.101.2.5", "mlx5_0", 8),
    ("dgx-b200", "127.101.2.13", "mlx5_4", 8),
    ("roce-routed", "127.101.2.3", "mlx5_0", 8),
    ("azure-ndv5", "127.101.2.1", "mlx5_ib0", 8),
    ("pod", "127.0.0.1", "mlx5_4", 2),
];

fn doctor(machine: &str, words: &str) -> Run {
    tool("doctor --strict").args(words).on_sim(&format!("--machine {machine}")).run()
}

/// Runs `rc` on host 2 against `serve` on host 1. Each host has its own `faults`.
fn measure(machine: &str, faults: [&str; 2], words: &str) -> Run {
    let on = |host: usize| format!("--machine {machine} --host {host} {}", faults[host - 1]);
    let (_server, port) = serve(tool("serve").on_sim(&on(1)));
    tool(&format!("rc -e -n 10 --timeout 2 --json -p {port} {words}")).on_sim(&on(2)).run()
}

#[track_caller]
fn devices(run: Run) -> String {
    let row = run.passes().json().remove(0);
    format!("{} {}", row["device"].as_str().unwrap(), row["remote_device"].as_str().unwrap())
}

fn all_down(devices: &[u8]) -> String {
    devices.iter().map(|number| format!(" --fault mlx5_{number}:down")).collect()
}

#[test]
fn a_healthy_machine_is_signed_off() {
    for (machine, _, _, rails) in MACHINES {
        doctor(machine, &format!("--expect devices={rails},rate=400,mtu=4096")).passes();
        doctor(machine, &format!("--expect devices={}", rails + 1))
            .prints(&["unexpected_devices"])
            .fails(&[]);
    }
}

#[test]
fn the_doctor_says_what_it_leaves_out_and_why() {
    let report = doctor("dgx-b200", "--json").passes().json().remove(0);
    let kind = |device: &Value| device["ports"][0]["kind"].as_str().unwrap()[..1].to_owned();
    let kinds: String = report["devices"].as_array().unwrap().iter().map(kind).collect();
    assert_eq!(kinds, "mmmmcsfccccsuccc");
    doctor("dgx-b200", "").prints(&[
        "mlx5_3 is left out: it manages the host's NVSwitches",
        "mlx5_6 is left out: it is on the front end",
        "mlx5_12 is left out: it has no cable",
    ]);
    doctor("pod", "").prints(&["mlx5_0 is left out: this container has no file"]);
}

#[test]
fn a_named_port_is_judged_whatever_its_kind() {
    doctor("dgx-h100", "-d mlx5_8").fails(&[]).prints(&["port 1 of mlx5_8 is DOWN"]);
    doctor("dgx-h100", "-d mlx5_[1,7] --expect devices=2,rate=200").passes();
    doctor("azure-ndv5", "-d mlx5_ib* --exclude ib7 --expect devices=7").passes();
    doctor("roce-routed", "-d rdma? --exclude mlx5_0:1 --expect devices=7").passes();
    doctor("pod", "-d eth*").fails(&[]);
    doctor("pod", "--exclude mlx5_*").fails(&[]).prints(&["--exclude leaves no device"]);
}

#[test]
fn the_doctor_names_each_planted_fault() {
    for (machine, fault, problem) in [
        ("dgx-h100", "mlx5_9:down", "if it is unused, add --exclude mlx5_9 [port_not_active]"),
        ("dgx-h100", "mlx5_7:down", "port 1 of mlx5_7 is DOWN"),
        ("dgx-h100", "mlx5_4:pcie-lanes=8", "holds mlx5_4 to 252 Gbit/s"),
        (
            "roce-routed",
            "mlx5_5:pfc=off",
            "mlx5_5 has no PFC, and others like it PFC on priority 3",
        ),
        ("azure-ndv5", "mlx5_ib3:down", "port 1 of mlx5_ib3 is DOWN"),
        ("pod", "mlx5_5:down", "port 1 of mlx5_5 is DOWN"),
    ] {
        let spoilt = format!("{machine} --fault {fault}");
        doctor(&spoilt, "").fails(&[]).prints(&[problem, "there is a problem"]);
        doctor(&spoilt, &format!("--exclude {}", fault.split(':').next().unwrap())).passes();
    }
}

#[test]
fn the_doctor_shows_flow_control_and_routes() {
    doctor("roce-routed", "-d rdma0").prints(&[
        "rdma0: PFC on priority 3 (lossless with --tclass 96), no pause frames, FEC RS",
        "routing: gateway 127.100.1.0",
    ]);
    let port = doctor("roce-routed", "-d eth0 --json").json()[0]["devices"][0]["ports"][0].clone();
    assert_eq!(port["ethernet"][0]["pause"], json!({"rx": true, "tx": true}));
    assert_eq!(port["routing"]["default_route"], true);
}

#[test]
fn a_call_to_the_hosts_name_tests_a_rail() {
    for (machine, front_end, rail, _) in MACHINES {
        let run = measure(machine, ["", ""], &format!("--max-gap 1m {front_end}"));
        assert_eq!(run.stderr, "", "{machine}");
        assert_eq!(devices(run), format!("{rail} {rail}"));
    }
}

#[test]
fn both_sides_are_on_one_rail() {
    for (machine, words, rail) in [
        ("dgx-h100", "-d mlx5_4 127.101.2.5", "mlx5_4"),
        ("dgx-h100", "127.101.2.5/mlx5_10", "mlx5_10"),
        ("dgx-h100", "127.102.2.15", "mlx5_7"),
        ("dgx-h100", "-d mlx5_2 127.101.2.5", "mlx5_2"),
        ("dgx-h100", "127.101.2.5/mlx5_2", "mlx5_2"),
        ("dgx-h100", "--exclude mlx5_[0,3] 127.101.2.5", "mlx5_4"),
        ("dgx-h100", "-d mlx5_1? 127.101.2.5", "mlx5_10"),
        ("roce-routed", "127.100.2.11", "mlx5_6"),
        ("roce-routed", "-d rdma7 127.101.2.3", "mlx5_11"),
        ("roce-routed", "-d mlx5_* 127.101.2.3", "mlx5_0"),
        ("azure-ndv5", "127.100.2.11", "mlx5_ib4"),
    ] {
        let run = measure(machine, ["", ""], &format!("--max-gap 1m {words}"));
        assert_eq!(run.stderr, "", "{words}");
        assert_eq!(devices(run), format!("{rail} {rail}"));
    }
}

#[test]
fn no_other_rail_passes_for_one_that_is_down() {
    let down = all_down(&[6]);
    measure("roce-routed", ["", &down], "127.100.2.11").fails(&["port 1 of mlx5_6 is DOWN"]);
    measure("dgx-h100", [&down, ""], "-d mlx5_6 127.101.2.5").fails(&["port 1 of mlx5_6 is DOWN"]);
    measure("dgx-h100", ["", &down], "127.101.2.5/mlx5_6").fails(&["port 1 of mlx5_6 is DOWN"]);
    let two_down = all_down(&[3, 4]);
    measure("roce-routed", [&two_down, ""], "-d mlx5_[3-4] 127.101.2.3").fails(&["is DOWN"]);
}

#[test]
fn a_rail_that_the_server_lacks_is_no_health_check() {
    let on = |host: u8| format!("--machine dgx-h100 --host {host}");
    let check = |server: &str, faults: &str, client: &str| {
        let (_server, port) = serve(tool("serve").args(server).on_sim(&on(1)));
        let check = tool(&format!("rc -e -n 10 -p {port} {client} 127.101.2.5"));
        check.on_sim(&format!("{} {faults}", on(2))).run()
    };
    let said = "offers no working port on the rail of mlx5_4";
    for server in ["--exclude mlx5_4", "-d mlx5_0,mlx5_3"] {
        check(server, "", "--max-gap 1m -d mlx5_4").fails(&[said]);
    }
    check("-d mlx5_4", &all_down(&[4]), "--max-gap 1m").fails(&[said]);
    check("-d mlx5_4", &all_down(&[4]), "").passes().says(&[said]);
    assert_eq!(check("-d mlx5_4", "", "--max-gap 1m").passes().stderr, "");
}

#[test]
fn a_plain_server_on_another_rail_is_no_health_check() {
    let on = |host: u8| format!("--machine roce-routed --host {host}");
    let check = |servers: &str, clients: &str| {
        let (_server, port) = serve(ours("rc").args("-e -n 10").args(servers).on_sim(&on(1)));
        let check = tool(&format!("rc -e -n 10 -p {port} --json --max-gap 1m 127.100.2.5"));
        check.args(clients).on_sim(&on(2)).run()
    };
    check("", "").fails(&["the server uses 127.100.2.1, and not the called address 127.100.2.5"]);
    check("-d mlx5_3", "").fails(&["mlx5_0, which may not be on the rail of 127.100.2.5"]);
    assert_eq!(devices(check("-d mlx5_3", "-d mlx5_3")), "mlx5_3 mlx5_3");
}

#[test]
fn no_option_of_either_side_lets_another_rail_pass() {
    const NO_MATE: &str = "offers no working port on the rail of";
    const WITHHELD: &str = "belongs to a port that";
    let ib3_down = "azure-ndv5 --fault mlx5_ib3:down";
    for (machine, servers, clients, said) in [
        ("roce-routed", "--exclude mlx5_3", "127.100.2.5", WITHHELD),
        ("roce-routed", "-d mlx5_4", "127.100.2.5", WITHHELD),
        ("azure-ndv5", "-d mlx5_ib0", "127.100.2.9", WITHHELD),
        ("azure-ndv5", "--exclude mlx5_ib3", "-d mlx5_ib3 127.101.2.1", NO_MATE),
        (ib3_down, "-d mlx5_ib3", "127.101.2.1", NO_MATE),
        ("azure-ndv5", "", "--exclude mlx5_ib3 127.101.2.1/mlx5_ib3", NO_MATE),
        ("pod", "--exclude mlx5_5", "-d mlx5_5 127.0.0.2", NO_MATE),
        ("azure-ndv5", "", "--exclude mlx5_ib3 127.100.2.9", NO_MATE),
        ("roce-routed", "-d mlx5_3", "--exclude mlx5_3 127.100.2.5", NO_MATE),
        ("dgx-h100", "-d mlx5_4", "--exclude mlx5_4 127.101.2.5", NO_MATE),
        ("pod", "-d mlx5_5", "--exclude mlx5_5 127.0.0.2", NO_MATE),
        ("pod", "", "--exclude mlx5_4 127.0.0.2/mlx5_4", NO_MATE),
        ("pod", "--exclude mlx5_5", "--exclude mlx5_4 127.0.0.2", NO_MATE),
        ("roce-routed", "-d mlx5_4", "127.100.517", WITHHELD),
        ("azure-ndv5", "--exclude mlx5_ib3", "-d mlx5_ib* 127.100.2.9", WITHHELD),
        ("roce-routed", "-d mlx5_0,mlx5_4", "-d mlx5_0,mlx5_3,mlx5_4 127.100.2.5", WITHHELD),
        ("azure-ndv5", "", "-d mlx5_ib0,mlx5_ib1 127.100.2.9", NO_MATE),
        (ib3_down, "", "-d mlx5_ib* --exclude mlx5_ib3 127.100.2.9", NO_MATE),
        ("pod", "", "-d mlx5_[4-5] --exclude mlx5_4 127.0.0.2/mlx5_4", NO_MATE),
    ] {
        let healthy = machine.split(' ').next().unwrap();
        let server = tool("serve").args(servers).on_sim(&format!("--machine {healthy} --host 1"));
        let (_server, port) = serve(server);
        let check = tool(&format!("rc -e -n 10 -p {port} --max-gap 1m {clients}"));
        check.on_sim(&format!("--machine {machine} --host 2")).run().fails(&[said]);
    }
}

#[test]
fn a_plain_server_that_may_be_off_the_named_rail_is_no_health_check() {
    for (machine, servers, clients, said) in [
        ("dgx-h100", "", "-d mlx5_4 127.0.0.2", "does not tell which of its ports"),
        ("pod", "", "--exclude mlx5_4 127.0.0.2", "does not tell which"),
        ("dgx-h100", "", "-d mlx5_[4-5] 127.0.0.2", "does not tell which"),
        ("pod --fault mlx5_4:down", "-d mlx5_5", "-d mlx5_5 127.0.0.2", "does not tell which"),
        ("azure-ndv5", "-d mlx5_ib0 -g 0", "-d mlx5_ib3 127.100.2.9", "does not tell which"),
        ("roce-routed", "", "-d mlx5_3 127.101.2.3", "the server uses 127.100.2.1"),
    ] {
        let on = |host: u8| format!("--machine {machine} --host {host}");
        let run = |limit: &str| {
            let (_server, port) = serve(ours("rc").args("-e -n 10").args(servers).on_sim(&on(1)));
            tool(&format!("rc -e -n 10 -p {port} {limit} {clients}")).on_sim(&on(2)).run()
        };
        run("--max-gap 1m").fails(&[said]);
        run("").passes().says(&[said]);
    }
}

#[test]
fn the_front_end_is_no_remedy_for_a_dead_rail() {
    let run = measure("roce-routed", ["--fault mlx5_3:loss=1", ""], "-d mlx5_3 127.101.2.3");
    let run = run.fails(&["no probe passes"]);
    for wrong in ["different subnets", "mlx5_1 ", "mlx5_7"] {
        assert!(!run.stderr.contains(wrong), "{run}");
    }
}

#[test]
fn two_dead_rails_are_not_outweighed_by_storage() {
    let others = "--exclude mlx5_[4-6,9-11]";
    let spoilt = format!("dgx-h100 {}", all_down(&[0, 3]));
    let report = doctor(&spoilt, &format!("--json {others}")).json().remove(0);
    let devices = report["devices"].as_array().unwrap().iter();
    let compute = devices.filter(|device| device["ports"][0]["kind"] == "compute");
    assert_eq!(compute.map(|device| &device["name"]).collect::<Vec<_>>(), ["mlx5_0", "mlx5_3"]);
}

#[test]
fn a_fault_of_a_card_shows_on_either_function() {
    for device in ["mlx5_1", "mlx5_2"] {
        let spoilt = format!("dgx-h100 --fault {device}:pcie-lanes=8");
        doctor(&spoilt, "").fails(&[]).prints(&["holds mlx5_1 to"]);
    }
    doctor("dgx-h100", "-d mlx5_0,mlx5_33").fails(&[]).prints(&["there is no mlx5_33"]);
    let many = doctor("dgx-h100", "-d mlx5_[0-999]").fails(&[]);
    assert_eq!(many.stdout.matches("there is no mlx5_").count(), 16, "{many}");
}

#[test]
fn a_run_that_falls_off_the_rails_says_so_and_is_no_health_check() {
    let dead_rails = all_down(&[0, 3, 4, 5, 6, 9, 10, 11]);
    for (machine, host, said) in [
        ("roce-routed", "127.101.2.3", "mlx5_1, a front-end port of"),
        ("dgx-h100", "127.101.2.5", "mlx5_1, a storage port of"),
    ] {
        measure(machine, [&dead_rails, ""], host).passes().says(&[said]);
        measure(machine, [&dead_rails, ""], &format!("--max-gap 1m {host}")).fails(&[said]);
        let listed = format!("--max-gap 1m -d mlx5_[0-1] {host}");
        measure(machine, [&dead_rails, ""], &listed).fails(&[said]);
    }
}

#[test]
fn the_drop_ins_and_a_plain_server_work_on_the_rails() {
    for machine in ["dgx-h100", "roce-routed", "pod"] {
        let on = |host: u8| format!("--machine {machine} --host {host}");
        both_pass(
            ours("rc").args("-e -c -n 20").on_sim(&on(1)),
            ours("rc").args("-e -c -n 20").on_sim(&on(2)),
        );
    }
    let on = |host: u8| format!("--machine azure-ndv5 --host {host}");
    let client = tool("rc -e -n 20 --max-gap 1m").on_sim(&on(2));
    let [_, client] = pair(ours("rc").args("-e -n 20").on_sim(&on(1)), client);
    client.fails(&["mlx5_an0, a front-end port of"]);
}

#[test]
fn a_machine_takes_only_its_own_options_and_devices() {
    tool("sim --machine list").run().passes().prints(&["azure-ndv5:", "mlx5_ib7", "assumed"]);
    for (words, said) in [
        ("--machine dgx", "a machine of `--machine list`"),
        ("--machine pod --devices 2", "--machine sets the devices"),
        ("--machine pod --fault sim0:down", "about a device that"),
        ("--speed 1%", "--speed needs --machine"),
    ] {
        tool(&format!("sim {words} -- true")).run().fails(&[said]);
    }
}

#[test]
fn a_drop_in_on_a_management_port_names_it() {
    let on = |host: u8| ours("rc").arg("-e").on_sim(&format!("--machine dgx-b200 --host {host}"));
    for run in pair(on(1), on(2)) {
        let run = run.fails(&["mlx5_0 manages the NVSwitches", "give -d"]);
        assert!(!run.stderr.contains("ibping"), "{run}");
    }
}
