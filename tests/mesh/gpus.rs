//! `mesh --gpu`.

use crate::support::*;

fn with_gpus(hosts: u8) -> Line {
    let mesh = mesh_on_sim(hosts, SLOW_CABLES)
        .args(FEW_BYTES)
        .args("--duration 60ms --margin 30% --gpu auto");
    mesh.with_gpu("cuda")
}

fn flawed(mesh: Line, host: &str, flaws: &str) -> Line {
    mesh.env("MESH_BEFORE", &format!("[ $host != {host} ] || export GPU_FLAWS={flaws}"))
}

#[test]
fn each_port_is_measured_from_both_memories() {
    let run = with_gpus(3).arg("--json").run().passes();
    let ports: Vec<_> = run.json().into_iter().filter(|line| line["type"] == "port").collect();
    assert_eq!(ports.len(), 3);
    for gpu in ports.iter().map(|port| &port["gpu"]) {
        for rates in [&gpu["mbit_per_s"], &gpu["host_mbit_per_s"]] {
            assert!(rates["sending"].is_number() && rates["receiving"].is_number(), "{gpu}");
        }
        assert_eq!(gpu["registration"], "dma_buf");
    }
}

#[test]
fn a_slow_way_to_a_gpu_is_not_blamed_on_the_cable() {
    let folder = Folder::new();
    let saved = folder.path("saved");
    let mesh = with_gpus(3).with_fault("gpu2", "sim0:gpu-rate=1500k");
    let run = mesh.args(&format!("--json-file {saved}")).run().fails(&[]).prints(&[
        "3 of 3 links are good; 1 suspect",
        "gpu2 sim0 (rail 0): slow to and from the memory of GPU 0 (fffe:fe:00.0): ",
        "check that GPU's PCIe path, and not the cable",
        "With GPU memory, by dma-buf, the median of 3 ports",
    ]);
    assert_eq!(tool("report").arg(&saved).run().fails(&[]).stdout, run.stdout);
    let again = tool("report --json").arg(&saved).run();
    assert_eq!(verdict(&again)["suspects"][0]["gpu"], "fffe:fe:00.0");
}

#[test]
fn a_slow_cable_is_not_blamed_on_the_gpu() {
    let run = with_gpus(4).with_fault("gpu2", "sim0:rate=2M").arg("--json").run().fails(&[]);
    assert_eq!(suspects(&run), ["slow gpu2 sim0"]);
    assert!(!verdict(&run)["suspects"][0]["text"].as_str().unwrap().contains("GPU"));
}

#[test]
fn a_gpu_that_corrupts_or_cannot_be_registered_fails_its_host() {
    let run = flawed(with_gpus(2), "gpu2", "corrupts").run().fails(&[]);
    run.prints(&["1 suspect", "gpu2 sim0 (rail 0): data is corrupted in the memory of GPU 0"]);
    let run = flawed(with_gpus(2), "gpu1", "old").run().fails(&[]);
    run.prints(&["1 suspect", "gpu1 sim0 (rail 0): sim0 cannot register", "too old for dma-buf"]);
}
