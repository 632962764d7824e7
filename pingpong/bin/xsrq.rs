//! `ibv_xsrq_pingpong`

fn main() -> std::process::ExitCode {
    pingpong_core::drop_in(pingpong_core::Transport::Xrc)
}
