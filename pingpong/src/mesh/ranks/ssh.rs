//! The ssh that starts one rank, and carries its line.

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
/// A helper that ssh has left behind may hold its standard error open.
const LAST_WORDS: Duration = Duration::from_millis(100);

/// Killed on drop.
pub struct Ssh {
    child: Child,
    /// The last line on its standard error.
    said: Arc<Mutex<Option<String>>>,
    has_said_all: mpsc::Receiver<()>,
}

impl Ssh {
    /// `command` is for the remote shell.
    pub fn start(ssh: &[String], host: &str, command: &str) -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut line = Command::new(&ssh[0]);
        line.args(&ssh[1..]).args(["-T", "-o", "BatchMode=yes", "--", host, command]);
        line.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        // Ctrl-C is for the head alone.
        os::end_with_this_thread(line.stderr(Stdio::piped()).process_group(0));
        let (listening, has_said_all) = mpsc::channel();
        let mut ssh = Self { child: line.spawn()?, said: Arc::default(), has_said_all };
        let (pipe, said) = (ssh.child.stderr.take().expect("it is piped"), ssh.said.clone());
        thread::Builder::new().spawn(move || {
            keep_last_line(BufReader::new(pipe), &said);
            drop(listening);
        })?;
        Ok((ssh, ours))
    }

    /// What came before the rank had started was a banner.
    pub fn forget_words(&self) {
        self.said.lock().expect("no holder panics").take();
    }

    pub fn last_words(self) -> Option<String> {
        let _ = self.has_said_all.recv_timeout(LAST_WORDS);
        self.said.lock().expect("no holder panics").take()
    }
}

impl Drop for Ssh {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn keep_last_line(mut pipe: impl BufRead, said: &Mutex<Option<String>>) {
    let mut bytes = Vec::new();
    while let Ok(1..) = (&mut pipe).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes) {
        let line = escape(String::from_utf8_lossy(&bytes).trim());
        if !line.is_empty() {
            *said.lock().expect("no holder panics") = Some(line);
        }
        bytes.clear();
    }
}
