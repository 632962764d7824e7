//! Errors of the operating system, for the head and the ranks alike.

use crate::diagnosis::{Error, Finding, Kind};
use std::io;

pub fn system_error(action: &str) -> impl Fn(io::Error) -> Error {
    move |error| {
        let errno = error.raw_os_error().unwrap_or(libc::EIO);
        Kind::Network.because(Finding::System { action: action.into(), errno })
    }
}
