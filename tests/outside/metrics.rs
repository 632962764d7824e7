//! What --prometheus writes, as Prometheus reads it.

use crate::support::*;

fn checked(folder: &Folder) -> String {
    let check = format!("{ROOT}/target/promtool check metrics <{}", folder.path("x.prom"));
    assert_eq!(Line::shell(&check).run().passes().stderr, "");
    let text = folder.read("x.prom");
    // promtool accepts a duplicate series, but node_exporter does not.
    let mut series: Vec<_> =
        text.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0)).collect();
    series.sort();
    assert!(series.windows(2).all(|two| two[0] != two[1]), "{text}");
    text
}

#[test]
fn a_meshs_metrics_are_clean_whatever_the_names() {
    let folder = Folder::new();
    run_job(failing_job(&HOSTILE, &format!("--prometheus {}", folder.path("x.prom")))).fails(&[]);
    let text = checked(&folder);
    for line in ["pingpong_mesh_pass 0", "pingpong_mesh_links{state=\"bad\"} 3"] {
        assert!(text.lines().any(|own| own == line), "{text}");
    }
}

#[test]
fn the_doctors_metrics_are_clean() {
    let folder = Folder::new();
    let doctor = tool("doctor --strict --prometheus").arg(&folder.path("x.prom"));
    doctor.on_sim("--devices 3 --fault sim1:down --fault sim2:down").run().fails(&[]);
    let text = checked(&folder);
    for line in [
        "pingpong_doctor_pass 0",
        "pingpong_doctor_problems{code=\"port_not_active\"} 2",
        "pingpong_doctor_port_active{device=\"sim0\",port=\"1\"} 1",
        "pingpong_doctor_port_active{device=\"sim1\",port=\"1\"} 0",
    ] {
        assert!(text.lines().any(|own| own == line), "{text}");
    }
}

#[test]
fn a_monitors_metrics_are_clean() {
    let folder = Folder::new();
    let monitor = monitor_on_sim(3, "--devices 2").with_fault("gpu2", "sim1:loss=20%");
    let _head = monitor.arg("--prometheus").arg(&folder.write("x.prom", "")).start();
    wait_until("a suspect is listed", || {
        folder.read("x.prom").contains("pingpong_monitor_suspect{")
    });
    assert!(checked(&folder).contains("pingpong_monitor_suspects 1"));
}

#[test]
fn the_alert_rules_pass_their_tests() {
    shell(&format!("{ROOT}/target/promtool test rules {ROOT}/tests/outside/alerts-test.yml"));
}
