//! Where C meets Rust: no panic gets out, no null gets in, and each failure is remembered.

use crate::error::{code, pp_error};
use crate::sized;
use pingpong_core::diagnosis::{Diagnosis, Dialect, Error, Result, VerbError};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::{mem, ptr};

pub const SUCCESS: c_int = pp_error::PP_OK as c_int;

enum LastError {
    /// A refused post. Harnesses post until they are refused, so the text is made only on request.
    Refusal(VerbError),
    Formatted {
        text: CString,
        codes: Vec<CString>,
    },
}

thread_local! {
    static LAST_ERROR: RefCell<Option<LastError>> = const { RefCell::new(None) };
}

/// Calls `pick` with the last error's text and the codes of its diagnoses.
fn of_last_error<T>(pick: impl FnOnce(&CStr, &[CString]) -> Option<T>) -> Option<T> {
    let read = |last: &RefCell<Option<LastError>>| {
        let mut last = last.borrow_mut();
        if let Some(LastError::Refusal(refusal)) = *last {
            let error = Error::from(refusal);
            *last = Some(formatted(&error.summary(), error.diagnoses()));
        }
        let LastError::Formatted { text, codes } = last.as_ref()? else { return None };
        pick(text, codes)
    };
    LAST_ERROR.try_with(read).ok()?
}

pub fn last_error() -> *const c_char {
    of_last_error(|text, _| Some(text.as_ptr())).unwrap_or(c"".as_ptr())
}

pub fn last_code(index: usize) -> Option<*const c_char> {
    of_last_error(|_, codes| Some(codes.get(index)?.as_ptr()))
}

fn formatted(text: &str, diagnoses: &[Diagnosis]) -> LastError {
    let for_c = |text: &str| CString::new(text.replace('\0', " ")).unwrap_or_default();
    let codes = diagnoses.iter().map(|one| for_c(&one.finding.code())).collect();
    LastError::Formatted { text: for_c(text), codes }
}

fn remember(error: LastError) {
    let _ = LAST_ERROR.try_with(|last| last.replace(Some(error)));
}

pub fn remember_refusal(refusal: VerbError) {
    remember(LastError::Refusal(refusal));
}

/// Runs the body of an exported function.
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> std::result::Result<T, pp_error> {
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => {
            remember(formatted(&error.summary(), error.diagnoses()));
            Err(code(error.kind()))
        }
        Err(_) => {
            remember(formatted("libpingpong has a bug; please report it", &[]));
            Err(pp_error::PP_ERR_INTERNAL)
        }
    }
}

/// Runs the body of a function that returns a count or `PP_OK`, or else an error's number.
pub fn numbered(body: impl FnOnce() -> Result<c_int>) -> c_int {
    guard(body).unwrap_or_else(|error| error as c_int)
}

/// Runs the body of a legacy function, which reports its failure on standard error.
pub fn guard_and_report<T>(dialect: Dialect, body: impl FnOnce() -> Result<T>) -> Option<T> {
    guard(|| body().map_err(|error| error.in_dialect(dialect)).inspect_err(print_to_stderr)).ok()
}

/// Writes to standard error. If that is a closed pipe, the SIGPIPE is discarded.
pub fn print_to_stderr(text: &impl Display) {
    // SAFETY: zero is a valid `sigset_t` and `timespec`, and each outlives its calls.
    unsafe {
        let mut pipe: libc::sigset_t = mem::zeroed();
        let mut previous: libc::sigset_t = mem::zeroed();
        let no_wait: libc::timespec = mem::zeroed();
        libc::sigemptyset(&mut pipe);
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut previous);
        if std::io::stderr().write_all(text.to_string().as_bytes()).is_err() {
            libc::sigtimedwait(&pipe, ptr::null_mut(), &no_wait);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut());
    }
}

pub fn present<T>(pointer: *mut T, name: &str) -> Result<*mut T> {
    given((!pointer.is_null()).then_some(pointer), name)
}

#[inline(always)]
pub fn given<T>(reference: Option<T>, name: &str) -> Result<T> {
    reference.ok_or_else(|| Error::rule(format!("{name} is NULL")))
}

/// # Safety
/// `pointer` is null, or points to a `T` that lasts for the call and changes only inside cells.
pub unsafe fn borrow<'call, T>(pointer: *const T, name: &str) -> Result<&'call T> {
    // SAFETY: that is the contract of `as_ref` too.
    given(unsafe { pointer.as_ref() }, name)
}

/// # Safety
/// `pointer` is null, or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the pointer is not null, so it is a C string.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// Converts `value` to a `T`, if it lies from `min` to `max`.
#[inline(always)]
pub fn within<T: TryFrom<i64>>(
    name: &str,
    value: impl Into<i64>,
    min: i64,
    max: impl Into<i64>,
) -> Result<T> {
    let value = value.into();
    let max = max.into();
    match T::try_from(value) {
        Ok(converted) if (min..=max).contains(&value) => Ok(converted),
        _ => Err(Error::range(name, value, min, max)),
    }
}

/// Copies a struct that may grow to a caller whose version has `size` bytes, at least `oldest`.
pub unsafe fn copy_out<T>(from: &T, to: *mut T, size: usize, oldest: usize) -> Result<()> {
    let to = present(to, "the struct")?;
    check_struct_size(size, oldest)?;
    // SAFETY: the caller has `size` bytes.
    unsafe { sized::copy_out(from, to, size) };
    Ok(())
}

pub fn check_struct_size(size: usize, oldest: usize) -> Result<()> {
    let size = i64::try_from(size).unwrap_or(i64::MAX);
    within::<usize>("the struct's size", size, oldest as i64, 4096)?;
    Ok(())
}
