//! This program, as the head starts it on other hosts and sends it to those that lack it.

use super::channel::{FromRank, VERSION};
use super::system::system_error;
use crate::diagnosis::{Error, Result};
use crate::os;
use socket2::Socket;
use std::io::{ErrorKind, Write};
use std::sync::Arc;

const SCRIPT: &str = include_str!("start-rank.sh");

#[derive(Clone)]
pub struct OwnProgram {
    /// What the remote shell is to run.
    pub command: String,
    bytes: Arc<[u8]>,
}

impl OwnProgram {
    pub fn this() -> Result<Self> {
        let path = std::env::current_exe().map_err(system_error("find this program"))?;
        // The file at that path may have been replaced since.
        let bytes = std::fs::read("/proc/self/exe").map_err(system_error("read this program"))?;
        let lines = SCRIPT.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        let words = [
            &lines.collect::<Vec<_>>().join(" "),
            "ibv_pingpong",
            &path.to_string_lossy(),
            &format!(r#"{{"join":{{"version":{VERSION},"#),
            &serde_json::json!(FromRank::WantsProgram {}).to_string(),
            &os::machine(),
            &bytes.len().to_string(),
        ];
        let words = shlex::try_join(words)
            .map_err(|_| Error::rule("this program's path cannot be given to a shell"))?;
        Ok(Self { command: format!("exec sh -c {words}"), bytes: bytes.into() })
    }

    /// Returns once all is sent or the socket is closed, which the head does to a host that takes
    /// too long to start.
    pub fn send(&self, mut to: &Socket) {
        let mut rest = &self.bytes[..];
        while !rest.is_empty() {
            match to.write(rest) {
                Ok(count) => rest = &rest[count..],
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(_) => return,
            }
        }
    }
}
