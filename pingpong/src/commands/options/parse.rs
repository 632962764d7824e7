//! Parsing a command's arguments by its table, and showing its help.

use super::table::{CommandTable, Operands, OptionRow};
use crate::commands::output::print;
use crate::diagnosis::{Error, Finding, Kind, Result};
use getopts::{Matches, Options, ParsingStyle};
use std::ffi::OsString;

/// `command` is the command whose help would put it right, or empty.
pub fn usage_error(command: &str, flaw: impl Into<String>) -> Error {
    Kind::Invalid.because(Finding::Usage { flaw: flaw.into(), command: command.into() })
}

impl CommandTable {
    /// Returns `None` after showing the help that was asked for.
    pub fn parse(&self, command: &str, arguments: &[OsString]) -> Result<Option<Matches>> {
        self.parse_only(command, arguments, |_| true)
    }

    /// As `parse`, with only the options that `command` has.
    pub(super) fn parse_only(
        &self,
        command: &str,
        arguments: &[OsString],
        has: impl Fn(&OptionRow) -> bool,
    ) -> Result<Option<Matches>> {
        let mut options = Options::new();
        if self.operands == Operands::Command {
            options.parsing_style(ParsingStyle::StopAtFirstFree);
        }
        for row in self.rows().filter(|row| has(row)) {
            let short = row.short.map(String::from).unwrap_or_default();
            match row.value {
                "" => options.optflagmulti(&short, row.long, row.help),
                value => options.optmulti(&short, row.long, row.help, value),
            };
        }
        options.optflagmulti("h", "help", "show this");
        let matches =
            options.parse(arguments).map_err(|flaw| usage_error(command, flaw.to_string()))?;
        if matches.opt_present("help") {
            print(options.usage_with_format(|lines| self.help(command, lines, &has)));
            return Ok(None);
        }
        let extra = match self.operands {
            Operands::None => matches.free.first(),
            Operands::Host | Operands::File => matches.free.get(1),
            Operands::Command => None,
        };
        match extra {
            Some(extra) => Err(usage_error(command, format!("'{extra}' is one argument too many"))),
            None => Ok(Some(matches)),
        }
    }

    /// Puts the headings among the `lines` that getopts has made, one for each option.
    fn help(
        &self,
        command: &str,
        lines: &mut dyn Iterator<Item = String>,
        has: impl Fn(&OptionRow) -> bool,
    ) -> String {
        let mut help = vec![self.usage.replace("{command}", command)];
        for group in self.groups {
            help.push(format!("\n{}:", group.heading));
            help.extend(lines.take(group.options.iter().filter(|row| has(row)).count()));
        }
        // What is left is the line of --help itself.
        help.extend(lines);
        help.join("\n") + "\n"
    }
}

/// Returns an option's text. Where it is given more than once, the last one wins.
pub fn last(matches: &Matches, name: &str) -> Option<String> {
    matches.opt_strs(name).pop()
}

/// Returns the items of an option that takes lists with commas, and may repeat.
pub fn list(matches: &Matches, name: &str) -> Vec<String> {
    let lists = matches.opt_strs(name);
    lists.iter().flat_map(|list| list.split(',')).map(|item| item.trim().into()).collect()
}

/// Reads an option's value with `read`, if it was given.
pub fn value<T>(
    matches: &Matches,
    name: &str,
    expected: &'static str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(text) = last(matches, name) else { return Ok(None) };
    read(&text).map(Some).ok_or_else(|| Error::bad_value(&format!("--{name}"), &text, expected))
}
