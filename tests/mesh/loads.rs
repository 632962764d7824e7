//! `--load`. Only tests/fabric has links that streams must share.

use crate::support::*;
use serde_json::Value;

fn loads(run: &Run) -> Vec<Value> {
    run.json().into_iter().filter(|line| line["type"] == "load").collect()
}

#[test]
fn each_load_has_its_senders_and_a_bystander() {
    let run = mesh_on_sim(5, "--devices 2")
        .args("--load incast,bisection --load all-to-all --json")
        .run()
        .passes();
    let loads = loads(&run);
    let senders =
        |load: &Value| (load["pattern"].to_string(), load["hosts"].as_array().unwrap().len());
    let expected = [("bisection", 5), ("all-to-all", 5), ("incast", 2)];
    assert_eq!(
        loads.iter().map(senders).collect::<Vec<_>>(),
        expected.map(|(name, hosts)| (format!("{name:?}"), hosts))
    );
    for load in &loads {
        for figure in ["mbit_per_s", "fairness", "bystander_rtt_ns", "idle_rtt_ns"] {
            assert!(load[figure].as_f64() > Some(0.0), "{load}");
        }
    }
}

#[test]
fn a_faulty_port_takes_no_part() {
    let mesh =
        mesh_on_sim(5, "").with_fault("gpu2", "sim0:loss=100%").args("--load all-to-all --json");
    let run = mesh.run().fails(&[]);
    assert_eq!(suspects(&run), ["unreachable gpu2 sim0", "errors gpu2 sim0"]);
    assert_eq!(loads(&run)[0]["hosts"].as_array().unwrap().len(), 4);
}

#[test]
fn an_unknown_load_is_refused() {
    mesh_on_sim(2, "").args("--load ring").run().cannot_judge(&["bisection, all-to-all or incast"]);
}
