//! A table with a heading, as a spreadsheet saves it or as `sinfo -N` and `bhosts` print it.

use super::line::{ListLine, Refusal};
use super::names::Hosts;
use super::plain;

/// The titles of a host column, without spaces and underscores. The most reliable title is first.
const TITLES: [&str; 14] = [
    "hostname",
    "hostnames",
    "host",
    "nodename",
    "nodelist",
    "fqdn",
    "node",
    "hosts",
    "nodes",
    "server",
    "servers",
    "machine",
    "machines",
    "name",
];
/// These titles count only for a single column. In a wider table the addresses may be of anything.
const TITLES_OF_A_LONE_COLUMN: [&str; 3] = ["ip", "ipaddress", "address"];
/// These titles are also common host names.
const TITLES_OR_HOSTS: [&str; 3] = ["node", "server", "machine"];

pub struct TableHeading {
    /// The delimiter is `None` if spaces separate the columns.
    delimiter: Option<u8>,
    columns: usize,
    host_column: usize,
    /// The normalized title of the host column.
    title: String,
}

impl TableHeading {
    pub(super) fn of(lines: &[ListLine]) -> Option<Self> {
        let first = lines.first()?;
        if TITLES_OF_A_LONE_COLUMN.contains(&normalized(first.text).as_str()) {
            return Some(Self::new(None, &[first.text], 0));
        }
        let delimiter = b"\t,;".iter().copied().find(|byte| first.text.as_bytes().contains(byte));
        let cells: Vec<_> = match delimiter {
            Some(delimiter) => first.text.split(char::from(delimiter)).collect(),
            None if is_title(first.text) => vec![first.text],
            None => first.text.split_whitespace().collect(),
        };
        // An MPI hostfile line is not a heading, even if its host is called `node`.
        if cells.iter().any(|cell| cell.contains('=') || cell.parse::<u32>().is_ok()) {
            return None;
        }
        Some(Self::new(delimiter, &cells, host_column(&cells)?))
    }

    fn new(delimiter: Option<u8>, cells: &[&str], host_column: usize) -> Self {
        Self { delimiter, columns: cells.len(), host_column, title: normalized(cells[host_column]) }
    }

    pub(super) fn read(
        &self,
        text: &str,
        lines: &[ListLine],
        hosts: &mut Hosts,
    ) -> Result<(), Refusal> {
        if let Some(delimiter) = self.delimiter {
            return read_csv(text, lines[0], delimiter, hosts);
        }
        if TITLES_OR_HOSTS.contains(&lines[0].text) {
            return Err(lines[0].refuse(format!(
                "'{}' may be a heading or a host; delete the line, or add the line 'hostname' \
                 above it",
                lines[0].text
            )));
        }
        for &line in &lines[1..] {
            let cells: Vec<_> = line.text.split_whitespace().collect();
            self.add_row(line, &cells, hosts)?;
        }
        Ok(())
    }

    fn add_row(&self, line: ListLine, cells: &[&str], hosts: &mut Hosts) -> Result<(), Refusal> {
        if cells.len() != self.columns {
            let reason = format!(
                "the row has {} columns, but the heading has {}",
                cells.len(),
                self.columns
            );
            return Err(line.refuse(reason));
        }
        if normalized(cells[self.host_column]) == self.title {
            return Err(line.refuse("the heading is repeated; delete that row"));
        }
        match &plain::words(cells[self.host_column])[..] {
            [pattern] => hosts.add(pattern.trim_matches('"')).map_err(|reason| line.refuse(reason)),
            _ => Err(line.refuse("the host column must have exactly one name")),
        }
    }
}

/// Reads the original text again, because a quoted cell may contain delimiters, `#` and line
/// breaks.
fn read_csv(text: &str, first: ListLine, delimiter: u8, hosts: &mut Hosts) -> Result<(), Refusal> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());
    let mut heading: Option<TableHeading> = None;
    let mut record = csv::StringRecord::new();
    let mut names = Vec::new();
    while reader.read_record(&mut record).map_err(|error| first.refuse(error.to_string()))? {
        let cells: Vec<_> = record.iter().collect();
        if cells.iter().all(|cell| cell.is_empty()) || cells[0].starts_with('#') {
            continue;
        }
        // The reader takes a record's line number before it skips empty lines.
        let start = record.position().cloned().unwrap_or_else(csv::Position::new);
        let skipped = text[start.byte() as usize..].bytes().take_while(|&byte| byte == b'\n');
        let line = ListLine { number: start.line() as usize + skipped.count(), text: "" };
        match &heading {
            Some(heading) => {
                heading.add_row(line, &cells, hosts)?;
                names.push((line, cells[heading.host_column].to_owned()));
            }
            None => {
                let host_column =
                    host_column(&cells).ok_or_else(|| line.refuse("no column is named host"))?;
                heading = Some(TableHeading::new(Some(delimiter), &cells, host_column));
            }
        }
    }
    refuse_a_label(&names)
}

/// A spreadsheet's totals and subheadings stand in its first column, in any language. Among
/// numbered hosts, a bare word may well be one of those.
fn refuse_a_label(names: &[(ListLine, String)]) -> Result<(), Refusal> {
    let is_word =
        |name: &str| !name.contains(|one: char| one.is_ascii_digit() || ".:@".contains(one));
    match names.iter().find(|(_, name)| is_word(name)) {
        Some((line, word)) if !names.iter().all(|(_, name)| is_word(name)) => Err(line.refuse(format!(
            "'{word}' has no number, unlike other hosts, so it may be a label; delete that row, and \
             give the name to --hosts if it is a host"
        ))),
        _ => Ok(()),
    }
}

fn normalized(cell: &str) -> String {
    cell.to_lowercase().replace([' ', '_', '-', '"', '\u{a0}'], "")
}

fn is_title(cell: &str) -> bool {
    TITLES.contains(&normalized(cell).as_str())
}

fn host_column(cells: &[&str]) -> Option<usize> {
    TITLES.iter().find_map(|title| cells.iter().position(|cell| normalized(cell) == *title))
}
