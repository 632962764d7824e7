//! The lists of options in the manual page. `make manual` writes them, and a test checks them.

use super::measuring::MEASURING;
use super::table::{CommandTable, OptionRow};
use super::{DOCTOR, MESH, SELFTEST, SERVE, SIM};
use std::{env, fs};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../man/ibv_pingpong.1");
const END: &str = ".\\\" End of the generated options.\n";

fn list(table: &CommandTable) -> String {
    let mut text = String::new();
    for group in table.groups {
        if table.groups.len() > 1 {
            text += &format!(".Pp\n.Sy {}\n", group.heading);
        }
        text += ".Bl -tag -width Ds\n";
        text.extend(group.options.iter().map(item));
        text += ".El\n";
    }
    text
}

fn item(row: &OptionRow) -> String {
    let mut text = match row.short {
        Some(short) => format!(".It Fl {short} , Fl -{}", row.long),
        None => format!(".It Fl -{}", row.long),
    };
    if !row.value.is_empty() {
        let choices: Vec<String> = row.value.split('|').map(choice).collect();
        text += &format!(" {}", choices.join(" | "));
    }
    text += "\n";
    let (initial, rest) = row.help.split_at(1);
    let prose = format!("{}{rest}. {}", initial.to_uppercase(), row.manual);
    // mdoc wants each sentence on a line of its own, and a dash that is no hyphen escaped.
    for sentence in prose.replace(" --", r" \-\-").replace(" -", r" \-").split_inclusive(". ") {
        let options =
            textwrap::Options::new(76).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in textwrap::wrap(sentence.trim_end(), options) {
            let guard = if line.starts_with(['.', '\'']) { r"\&" } else { "" };
            text += &format!("{guard}{line}\n");
        }
    }
    text
}

/// A word in capitals stands for a value, and any other word for itself.
fn choice(word: &str) -> String {
    if word.contains(char::is_uppercase) {
        format!("Ar {}", word.to_lowercase())
    } else {
        format!("Cm {word}")
    }
}

#[test]
fn the_manual_page_has_the_options_of_the_tables() {
    let written = fs::read_to_string(PAGE).unwrap();
    let mut page = written.clone();
    for (name, table) in [
        ("measuring", MEASURING),
        ("serve", SERVE),
        ("mesh", MESH),
        ("doctor", DOCTOR),
        ("selftest", SELFTEST),
        ("sim", SIM),
    ] {
        let marker = format!(".\\\" The options of {name}, which `make manual` generates.\n");
        let start = page.find(&marker).unwrap() + marker.len();
        let end = start + page[start..].find(END).unwrap();
        page.replace_range(start..end, &list(&table));
    }
    if env::var_os("PINGPONG_WRITE_MANUAL").is_some() {
        fs::write(PAGE, page).unwrap();
    } else {
        assert!(page == written, "the page is out of date; run `make manual`");
    }
}
