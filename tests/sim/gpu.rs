//! Choosing a GPU, and the causes when its memory cannot be had.

use crate::support::*;
use serde_json::{Value, json};

const GPU: &str = "/sys/bus/pci/devices/0000:1b:00.0";

fn on_dgx(line: Line) -> Line {
    line.on_sim("--machine dgx-h100").with_gpu("cuda").env("GPUS", DGX_GPUS)
}

/// Changes this test's own DGX.
fn change(script: &str) {
    on_dgx(Line::shell(script)).run().passes();
}

fn first_rail(words: &str) -> Line {
    on_dgx(tool("rc -e -d mlx5_0").args(words))
}

#[track_caller]
fn codes(line: Line) -> Vec<String> {
    let error = line.args("--json localhost").run().fails(&[]).json().pop().unwrap();
    let code = |one: &Value| one["code"].as_str().unwrap().into();
    error["diagnoses"].as_array().unwrap().iter().map(code).collect()
}

#[test]
fn each_side_has_its_own_choice() {
    let [server, client] = both_pass(first_rail("--gpu 1"), first_rail("-c -n 9 -s 8..64"));
    server.prints(&["GPU 1 (0000:43:00.0) by dma-buf here, no GPU on the peer"]);
    client.prints(&["no GPU here, GPU 1 (0000:43:00.0) by dma-buf on the peer"]);

    let [server, client] =
        both_pass(first_rail("--json"), first_rail("-c -n 9 --gpu mlx5_0=52:00.0 --json"));
    let gpu = json!({"number": 2, "address": "0000:52:00.0", "name": "Stand-in 2", "registration": "dma_buf"});
    assert_eq!([&client.json()[0]["gpu"], &server.json()[0]["remote_gpu"]], [&gpu; 2]);
    assert_eq!([&client.json()[0]["memory"], &server.json()[0]["memory"]], ["gpu", "pinned"]);
}

#[test]
fn serve_gives_each_client_the_gpu_of_its_rail() {
    let (_server, port) = serve(on_dgx(tool("serve --gpu auto")));
    for (device, number) in [("mlx5_0", 0), ("mlx5_9", 5)] {
        let client = calling(on_dgx(tool("rc -e -c -n 9 --json -d").arg(device)), port);
        assert_eq!(client.run().passes().json()[0]["remote_gpu"]["number"], number);
    }
    calling(first_rail("--inline 8 -s 8"), port).run().fails(&["--gpu exclude --inline"]);
    on_dgx(tool("serve --gpu 8")).run().fails(&["there is no GPU 8"]);
}

#[test]
fn a_map_must_cover_the_compute_adapters_and_no_others() {
    let map = "mlx5_0=0,mlx5_3=1,mlx5_4=2,mlx5_5=3,mlx5_6=4,mlx5_9=5,mlx5_10=6,mlx5_11=7";
    on_dgx(tool("selftest --gpu").arg(map)).run().passes().prints(&["mlx5_11, port 1"]);
    serve(on_dgx(tool("serve --gpu").arg(map)));
    for (right, wrong, said) in
        [("=1,", "=99,", "there is no GPU 99"), ("mlx5_4", "typo", "names no GPU for mlx5_4")]
    {
        on_dgx(tool("serve --gpu").arg(&map.replace(right, wrong))).run().fails(&[said]);
    }
    on_dgx(tool("selftest -d mlx5_1 --gpu 7")).run().passes().says(&["on another NUMA node"]);
}

#[test]
fn each_rail_of_each_machine_has_its_own_gpu() {
    for machine in ["dgx-h100", "dgx-b200", "roce-routed", "azure-ndv5"] {
        let doctor = |words| {
            tool("doctor --strict --json").args(words).on_sim(&format!("--machine {machine}"))
        };
        // No driver is there to be loaded.
        let shown = doctor("").run().passes().json().remove(0);
        let gpus = shown["gpus"].as_array().unwrap();
        let addresses: Vec<_> =
            gpus.iter().rev().map(|gpu| gpu["address"].as_str().unwrap()).collect();
        let tried = doctor("--gpu auto").with_gpu("cuda").env("GPUS", &addresses.join(","));
        let tried = tried.run().passes().json().remove(0);
        let with_gpu =
            tried["devices"].as_array().unwrap().iter().filter(|device| device["gpu"].is_object());
        assert_eq!((with_gpu.clone().count(), gpus.len()), (8, 8));
        for (device, gpu) in with_gpu.zip(gpus) {
            assert_eq!(
                [&device["name"], &device["gpu"]["address"]],
                [&gpu["adapter"], &gpu["address"]]
            );
            assert_eq!(
                gpu["distance"],
                if machine == "azure-ndv5" { "numa_node" } else { "pcie_switch" }
            );
            assert!(gpu["gpudirect"] == true && gpu["registration"] == "dma_buf", "{gpu}");
        }
    }
}

#[test]
fn the_driver_is_loaded_only_when_asked_for() {
    let loads = |words| {
        let run = on_dgx(tool(words).under("env LD_DEBUG=files")).run().passes();
        run.stderr.contains("libcuda") || run.stderr.contains("libamdhip")
    };
    assert_eq!(
        ["doctor", "selftest -d mlx5_0", "selftest -d mlx5_0 --gpu auto"].map(loads),
        [false, false, true]
    );
}

#[test]
fn a_gpu_that_cannot_be_had_is_explained() {
    let auto = || first_rail("--gpu auto");
    // A library that does not load ends the search, even on a machine that has a real one.
    let folder = Folder::new();
    for name in [
        "libcuda.so.1",
        "libamdhip64.so.7",
        "libamdhip64.so.6",
        "libamdhip64.so.5",
        "libamdhip64.so",
    ] {
        folder.write(name, "");
    }
    assert_eq!(codes(auto().env("LD_LIBRARY_PATH", &folder.path(""))), ["no_gpu_library"]);
    assert_eq!(codes(auto().env("GPU_FLAWS", "mismatch")), ["gpu_driver_mismatch"]);
    assert_eq!(codes(auto().env("GPUS", "")), ["gpu_hidden"]);
    assert_eq!(codes(first_rail("--gpu 8")), ["no_such_gpu"]);
    assert_eq!(
        codes(first_rail("--gpu 1b:00.0").env("GPUS", "0000:43:00.0")),
        ["no_such_gpu", "gpu_hidden"]
    );
    assert_eq!(codes(first_rail("--gpu mlx5_3=1")), ["no_gpu_for_adapter"]);
    auto().env("GPU_FLAWS", "full").run().fails(&["cuMemAlloc_v2 failed: out of memory (2)"]);
    change("cd /sys/bus/pci/devices; rm */driver");
    assert_eq!(codes(auto().env("GPUS", "")), ["no_gpu_kernel_driver"]);
}

#[test]
fn memory_that_cannot_be_registered_is_explained_and_never_replaced() {
    let flawed = |flaw| codes(first_rail("--gpu auto").env("GPU_FLAWS", flaw))[1..].join(" ");
    assert_eq!(flawed("old"), "gpu_driver_too_old no_peermem");
    assert_eq!(flawed("geforce"), "no_gpu_direct");
    assert_eq!(flawed("closed"), "no_dmabuf_export no_peermem");
    let plain = tool("rc --gpu 0").on_sim("--adapter hns").with_gpu("hip");
    assert_eq!(codes(plain), ["gpu_unregistered", "no_dmabuf_import", "no_peermem"]);

    change(&format!("cd {GPU}/driver/module; echo POE >taint"));
    assert_eq!(flawed("closed"), "gpu_driver_closed no_peermem");
    let doctor = |words| {
        on_dgx(tool("doctor --strict -d mlx5_0").args(words)).env("GPU_FLAWS", "closed").run()
    };
    doctor("").passes().prints(&["GPUDirect: cannot work", "[gpu_driver_closed]", "[no_peermem]"]);
    doctor("--gpu auto")
        .fails(&[])
        .prints(&["problem: mlx5_0 cannot register", "install the open ones"]);

    change(&format!(
        "cd {GPU}; : >driver/module/holders/nvidia_peermem; echo 0x10000000 0x1fffffff 0x0 >resource"
    ));
    doctor("").passes().prints(&["GPUDirect: should work by peermem"]);
    let large = first_rail("--gpu auto -s 250M").env("GPU_FLAWS", "closed");
    assert_eq!(codes(large), ["gpu_unregistered", "little_bar", "gpu_driver_closed"]);
}

#[test]
fn peermem_follows_a_dmabuf_that_cannot_be_had() {
    let closed = || first_rail("--gpu auto --json").with_peermem("cuda").env("GPU_FLAWS", "closed");
    // So small a message is one that mlx5 would copy from its completion.
    let [_, client] = both_pass(closed(), closed().args("-c -n 9 -s 8"));
    assert_eq!(client.json()[0]["gpu"]["registration"], "peermem");
}

#[test]
fn a_long_way_to_the_gpu_is_a_note() {
    let note = |client: Line| both_pass(first_rail(""), client.args("-n 9"))[1].stderr.clone();
    assert_eq!(note(first_rail("--gpu auto")), "");
    assert!(
        note(first_rail("--gpu 7")).contains("0000:df:00.0 is on another NUMA node than mlx5_0")
    );
    let hidden = note(first_rail("--gpu auto").env("GPUS", "0000:43:00.0"));
    assert!(hidden.contains("the GPU at 0000:1b:00.0 is hidden"), "{hidden}");
    change(
        r"cd /sys/bus/pci/devices/0000:17:00.0; { head -c 256 /dev/zero; printf '\15\0\1\0\137\0\35\0'; } >config",
    );
    assert!(note(first_rail("--gpu auto")).contains("setpci -s 0000:17:00.0 ECAP_ACS+6.w=0"));
}

#[test]
fn what_gpu_memory_cannot_do_is_refused_in_a_line() {
    for words in
        ["-j", "-o", "--hugepages", "--inline 8", "--op write --watch", "--paths", "--gpu first"]
    {
        let run = tool("rc --gpu 0").args(words).arg("localhost").run().fails(&["--gpu"]);
        assert_eq!(run.stderr.lines().count(), 1, "{run}");
    }
}

#[test]
fn the_selftest_runs_on_gpu_memory() {
    for adapter in ["mlx5", "efa"] {
        let selftest = |words| {
            tool("selftest --gpu 0")
                .args(words)
                .on_sim(&format!("--adapter {adapter}"))
                .with_gpu("hip")
        };
        selftest("").run().passes().prints(&["pass, on GPU 0 (fffe:fe:00.0) by dma-buf"]);
        selftest("--full").run().passes().prints(&[" --gpu 0 ", " 0 failed"]);
    }
}
