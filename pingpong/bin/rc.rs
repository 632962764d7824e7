//! `ibv_rc_pingpong`

fn main() -> std::process::ExitCode {
    pingpong_core::drop_in(pingpong_core::Transport::Rc)
}
