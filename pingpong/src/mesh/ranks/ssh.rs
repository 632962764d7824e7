//! The ssh process that starts one rank and carries its connection to the head.

use super::program::OwnProgram;
use crate::diagnosis::escape;
use crate::os;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

const MAX_LINE_BYTES: u64 = 1000;
/// How long to wait for the end of ssh's standard error. A child of ssh may hold it open.
const STDERR_WAIT: Duration = Duration::from_millis(100);

pub struct SshCommand {
    /// The program and its options.
    pub words: Vec<String>,
    pub program: OwnProgram,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SshStage {
    Starting,
    SendingProgram,
    /// Only now may the head write messages, since a shell would take them for the program.
    Joined,
}

/// A running ssh, which is killed on drop.
pub struct Ssh {
    child: Child,
    pub stage: SshStage,
    /// The last line on ssh's standard error.
    last_line: Arc<Mutex<Option<String>>>,
    stderr_closed: mpsc::Receiver<()>,
}

impl Ssh {
    pub fn start(ssh: &SshCommand, host: &str) -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut process = Command::new(&ssh.words[0]);
        process.args(&ssh.words[1..]).args([
            "-T",
            "-o",
            "BatchMode=yes",
            "--",
            host,
            &ssh.program.command,
        ]);
        process.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        // ssh gets its own process group, so that Ctrl-C reaches only the head.
        os::end_with_this_thread(process.stderr(Stdio::piped()).process_group(0));
        let (reader_alive, stderr_closed) = mpsc::channel();
        let mut ssh = Self {
            child: process.spawn()?,
            stage: SshStage::Starting,
            last_line: Arc::default(),
            stderr_closed,
        };
        let pipe = ssh.child.stderr.take().expect("it is piped");
        let last_line = ssh.last_line.clone();
        thread::Builder::new().spawn(move || {
            keep_last_line(BufReader::new(pipe), &last_line);
            drop(reader_alive);
        })?;
        Ok((ssh, ours))
    }

    /// Discards the standard error so far. Output from before the rank started is a login banner.
    pub fn discard_stderr(&self) {
        self.last_line.lock().expect("no holder panics").take();
    }

    pub fn last_stderr_line(self) -> Option<String> {
        let _ = self.stderr_closed.recv_timeout(STDERR_WAIT);
        self.last_line.lock().expect("no holder panics").take()
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn keep_last_line(mut pipe: impl BufRead, last_line: &Mutex<Option<String>>) {
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut pipe).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes) {
        let line = escape(String::from_utf8_lossy(&bytes).trim());
        if !line.is_empty() {
            *last_line.lock().expect("no holder panics") = Some(line);
        }
        bytes.clear();
    }
}
