//! The C library's own `getopt_long` and `strtol`, which nothing else matches in every quirk.

use super::flags::Flag;
use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

unsafe extern "C" {
    static mut optarg: *mut c_char;
    static mut optind: c_int;
}

/// Returns the process's operands, or `None` at the first flag that `accept` or the C library refuses.
pub fn parse(
    flags: &[&'static Flag],
    mut accept: impl FnMut(&'static Flag, &CStr) -> bool,
) -> Option<Vec<String>> {
    // The parser's state is global, and points into the arguments of whoever used it last.
    static USED: AtomicBool = AtomicBool::new(false);
    assert!(!USED.swap(true, Ordering::Relaxed), "a process has one command line");
    let c_string = |bytes: Vec<u8>| CString::new(bytes).unwrap_or_default();
    let arguments: Vec<CString> =
        std::env::args_os().map(OsString::into_vec).map(c_string).collect();
    let mut argv: Vec<*mut c_char> =
        arguments.iter().map(|text| text.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect();

    let spell = |flag: &&Flag| [Some(flag.short as u8), flag.value.map(|_| b':')];
    let shorts = c_string(flags.iter().flat_map(spell).flatten().collect());
    let names: Vec<CString> = flags.iter().map(|flag| c_string(flag.long.into())).collect();
    let long = |name: *const c_char, has_arg: bool, val: c_int| libc::option {
        name,
        has_arg: has_arg.into(),
        flag: ptr::null_mut(),
        val,
    };
    let longs = flags
        .iter()
        .zip(&names)
        .map(|(flag, name)| long(name.as_ptr(), flag.value.is_some(), flag.short as c_int));
    let longs: Vec<libc::option> = longs.chain([long(ptr::null(), false, 0)]).collect();

    // SAFETY: both arrays end as C expects and outlive the calls, which reorder `argv` but leave
    // the strings alone. Nothing else uses the globals.
    unsafe {
        loop {
            let found = libc::getopt_long(
                arguments.len() as c_int,
                argv.as_mut_ptr(),
                shorts.as_ptr(),
                longs.as_ptr(),
                ptr::null_mut(),
            );
            if found == -1 {
                let operands = argv.get(optind as usize..arguments.len()).unwrap_or_default();
                let read =
                    |text: &*mut c_char| CStr::from_ptr(*text).to_string_lossy().into_owned();
                return Some(operands.iter().map(read).collect());
            }
            let flag = flags.iter().find(|flag| flag.short as c_int == found)?;
            accept(flag, if flag.value.is_some() { CStr::from_ptr(optarg) } else { c"" })
                .then_some(())?;
        }
    }
}

/// Returns the number at the start of `text`, in C's notation, and whether that was all of it.
pub fn leading_number(text: &CStr) -> (i64, bool) {
    let mut end = ptr::null_mut();
    // SAFETY: `text` is a C string, and `end` is left pointing into it.
    unsafe {
        let number = libc::strtoll(text.as_ptr(), &mut end, 0);
        (number, *end == 0 && !text.is_empty())
    }
}
