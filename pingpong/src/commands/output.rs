//! Writing to the terminal: at once, and without a panic when nobody is reading.

use crate::diagnosis::{Circumstances, Class, Diagnosis, Error, Finding, Kind, Result};
use crate::os;
use crate::run::Gaps;
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Mutex, OnceLock};

/// Whether standard output was a closed pipe from the first write on.
static NEVER_READ: OnceLock<bool> = OnceLock::new();
/// The errno of the first write that failed for another reason.
static UNWRITTEN: OnceLock<i32> = OnceLock::new();
/// The obstacle that was last noted, which the failure that follows from it need not repeat.
static NOTED: Mutex<Option<Diagnosis>> = Mutex::new(None);

/// It never fails. [`all_written`] tells of an error.
pub struct StandardOutput;

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        print_bytes(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn print(text: impl Display) {
    print_bytes(text.to_string().as_bytes());
}

fn print_bytes(bytes: &[u8]) {
    let written = io::stdout().write_all(bytes);
    let errno = written.err().map(|error| error.raw_os_error().unwrap_or(libc::EIO));
    NEVER_READ.get_or_init(|| errno == Some(libc::EPIPE));
    if let Some(errno) = errno.filter(|&errno| errno != libc::EPIPE) {
        UNWRITTEN.get_or_init(|| errno);
    }
}

/// Where standard output is JSON, a line for people goes to standard error.
pub fn announce(line: impl Display, json: bool) {
    if json { complain(line) } else { print(line) }
}

/// Fails if any output was lost that somebody would have read.
pub fn all_written() -> Result<()> {
    let Some(&errno) = UNWRITTEN.get() else { return Ok(()) };
    Err(Kind::Invalid.because(Finding::System { action: "write the output".into(), errno }))
}

pub fn print_json(body: impl Serialize) {
    #[derive(Serialize)]
    struct Versioned<T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
    }
    // Going through a `Value` sorts the keys.
    print(ascii(&serde_json::json!(Versioned { schema: 1, body }).to_string()) + "\n");
}

/// Returns the same JSON, with nothing in a peer's names that a terminal would act on.
fn ascii(json: &str) -> String {
    let shown = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(shown).collect()
}

pub fn print_json_error(error: &Error) {
    #[derive(Serialize)]
    struct JsonError<'error> {
        error: String,
        kind: Kind,
        diagnoses: &'error [Diagnosis],
        #[serde(flatten)]
        circumstances: Circumstances,
    }
    let circumstances = error.circumstances().cloned();
    let circumstances =
        circumstances.unwrap_or_else(|| Circumstances::default().stamped(os::host_name()));
    print_json(JsonError {
        error: error.summary(),
        kind: error.kind(),
        diagnoses: error.diagnoses(),
        circumstances,
    });
}

pub fn gap_lines(gaps: &Gaps) -> String {
    let average = gaps.average();
    let what = "receive completion clock cycles";
    format!("Max {what} = {}\nMin {what} = {}\nAverage {what} = {average:.6}\n", gaps.max, gaps.min)
}

pub fn complain(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

pub fn note(diagnosis: impl Into<Diagnosis>) {
    let diagnosis = diagnosis.into();
    complain(format_args!("pingpong: note: {diagnosis}\n"));
    if let (true, Ok(mut noted)) = (diagnosis.finding.class() == Class::Obstacle, NOTED.lock()) {
        *noted = Some(diagnosis);
    }
}

pub fn complain_of(error: Error) {
    let noted = NOTED.lock().ok().and_then(|mut noted| noted.take());
    complain(error.retaining(|diagnosis| Some(diagnosis) != noted.as_ref()));
}

/// `on_error` is the status for an outcome that has none of its own.
pub fn exit_status(outcome: Result<ExitCode>, on_error: ExitCode) -> ExitCode {
    let status = outcome.unwrap_or_else(|error: Error| {
        complain_of(error);
        on_error
    });
    // The originals write everything as they exit. So `| head -1` costs them nothing, a reader
    // that is already gone kills them, and neither disturbs the peer.
    if NEVER_READ.get() == Some(&true) {
        os::die_of_broken_pipe();
    }
    status
}

#[test]
fn json_is_ascii_and_keeps_its_value() {
    let value = serde_json::json!({"host": "a\u{9b}\u{202e}µ😀\x1b\x7f"});
    let shown = ascii(&value.to_string());
    assert!(shown.bytes().all(|byte| byte.is_ascii_graphic()), "{shown}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), value);
}
