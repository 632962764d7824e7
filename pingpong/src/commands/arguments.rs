//! Reading the arguments of `ibv_pingpong`'s subcommands.

use super::output::print;
use crate::diagnosis::{Error, Finding, Kind, Result};
use getopts::{Matches, Options};
use std::ffi::OsString;

/// `command` is the subcommand whose help would put it right, or empty.
pub fn usage_error(command: &str, flaw: impl Into<String>) -> Error {
    Kind::Invalid.because(Finding::Usage { flaw: flaw.into(), command: command.into() })
}

/// Parses a subcommand's arguments, or returns `None` after showing the help that was asked for.
pub fn parse(
    command: &str,
    options: Options,
    brief: &str,
    arguments: &[OsString],
    operands: usize,
) -> Result<Option<Matches>> {
    parse_grouped(command, options, brief, &[("Options", 0)], arguments, operands)
}

/// In the help, each heading stands above so many of the options. The last has the rest too.
pub fn parse_grouped(
    command: &str,
    mut options: Options,
    brief: &str,
    headings: &[(&str, usize)],
    arguments: &[OsString],
    operands: usize,
) -> Result<Option<Matches>> {
    options.optflagmulti("h", "help", "show this");
    let matches =
        options.parse(arguments).map_err(|flaw| usage_error(command, flaw.to_string()))?;
    if matches.opt_present("help") {
        print(options.usage_with_format(|rows| {
            let mut lines = vec![brief.to_owned()];
            for &(heading, count) in headings {
                lines.push(format!("\n{heading}:"));
                lines.extend(rows.take(count));
            }
            lines.into_iter().chain(rows).map(|line| line + "\n").collect()
        }));
        return Ok(None);
    }
    match matches.free.get(operands) {
        Some(extra) => Err(usage_error(command, format!("'{extra}' is one argument too many"))),
        None => Ok(Some(matches)),
    }
}

/// Reads an option's value with `read`, if it was given. The last one wins.
pub fn value<T>(
    matches: &Matches,
    name: &str,
    expected: &'static str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(text) = matches.opt_strs(name).pop() else { return Ok(None) };
    read(&text).map(Some).ok_or_else(|| Error::bad_value(&format!("--{name}"), &text, expected))
}
