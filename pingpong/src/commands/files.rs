//! The files that users give, and those that reports go to.

use crate::diagnosis::{Error, Finding, Kind, Result, escape, over_limit};
use crate::os;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

/// How long a FIFO's reader may take to come, and a pipe's to take the next bytes.
const READER_LIMIT: Duration = Duration::from_secs(10);
/// The kernel follows no more symbolic links than this.
const MAX_SYMBOLIC_LINKS: usize = 40;

pub fn failure(verb: &str, path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let action = format!("{verb} {}", escape(&path.to_string_lossy()));
    move |error| {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        Kind::Invalid.because(Finding::System { action: action.clone(), errno })
    }
}

pub fn read_text(what: &str, path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(failure("read", path))?;
    over_limit(&format!("the bytes of {what}"), bytes.len() as u64, max_bytes)?;
    if bytes.contains(&0) {
        return Err(Error::rule(format!(
            "{} is not plain text; save it as UTF-8",
            escape(&path.to_string_lossy())
        )));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub struct OutputFile {
    path: PathBuf,
    /// A pipe, a device, or a file that this process was given open. It is added to, never replaced.
    stream: Option<File>,
}

impl OutputFile {
    /// Fails now, if writing would fail after a long run.
    pub fn open(path: &Path) -> Result<Self> {
        let opened = open_stream(path).and_then(|stream| {
            if stream.is_none() {
                let target = follow_links(path);
                open_existing(&target)?;
                draft_beside(&target)?;
            }
            Ok(Self { path: path.into(), stream })
        });
        opened.map_err(failure("write", path))
    }

    pub fn is_replaced(&self) -> bool {
        self.stream.is_none()
    }

    /// Writes a text that a later one is to replace. A stream would keep both, so it gets nothing.
    pub fn write_if_replaced(&self, text: &str) -> Result<()> {
        if !self.is_replaced() {
            return Ok(());
        }
        self.write(|out| out.write_all(text.as_bytes()))
    }

    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = match &self.stream {
            Some(stream) => buffered(WaitingWriter(stream), fill),
            None => replace(&follow_links(&self.path), fill),
        };
        written.map_err(failure("write", &self.path))
    }
}

/// Takes an earlier verdict out of the file that `option` names, for a run that has ended in an
/// error. The error may have been in the `arguments`, so they are searched and not parsed, and only
/// a file that has our `signature` near its start is touched.
pub fn withdraw(arguments: &[OsString], option: &str, signature: &str, replacement: &str) {
    let named_at = |at: usize| match arguments[at].as_bytes().strip_prefix(option.as_bytes())? {
        [] => arguments.get(at + 1).map(Path::new),
        [b'=', path @ ..] => Some(Path::new(OsStr::from_bytes(path))),
        _ => None,
    };
    let Some(path) = (0..arguments.len()).rev().find_map(named_at) else { return };
    if !has_signature(path, signature) {
        return;
    }
    // The run's own error is the one to report. On a full disk, the file can still be emptied.
    let written = OutputFile::open(path).and_then(|file| file.write_if_replaced(replacement));
    if written.is_err() {
        let _ = File::create(path);
    }
}

fn has_signature(path: &Path, signature: &str) -> bool {
    const BYTES_SEARCHED: u64 = 512;
    let mut start = Vec::new();
    path.is_file()
        && File::open(path)
            .and_then(|file| file.take(BYTES_SEARCHED).read_to_end(&mut start))
            .is_ok()
        && String::from_utf8_lossy(&start).contains(signature)
}

/// Returns `None` for a regular file, or one that does not exist yet.
fn open_stream(path: &Path) -> io::Result<Option<File>> {
    let Ok(named) = fs::metadata(path) else { return Ok(None) };
    for descriptor in [io::stdout().as_fd(), io::stderr().as_fd()] {
        let stream = File::from(descriptor.try_clone_to_owned()?);
        let open = stream.metadata()?;
        if open.dev() == named.dev() && open.ino() == named.ino() {
            return Ok(Some(stream));
        }
    }
    if named.is_file() && !names_a_descriptor(path) {
        return Ok(None);
    }
    let started = Instant::now();
    loop {
        match File::options().append(true).custom_flags(libc::O_NONBLOCK).open(path) {
            Err(error) if error.raw_os_error() != Some(libc::ENXIO) => return Err(error),
            Err(_) if started.elapsed() < READER_LIMIT => thread::sleep(READER_LIMIT / 200),
            Err(_) => return Err(io::Error::from_raw_os_error(libc::EPIPE)),
            Ok(stream) => return Ok(Some(stream)),
        }
    }
}

/// Returns the path, and each one that a symbolic link then leads to.
fn links_from(path: &Path) -> impl Iterator<Item = PathBuf> {
    let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MAX_SYMBOLIC_LINKS)
}

/// Returns the file that is meant, even if it does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    links_from(path).last().unwrap_or_default()
}

/// Whether the path names one of this process's descriptors, as /dev/fd/3 does.
fn names_a_descriptor(path: &Path) -> bool {
    links_from(path).any(|link| {
        let folder = link.parent().and_then(|folder| folder.canonicalize().ok());
        folder.is_some_and(|folder| folder.starts_with("/proc") && folder.ends_with("fd"))
    })
}

fn open_existing(target: &Path) -> io::Result<Option<File>> {
    match File::options().write(true).custom_flags(libc::O_NONBLOCK).open(target) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

fn draft_beside(target: &Path) -> io::Result<NamedTempFile> {
    let folder = std::path::absolute(target)?.parent().map(Path::to_owned).unwrap_or_default();
    let mut builder = tempfile::Builder::new();
    let create = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
    builder.prefix(".pingpong-").make_in(folder, create)
}

/// A new file takes the old one's place in one step, so that no reader finds half of it. Where the
/// old one has more than a new one can be given, such as other names or an ACL, it is overwritten.
fn replace(target: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let old = open_existing(target)?;
    let mut draft = draft_beside(target)?;
    let can_stand_in = match &old {
        Some(old) => imitate(draft.as_file(), old, &old.metadata()?),
        None => true,
    };
    buffered(draft.as_file(), fill)?;
    if can_stand_in {
        match draft.persist(target) {
            Ok(_) => return Ok(()),
            // A container's file may be a mount of its own.
            Err(refused) if old.is_some() => draft = refused.file,
            Err(refused) => return Err(refused.error),
        }
    }
    draft.rewind()?;
    io::copy(&mut draft, &mut File::create(target)?).map(drop)
}

/// Gives the draft the old file's owner and mode. Returns whether the two are then alike.
fn imitate(draft: &File, old: &File, of_old: &Metadata) -> bool {
    let has_owner = fchown(draft, Some(of_old.uid()), Some(of_old.gid())).is_ok();
    let has_mode = draft.set_permissions(of_old.permissions()).is_ok();
    has_owner
        && has_mode
        && of_old.nlink() == 1
        && os::extended_attributes(draft) == os::extended_attributes(old)
}

fn buffered(
    file: impl Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    let written = fill(&mut out).and_then(|()| out.flush());
    // Dropping it would try the write again.
    let _ = out.into_parts();
    written
}

/// Gives up on a pipe that nobody reads.
struct WaitingWriter<'file>(&'file File);

impl Write for WaitingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                os::poll(&mut [os::watch_for_output(self.0.as_raw_fd())], Some(READER_LIMIT));
                self.0.write(bytes)
            }
            written => written,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
