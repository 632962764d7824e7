//! The properties of files, file systems and the terminal.

use rustix::fs::{StatVfsMountFlags, fgetxattr, flistxattr, statvfs};
use rustix::termios::tcgetwinsize;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::path::Path;

/// Returns the width of standard output, if it is a terminal.
pub fn terminal_columns() -> Option<usize> {
    let columns = tcgetwinsize(io::stdout()).ok()?.ws_col;
    (columns > 0).then_some(columns.into())
}

/// Returns whether code can be loaded from the file system that holds `path`.
pub fn allows_execution(path: &Path) -> bool {
    statvfs(path).is_ok_and(|status| !status.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Returns a file's extended attributes by name. They include its ACL and its security label.
pub fn extended_attributes(file: &File) -> BTreeMap<CString, Vec<u8>> {
    /// Linux's limit on the size of one value, and on the size of the list of names.
    const MAX_BYTES: usize = 64 << 10;
    let mut names = vec![0_u8; MAX_BYTES];
    let mut value = vec![0_u8; MAX_BYTES];
    let names_length = flistxattr(file, &mut names[..]).unwrap_or(0);

    let mut attributes = BTreeMap::new();
    for name in names[..names_length].split_inclusive(|&byte| byte == 0) {
        let Ok(name) = CStr::from_bytes_with_nul(name) else { continue };
        let length = fgetxattr(file, name, &mut value[..]).unwrap_or(0);
        attributes.insert(name.to_owned(), value[..length].to_vec());
    }
    attributes
}
