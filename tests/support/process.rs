//! Command lines, the processes that they become, and what those leave behind.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(PATIENCE, condition), "gave up waiting until {what}");
}

fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > limit {
            return false;
        }
        std::thread::sleep(
            (started.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
    true
}

/// Listeners come first in these tables. The kernel takes long over the rest, so we read in small
/// steps.
pub fn is_listening(port: u16) -> bool {
    let address = format!(":{port:04X}");
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open).any(|table| {
        let lines = BufReader::with_capacity(256, table).lines().skip(1).map(Result::unwrap);
        let mut listeners = lines.take_while(|line| line.split_whitespace().nth(3) == Some("0A"));
        listeners.any(|line| line.split_whitespace().nth(1).unwrap().ends_with(&address))
    })
}

#[derive(Clone, Debug)]
pub struct Line {
    pub words: Vec<String>,
    environment: Vec<(String, String)>,
}

impl Line {
    pub fn new(program: impl Into<String>) -> Self {
        Self { words: vec![program.into()], environment: Vec::new() }
    }

    pub fn shell(script: &str) -> Self {
        Self::new("bash").arg("-c").arg(script)
    }

    pub fn arg(mut self, word: &str) -> Self {
        self.words.push(word.into());
        self
    }

    pub fn args(self, words: &str) -> Self {
        words.split_whitespace().fold(self, Self::arg)
    }

    /// Makes this command the operand of `wrapper`.
    pub fn under(mut self, wrapper: &str) -> Self {
        self.words.splice(..0, wrapper.split_whitespace().map(String::from));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Returns the command's variables and words, as operands of `env`. None of them may need
    /// quoting.
    pub fn for_shell(&self) -> String {
        let variables = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        variables.chain(self.words.iter().cloned()).collect::<Vec<_>>().join(" ")
    }

    pub fn start(self) -> Process {
        let output = [(); 2].map(|()| {
            let path = std::env::temp_dir().join(format!(
                "pingpong-test-{}-{}",
                std::process::id(),
                super::unique()
            ));
            let file = File::options().read(true).append(true).create(true).open(&path).unwrap();
            fs::remove_file(path).unwrap();
            file
        });
        // SAFETY: no handler is involved. A script's `make test &` hands Ctrl-C down ignored.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .env_remove("PINGPONG_TIMEOUT")
            .env("LC_ALL", "C")
            .envs(self.environment);
        command
            .stdin(Stdio::null())
            .stdout(output[0].try_clone().unwrap())
            .stderr(output[1].try_clone().unwrap());
        let child =
            command.spawn().unwrap_or_else(|error| panic!("cannot run {}: {error}", self.words[0]));
        Process { line: self.words.join(" "), child, output }
    }

    pub fn run(self) -> Run {
        self.start().finish()
    }
}

/// A process that is killed on drop, so that a failed test leaves nothing running.
pub struct Process {
    line: String,
    child: Child,
    output: [File; 2],
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&mut self, signal: i32) {
        if !self.has_ended() {
            // SAFETY: the child has not been reaped, so the id is still its own.
            unsafe { libc::kill(self.id() as i32, signal) };
        }
    }

    /// Returns what the process has done so far.
    pub fn peek(&mut self) -> Run {
        let status = self.child.try_wait().unwrap();
        let [stdout, stderr] = self.output.each_ref().map(|file| {
            let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
            file.read_exact_at(&mut bytes, 0).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        let status =
            status.map(|status| status.code().unwrap_or_else(|| -status.signal().unwrap()));
        Run { line: self.line.clone(), status, stdout, stderr }
    }

    pub fn listening(mut self, port: u16) -> Self {
        wait_until("the server listens", || is_listening(port) || self.has_ended());
        assert!(!self.has_ended(), "the server never listened: {}", self.peek());
        self
    }

    pub fn ends_within(&mut self, limit: Duration) -> bool {
        holds_within(limit, || self.has_ended())
    }

    pub fn finish(self) -> Run {
        self.finish_after(&"")
    }

    /// Waits for the process. If it hangs, the failure also shows what `peer` did, which may be the
    /// reason.
    pub fn finish_after(mut self, peer: &impl std::fmt::Display) -> Run {
        assert!(
            self.ends_within(PATIENCE - Duration::from_secs(1)),
            "hung: {}\n{peer}",
            self.peek()
        );
        self.peek()
    }

    /// Reads a count, or a figure in kB, from /proc/PID/status.
    pub fn status(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix(name)?.trim_matches([':', ' ', '\t', 'k', 'B']).parse().ok()
            })
            .unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub struct Run {
    pub line: String,
    /// The exit status, or the negated number of the signal that ended the process.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Run {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let lines: Vec<_> = self.stdout.lines().collect();
        let stdout = lines[lines.len().saturating_sub(30)..].join("\n");
        write!(
            out,
            "{}\nstatus: {:?}\nstdout:\n{stdout}\nstderr:\n{}",
            self.line, self.status, self.stderr
        )
    }
}

impl Run {
    #[track_caller]
    pub fn passes(self) -> Self {
        assert_eq!(self.status, Some(0), "{self}");
        self
    }

    /// Asserts status 1, no figures, and each of `phrases` on standard error.
    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(1), "{self}");
        assert!(!(self.stdout.clone() + &self.stderr).contains("bytes in"), "{self}");
        self.says(phrases)
    }

    /// Asserts a mesh's status 2, and each of `phrases` on standard error.
    #[track_caller]
    pub fn cannot_judge(self, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(2), "{self}");
        self.says(phrases)
    }

    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} from {self}");
        }
        self
    }

    #[track_caller]
    pub fn prints(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stdout.contains(phrase), "no {phrase:?} from {self}");
        }
        self
    }

    /// Asserts how standard error ends, which is where the originals' lines come.
    #[track_caller]
    pub fn ends_with(self, lines: &str) -> Self {
        assert!(self.stderr.ends_with(&format!("{lines}\n")), "not {lines:?} at the end of {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Vec<serde_json::Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {self}")))
            .collect()
    }
}
