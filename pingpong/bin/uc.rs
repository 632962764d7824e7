//! `ibv_uc_pingpong`

fn main() -> std::process::ExitCode {
    pingpong_core::drop_in(pingpong_core::Transport::Uc)
}
