//! `ibv_pingpong`

/// The software device travels inside the executable, so that nothing else need be installed.
static SIM_LIBRARY: &[u8] = include_bytes!(env!("SIM_LIBRARY"));

fn main() -> std::process::ExitCode {
    pingpong_core::ibv_pingpong(SIM_LIBRARY)
}
