//! Transfers to and from the memory of a stand-in GPU, which the CPU cannot touch.

use crate::support::*;

fn on_gpu(words: &str, driver: &str) -> Line {
    tool(&format!("{words} -d {} --gpu auto --json", DEVICE.name)).with_peermem(driver)
}

#[test]
fn every_mode_is_verified_in_gpu_memory_or_refused() {
    let sending = MODES.map(|(transport, mode)| format!("{transport} -e {mode}"));
    let one_sided = ONE_SIDED.map(|(transport, op)| format!("{transport} -e --op {op}"));
    let modes = sending.into_iter().chain(one_sided).chain(extended_modes().map(String::from));
    for (mode, driver) in modes.zip(["cuda", "hip"].into_iter().cycle()) {
        let client = on_gpu(&format!("{mode} -c -n 30"), driver);
        if mode.contains("--watch") || mode.contains("--reliable") {
            let run = client.arg("localhost").run().fails(&["--gpu on either side"]);
            assert_eq!(run.stderr.lines().count(), 1, "{run}");
            continue;
        }
        for run in both_pass(on_gpu(mode.split(' ').next().unwrap(), driver), client) {
            let row = &run.json()[0];
            assert!(
                row["memory"] == "gpu" && row["checked"] == true && row["inline"] == false,
                "{run}"
            );
            assert!(
                row["gpu"]["address"] == "fffe:fe:00.0" && row["remote_gpu"] == row["gpu"],
                "{run}"
            );
        }
    }
}

#[test]
fn verifying_copies_each_byte_out_once_and_sees_a_wrong_one() {
    for (mode, copied) in [
        ("-c", 50_000),
        ("-c --window 8", 50_000),
        ("-c --op write --window 8", 50_000),
        ("--window 8", 0),
    ] {
        let folder = Folder::new();
        let server = on_gpu("rc -e", "cuda").env("GPU_COPIED", &folder.write("copied", ""));
        let client = tool(&format!("rc -e -s 1000 -n 50 --warmup 0 -d {} {mode}", DEVICE.name));
        both_pass(server.clone(), client.clone());
        let lengths = folder.read("copied");
        assert_eq!(
            lengths.lines().map(|line| line.parse::<u32>().unwrap()).sum::<u32>(),
            copied,
            "{mode}"
        );
        if copied > 0 {
            for run in pair(server.env("GPU_FLAWS", "corrupts"), client) {
                run.fails(&["999"]);
            }
        }
    }
}

#[test]
fn an_original_meets_gpu_memory() {
    let server =
        original("rc").args(&format!("-e -n 20 -d {} -g {}", DEVICE.name, DEVICE.gid_index));
    let [_, client] = both_pass(server, on_gpu("rc -e -n 20 -c", "cuda"));
    assert!(client.json()[0]["gpu"].is_object() && client.json()[0]["remote_gpu"].is_null());
}

#[test]
fn a_session_of_the_library_takes_a_gpu() {
    for driver in ["cuda", "hip"] {
        let program = c_program("gpu").with_device().with_peermem(driver);
        program.env("GPUS", "fffe:fd:00.0,fffe:fe:00.0").run().passes();
    }
}
