//! The form of a command's table of options.

pub struct CommandTable {
    /// The lines that open the help. `{command}` stands for the command's name.
    pub usage: &'static str,
    pub operands: Operands,
    pub groups: &'static [OptionGroup],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operands {
    None,
    /// The server's name, which makes this side the client.
    Host,
    File,
    /// Another program and its arguments, among which there are no options of ours.
    Command,
}

pub struct OptionGroup {
    pub heading: &'static str,
    pub options: &'static [OptionRow],
}

#[derive(Clone, Copy)]
pub struct OptionRow {
    pub short: Option<char>,
    pub long: &'static str,
    /// What the help calls its value, or nothing for a flag. The completions offer each lowercase
    /// choice of `a|b`, files for `FILE`, and devices for `DEV`.
    pub value: &'static str,
    /// One line for the help, which is also the first sentence in the manual page.
    pub help: &'static str,
    /// The further sentences in the manual page.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the page's generator reads it"))]
    pub manual: &'static str,
    pub taken_by: TakenBy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TakenBy {
    BothSides,
    Client,
    Server,
}

/// `names` is `LONG` or `S, LONG`.
pub const fn option(names: &'static str, value: &'static str, help: &'static str) -> OptionRow {
    let (short, long) = match names.as_bytes() {
        [short, b',', b' ', long @ ..] => match std::str::from_utf8(long) {
            Ok(long) => (Some(*short as char), long),
            Err(_) => unreachable!(),
        },
        _ => (None, names),
    };
    OptionRow { short, long, value, help, manual: "", taken_by: TakenBy::BothSides }
}

impl OptionRow {
    pub const fn manual(self, manual: &'static str) -> Self {
        Self { manual, ..self }
    }

    pub const fn for_client(self) -> Self {
        Self { taken_by: TakenBy::Client, ..self }
    }

    pub const fn for_server(self) -> Self {
        Self { taken_by: TakenBy::Server, ..self }
    }
}

impl CommandTable {
    pub fn rows(&self) -> impl Iterator<Item = &'static OptionRow> {
        self.groups.iter().flat_map(|group| group.options)
    }
}
