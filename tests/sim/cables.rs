//! Tests of `--fault`. Only lower bounds on times are asserted, which no slowness can break.

use crate::support::*;
use serde_json::Value;

/// Host 1 serves, and has the faults. Host 2 calls it, and knows nothing of them.
fn sides(faults: &str, server: Line, client: Line) -> [Line; 2] {
    let fabric = format!("--fabric cables-{}-{} --devices 3", std::process::id(), unique());
    let faults: String = faults.split(' ').map(|fault| format!(" --fault {fault}")).collect();
    [
        server.on_sim(&format!("{fabric} --host 1{faults}")),
        client.on_sim(&format!("{fabric} --host 2")),
    ]
}

fn run(faults: &str, transport: &str, flags: &str) -> [Run; 2] {
    let side = || tool(transport).args("-d sim1");
    let [server, client] = sides(faults, side(), side().args("--json").args(flags));
    pair(server, client)
}

fn row(faults: &str, transport: &str, flags: &str) -> Value {
    run(faults, transport, flags).map(Run::passes)[1].json().remove(0)
}

#[test]
fn rc_resends_what_is_lost_and_the_counters_show_it() {
    for mode in ["-n 30", "-e --window 8", "--op write --window 8", "--op read --window 8"] {
        let row = row("sim1:loss=3%", "rc", &format!("-c -n 60 -s 20000 -m 1024 {mode}"));
        let moved = |side: &str, name: &str| row["counters"][side][name].as_u64() > Some(0);
        assert!(
            row["lost"] == 0
                && moved("remote", "port_rcv_errors")
                && moved("local", "packet_seq_err"),
            "{row}"
        );
        assert!(moved("remote", "out_of_sequence") && !moved("local", "port_rcv_errors"), "{row}");
    }
}

#[test]
fn rc_can_exceed_its_retries() {
    let side = || original("rc").args("-d sim1 -s 8");
    let [server, client] = sides("sim1:loss=80%", side(), side());
    try_pair(server, client).err().unwrap().fails(&["transport retry counter exceeded"]);
}

#[test]
fn uc_and_ud_lose_about_their_share() {
    for transport in ["uc", "ud"] {
        let row = row("sim1:loss=10%", transport, "-c -n 3000 -s 100 --window 64 --max-loss 1");
        let share = row["lost"].as_f64().unwrap() / row["sent"].as_f64().unwrap();
        assert!((0.05..0.15).contains(&share), "{row}");
    }
}

#[test]
fn a_fault_is_of_its_own_port_alone() {
    assert_eq!(row("sim0:down sim2:loss=1", "ud", "-n 50")["lost"], 0);
}

#[test]
fn corruption_is_found_in_either_direction() {
    for op in ["send", "write", "read"] {
        for side in run("sim1:corrupt=0.5", "rc", &format!("-c -n 50 --window 4 --op {op}")) {
            side.fails(&["corrupt data"]);
        }
    }
}

#[test]
fn a_delay_counts_each_way() {
    for mode in ["", "-e", "--op write", "--op read"] {
        let row = row("sim1:delay=2ms", "rc", &format!("-n 10 {mode}"));
        assert!(row["rtt_ns"]["min"].as_u64() >= Some(4_000_000), "{row}");
    }
}

#[test]
fn rdma_cm_does_not_cross_a_dead_cable() {
    for (case, fault) in [("dead_cable", "loss=1"), ("pulled_meanwhile", "down@3s")] {
        let line = c_program("cm").args("sim0 -1").arg(case);
        line.on_sim(&format!("--fault sim0:{fault}")).run().passes();
    }
}

#[test]
fn a_rate_is_shared_by_all_qps() {
    for (transport, mode) in [("rc", "--op read"), ("rc", "-e"), ("srq", "-q 4")] {
        let row = row(
            "sim1:rate=200M",
            transport,
            &format!("-c -n 100 -s 64k --window 8 --warmup 0 {mode}"),
        );
        assert!(row["mbit_per_s"].as_f64().unwrap() <= 201.0, "{row}");
    }
}

#[test]
fn a_narrow_path_is_named() {
    row("sim1:path-mtu=1024", "rc", "-c -n 20 -m 1024");
    let [_, client] = run("sim1:path-mtu=1024", "rc", "-m 4096 --timeout 2");
    client.fails(&["1024 bytes pass and 2048 do not"]);
}

#[test]
fn a_miscabled_port_meets_the_other_rail() {
    let side = |device| ours("rc").args("-n 20").args(device).impatient();
    let [server, client] = sides("sim1:rail=2", side("-d sim1"), side("-d sim2"));
    both_pass(server, client);
    let [_, client] = run("sim1:rail=2", "rc", "--timeout 2");
    client.fails(&["no probe passes"]);
}

#[test]
fn a_pulled_cable_ends_a_run_with_the_ports_event() {
    let side = || ours("rc").args("-d sim1 -e").args(ENDLESS).impatient();
    let [server, client] = sides("sim1:down@3s", side(), side());
    let [server, client] = pair(server, client);
    server.fails(&["the port went down", "is DOWN"]);
    client.fails(&["reports: port 1 of sim1 is DOWN"]);
}

#[test]
fn a_port_comes_back() {
    let script = "state() { cat /sys/class/infiniband/sim0/ports/1/{state,counters/link_downed}; }; state; \
        timeout 5 ibv_asyncwatch | sed -n 's/^ *event_type //p'; state";
    let run =
        Line::shell(script).on_sim("--fault sim0:up@3.5s --fault sim0:down@3s").run().passes();
    let events = "IBV_EVENT_PORT_ERR (10), port 1\nIBV_EVENT_PORT_ACTIVE (9), port 1\n";
    assert_eq!(run.stdout, format!("4: ACTIVE\n0\n{events}4: ACTIVE\n1\n"));
}
