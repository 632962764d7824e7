//! Builds the software device, which `ibv_pingpong` embeds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    build_software_device(&out);
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

/// Stable Cargo cannot hand one package's cdylib to another, so this runs a Cargo of its own.
fn build_software_device(out: &Path) {
    let (target, folder) = (variable("TARGET"), out.join("sim"));
    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--frozen",
            "--profile=sim",
            "--package=pingpong-sim",
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&folder)
        // Under `cargo clippy` this names the linter.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the software device did not build");
    println!(
        "cargo::rustc-env=SIM_LIBRARY={}",
        folder.join(target).join("sim/libpingpong_sim.so").display()
    );
    for input in ["sim", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
}
