//! Writing a file so that no reader finds half of it.

use crate::diagnosis::{Error, Finding, Kind, Result, escape};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

pub fn failure(verb: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    let action = format!("{verb} {}", escape(&path.to_string_lossy()));
    move |error| {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        Kind::Invalid.because(Finding::System { action: action.clone(), errno })
    }
}

/// The file that is meant, and one beside it. `None` for a pipe, a device or a folder, which cannot be replaced.
fn places(path: &Path) -> Option<[PathBuf; 2]> {
    let target = fs::canonicalize(path).unwrap_or(path.into());
    let mut draft = target.clone().into_os_string();
    draft.push(format!(".{}.part", std::process::id()));
    fs::metadata(path).map_or(true, |found| found.is_file()).then(|| [target, draft.into()])
}

pub fn check_writable(path: &Path) -> Result<()> {
    let tried = match places(path) {
        Some([_, draft]) => File::create_new(&draft).and_then(|_| fs::remove_file(draft)),
        None if path.is_dir() => Err(io::Error::from_raw_os_error(libc::EISDIR)),
        None => Ok(()),
    };
    tried.map_err(failure("write", path))
}

pub fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let write = |file: File| {
        let mut out = BufWriter::new(file);
        fill(&mut out).and_then(|()| out.flush())
    };
    let written = match places(path) {
        Some([target, draft]) => File::create_new(&draft).and_then(|file| {
            write(file)
                .and_then(|()| fs::rename(&draft, target))
                .inspect_err(|_| drop(fs::remove_file(&draft)))
        }),
        None => File::create(path).and_then(write),
    };
    written.map_err(failure("write", path))
}
