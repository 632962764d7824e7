//! A table with a row for each cable: a device and its port, and then the same for the other end.
//! An address may follow each port. A row of only a host and its switch will do too.

use super::contents::{BadLine, CableEnd, TopologyFile};
use std::io::{Cursor, SeekFrom};
use std::net::Ipv4Addr;

const FORM: &str = "a cable is a device, its port, another device and that one's port";

pub fn read(text: &str, file: &mut TopologyFile) -> Result<(), BadLine> {
    let is_comment = |line: &&str| line.trim_start().starts_with('#');
    let content = || text.lines().filter(|line| !is_comment(line));
    let count =
        |delimiter: &u8| content().filter(|line| line.as_bytes().contains(delimiter)).count();
    let delimiter = b",;\t".iter().copied().filter(|one| count(one) > 0).max_by_key(count);
    let mut splitter = delimiter.map(RowSplitter::new);
    let mut width = None;
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !is_comment(line)) {
        let cells = cells(line, splitter.as_mut());
        // Titles and a heading may stand above the first cable. A host's name has a digit.
        let has_digit =
            cells.iter().any(|cell| cell.contains(|letter: char| letter.is_ascii_digit()));
        let cable = cable(&cells);
        if cells.is_empty() || width.is_none() && (cable.is_none() || !has_digit) {
            continue;
        }
        let (cable, names) = cable.ok_or((number, FORM.into()))?;
        if *width.get_or_insert(names) != names {
            return Err((
                number,
                format!("this row has fewer or more cells than the first; {FORM}"),
            ));
        }
        file.cables.push(cable);
    }
    Ok(())
}

/// Splits one line at a time, so that a stray quote cannot swallow the lines after it. All lines
/// share the reader, because making one takes far longer than reading a line.
struct RowSplitter<'text>(csv::Reader<Cursor<&'text str>>);

impl<'text> RowSplitter<'text> {
    fn new(delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true);
        Self(builder.from_reader(Cursor::new("")))
    }

    fn split(&mut self, line: &'text str) -> Option<csv::StringRecord> {
        *self.0.get_mut() = Cursor::new(line);
        self.0.seek_raw(SeekFrom::Start(0), csv::Position::new()).ok()?;
        let mut row = csv::StringRecord::new();
        self.0.read_record(&mut row).ok()?.then_some(row)
    }
}

/// Returns the cells from the first to the last that is not empty.
fn cells<'text>(line: &'text str, splitter: Option<&mut RowSplitter<'text>>) -> Vec<String> {
    let Some(splitter) = splitter else {
        let before_comment = line.split('#').next().unwrap_or_default();
        return before_comment.split_whitespace().map(Into::into).collect();
    };
    let row = splitter.split(line).unwrap_or_default();
    let mut cells: Vec<String> =
        row.iter().map(str::trim).skip_while(|cell| cell.is_empty()).map(Into::into).collect();
    while cells.last().is_some_and(String::is_empty) {
        cells.pop();
    }
    cells
}

/// Also returns how many cells name its ends. Further cells, such as a cable's length, are ignored.
fn cable(cells: &[String]) -> Option<([CableEnd; 2], usize)> {
    let address = |cell: &String| cell.split('/').next()?.parse::<Ipv4Addr>().ok();
    if let [host, switch] = cells {
        return Some(([CableEnd::new(host, None), CableEnd::new(switch, None)], 2));
    }
    let mut cells = cells.iter().peekable();
    let mut end = || {
        let [name, port] = [cells.next()?, cells.next()?];
        let given = cells.next_if(|cell| cell.is_empty() || address(cell).is_some());
        let is_whole = !name.is_empty() && !port.is_empty() && address(port).is_none();
        is_whole.then(|| CableEnd {
            address: given.and_then(address),
            ..CableEnd::new(name, Some(port))
        })
    };
    Some(([end()?, end()?], 4))
}
