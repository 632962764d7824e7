//! The tests that run alike on every device: Soft-RoCE, sim0, or the one in `make test DEVICE=`.

#[path = "../support/mod.rs"]
mod support;

mod asking;
mod c_library;
mod c_measuring;
mod chaos;
mod compliance;
mod core;
mod exchange;
mod failures;
mod forks;
mod gpu;
mod measuring;
mod modes;
mod serving;
mod showing;
mod threads;
mod tuning;
mod verbs;

/// If no device is named, the suite starts itself again on sim0. sim0 must be preloaded, so this
/// runs before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static ASK_FOR_SIM0: extern "C" fn() = {
    extern "C" fn ask() {
        use std::os::unix::process::CommandExt;
        if std::env::var_os("PINGPONG_TEST_DEVICE").is_none() {
            let mut sim = std::process::Command::new(support::TOOL);
            sim.args(["sim", "--fabric", &format!("test-{}", std::process::id()), "--"]);
            panic!("{}", sim.args(std::env::args_os()).env("PINGPONG_TEST_DEVICE", "sim0").exec());
        }
    }
    ask
};
