//! A server and its client as processes, since an original may hang and a provider may crash.

use crate::os;
use crate::settings::Transport;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fs};

/// Our own programs give up, and say why, before this time.
const HANG: Duration = Duration::from_secs(30);
/// How long a side has to fail by itself, once its peer has.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Program {
    path: PathBuf,
    pub name: String,
}

impl Program {
    /// This executable, which is whichever command it is called as.
    pub fn ours(name: String) -> Self {
        Self { path: "/proc/self/exe".into(), name }
    }

    /// Finds rdma-core's program, also where our package has diverted it.
    pub fn original(transport: Transport) -> Option<Self> {
        const ONLY_IN_OURS: &[u8] = b"PINGPONG_TIMEOUT";
        // A script could be a wrapper of either, whose child would outlast it.
        let is_theirs = |path: &PathBuf| {
            let runs =
                fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
            let bytes = if runs { fs::read(path).unwrap_or_default() } else { Vec::new() };
            bytes.starts_with(b"\x7fELF")
                && !bytes.windows(ONLY_IN_OURS.len()).any(|text| text == ONLY_IN_OURS)
        };
        let name = transport.command();
        let folders: Vec<PathBuf> =
            env::split_paths(&env::var_os("PATH")?).filter(|folder| folder.is_absolute()).collect();
        let mut paths = folders
            .iter()
            .flat_map(|folder| [folder.join(&name), folder.join(format!("{name}.distrib"))]);
        paths.find(is_theirs).map(|path| Self { name: path.to_string_lossy().into(), path })
    }

    fn start(&self, arguments: &str) -> io::Result<Running> {
        let mut command = Command::new(&self.path);
        command.arg0(&self.name).args(arguments.split_whitespace()).env_remove("PINGPONG_TIMEOUT");
        os::end_with_this_thread(&mut command);
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let readers = [read_all(child.stdout.take()), read_all(child.stderr.take())];
        Ok(Running { line: format!("{} {arguments}", self.name), child, readers })
    }
}

fn read_all(pipe: Option<impl Read + Send + 'static>) -> JoinHandle<String> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe.map(|pipe| pipe.take(1 << 20).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

struct Running {
    line: String,
    child: Child,
    readers: [JoinHandle<String>; 2],
}

pub struct Ended {
    pub line: String,
    /// How it ended, unless we had to end it.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn passed(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

impl Running {
    fn has_passed(&mut self) -> Option<bool> {
        self.child.try_wait().ok().flatten().map(|status| status.success())
    }

    fn end(mut self) -> Ended {
        let status = self.child.try_wait().ok().flatten();
        let _ = (self.child.kill(), self.child.wait());
        let [stdout, stderr] = self.readers.map(|reader| reader.join().unwrap_or_default());
        Ended { line: self.line, status, stdout, stderr }
    }
}

/// The server and the client are each a program and its arguments.
pub fn run([server, client]: [(&Program, &str); 2]) -> io::Result<[Ended; 2]> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let mut serving = server.0.start(&format!("{} -p {port}", server.1))?;
    let mut deadline = Instant::now() + HANG;
    loop {
        let mut calling = match client.0.start(&format!("{} -p {port} 127.0.0.1", client.1)) {
            Ok(calling) => calling,
            Err(error) => return Err(error).inspect_err(|_| drop(serving.end())),
        };
        while calling.has_passed().is_none() && Instant::now() < deadline {
            if serving.has_passed() == Some(false) {
                deadline = deadline.min(Instant::now() + LAST_WORDS);
            }
            thread::sleep(Duration::from_millis(1));
        }
        let called = calling.end();
        // An original neither shows that it listens, nor waits for a server that does not.
        let early = called.stderr.contains("Couldn't connect to 127.0.0.1");
        if early && serving.has_passed().is_none() && Instant::now() < deadline {
            continue;
        } else if !called.passed() {
            deadline = deadline.min(Instant::now() + LAST_WORDS);
        }
        while serving.has_passed().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        return Ok([serving.end(), called]);
    }
}
