//! Keeping text from elsewhere from being more than text.

/// Safe for a terminal: printable ASCII, and the µ of µs.
pub fn printable(text: &str) -> String {
    let shown = |character: char| match character {
        ' '..='~' | 'µ' => character.to_string(),
        _ => character.escape_unicode().to_string(),
    };
    text.chars().map(shown).collect()
}

/// Printable, and not much of it.
pub fn escape(text: &str) -> String {
    const MAX_CHARACTERS: usize = 400;
    printable(&String::from_iter(text.chars().take(MAX_CHARACTERS)))
}

/// A name as one word of a command.
pub fn word(name: &str) -> String {
    shlex::try_quote(&escape(name)).unwrap_or_default().into_owned()
}
