//! Keeping text from elsewhere from being more than text.

/// Escapes all but printable ASCII and the µ of µs, so that the text is safe for a terminal.
pub fn printable(text: &str) -> String {
    let shown = |character: char| match character {
        ' '..='~' | 'µ' => character.to_string(),
        _ => character.escape_unicode().to_string(),
    };
    text.chars().map(shown).collect()
}

/// As `printable`, and cuts a long text short.
pub fn escape(text: &str) -> String {
    const MAX_CHARACTERS: usize = 400;
    let start: String = text.chars().take(MAX_CHARACTERS).collect();
    printable(&start)
}

/// Quotes a name as one word of a command.
pub fn word(name: &str) -> String {
    shlex::try_quote(&escape(name)).unwrap_or_default().into_owned()
}
