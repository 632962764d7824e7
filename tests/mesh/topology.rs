//! `--topology`, and what Slurm says of the switches.

use crate::support::*;

fn with_lossy_port(mesh: Line) -> Run {
    mesh.with_fault("gpu2", "sim0:loss=10%").run().fails(&[])
}

#[test]
fn a_suspect_comes_with_its_switch_and_port() {
    let folder = Folder::new();
    let cables: String =
        (1..=4).map(|host| format!("GPU{host}.lab,sim0,leaf\x1b1,swp{host}\r\n")).collect();
    let mesh = mesh_on_sim(4, "").args("--topology").arg(&folder.write("cables.csv", &cables));
    let run = with_lossy_port(mesh.clone())
        .prints(&["gpu2 sim0 (rail 0, on leaf", "1 port swp2): loses"]);
    assert!(!run.stdout.contains('\x1b'), "{run}");
    let run = with_lossy_port(mesh.arg("--json"));
    assert_eq!(verdict(&run)["suspects"][0]["switches"][0]["port"], "swp2");
}

#[test]
fn slurm_tells_each_hosts_leaf() {
    let mesh = mesh_on_sim(4, "")
        .env("SLURM_TOPOLOGY_ADDR", "top.s7.gpu")
        .env("SLURM_TOPOLOGY_ADDR_PATTERN", "switch.switch.node");
    with_lossy_port(mesh).prints(&["gpu2 sim0 (rail 0, on s7): loses"]);
}

#[test]
fn a_file_that_lacks_a_host_fails_only_a_strict_run() {
    let folder = Folder::new();
    let mesh =
        |text| mesh_on_sim(3, "").args("--topology").arg(&folder.write("topology.conf", text));
    let said = ["gpu3", "sim0 is not in the topology file"];
    mesh("SwitchName=s1 Nodes=gpu[1-2]").run().passes().prints(&said);
    mesh("SwitchName=s1 Nodes=gpu[1-2]").arg("--strict").run().fails(&[]).prints(&said);
    mesh("SwitchName=s1 Nodes=gpu[1-").run().cannot_judge(&["topology.conf, line 1: "]);
}
