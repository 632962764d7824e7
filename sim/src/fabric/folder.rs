//! The folder that holds a user's fabrics, and clearing out what dead processes left in it.
//!
//! A node is the file `FABRIC.ID`, and a link is `FABRIC.ID.ID.TAG`. What belongs to no one
//! process is in `fabrics/FABRIC`.

use crate::{Result, errno_of, require, sys};
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The version of the layouts in shared memory. Change it with any of them, so that different
/// versions never meet.
pub const LAYOUT_VERSION: u32 = 3;

/// How long a fabric with no open device keeps its counters.
const KEPT: Duration = Duration::from_secs(60);

fn require_private(metadata: &Metadata) -> Result<()> {
    require(metadata.uid() == sys::user_id() && metadata.mode() & 0o077 == 0, libc::EACCES)
}

pub fn private_folder() -> Result<PathBuf> {
    let path = PathBuf::from(format!("/dev/shm/pingpong-sim{LAYOUT_VERSION}-{}", sys::user_id()));
    let create = |_| {
        let created = DirBuilder::new().mode(0o700).create(&path);
        fs::symlink_metadata(&path).map_err(|error| errno_of(created.err().unwrap_or(error)))
    };
    let metadata = fs::symlink_metadata(&path).or_else(create)?;
    require(metadata.is_dir(), libc::EACCES)?;
    require_private(&metadata)?;
    Ok(path)
}

/// Returns the folder for a fabric's files that belong to no single process, and marks the fabric
/// as used just now.
pub fn of_fabric(fabric: &str) -> Result<PathBuf> {
    let path = private_folder()?.join("fabrics").join(fabric);
    let create = |_| {
        DirBuilder::new().mode(0o700).recursive(true).create(&path)?;
        File::open(&path)
    };
    File::open(&path)
        .or_else(create)
        .and_then(|folder| folder.set_modified(SystemTime::now()))
        .map_err(errno_of)?;
    Ok(path)
}

pub enum OpenMode {
    Existing,
    New,
    Either,
}

pub fn open(path: &Path, mode: OpenMode) -> Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options.create(matches!(mode, OpenMode::Either)).create_new(matches!(mode, OpenMode::New));
    let file = options.open(path).map_err(errno_of)?;
    require_private(&file.metadata().map_err(errno_of)?)?;
    Ok(file)
}

/// Locks a node's file. Returns false if the file is already locked or has been removed. Only the
/// holder of the lock may remove the file.
pub fn claim(file: &File) -> bool {
    sys::try_lock(file) && file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
}

/// Removes the nodes whose process is gone, the links that lack a node, and the fabrics that are
/// idle.
pub fn reclaim(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names: Vec<String> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let (nodes, links): (Vec<_>, Vec<_>) =
        names.iter().partition(|name| name.matches('.').count() == 1);
    for path in nodes.iter().map(|name| folder.join(name)) {
        if let Some(_held) = open(&path, OpenMode::Existing).ok().filter(claim) {
            let _ = fs::remove_file(path);
        }
    }
    for fabric in fs::read_dir(folder.join("fabrics")).into_iter().flatten().flatten() {
        let used = fabric.metadata().and_then(|metadata| metadata.modified());
        let is_open =
            nodes.iter().any(|node| Path::new(node).file_stem() == Some(&fabric.file_name()));
        if !is_open && used.is_ok_and(|used| used.elapsed().is_ok_and(|idle| idle > KEPT)) {
            let _ = fs::remove_dir_all(fabric.path());
        }
    }
    for name in links {
        if let [fabric, low, high, _] = name.split('.').collect::<Vec<_>>()[..] {
            if [low, high].iter().any(|id| !folder.join(format!("{fabric}.{id}")).exists()) {
                let _ = fs::remove_file(folder.join(name));
            }
        }
    }
}
