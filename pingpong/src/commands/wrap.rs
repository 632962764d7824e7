//! Breaking a list of phrases into lines.

use textwrap::core::Word;
use textwrap::wrap_algorithms::wrap_first_fit;

/// Breaks `text` after its commas, so that no phrase is split unless it is wider than a line.
pub fn at_commas(text: &str, columns: usize) -> Vec<String> {
    let pieces = text.split_inclusive(", ").flat_map(|phrase| {
        if phrase.len() > columns { phrase.split_inclusive(' ').collect() } else { vec![phrase] }
    });
    let words: Vec<Word> = pieces.map(Word::from).collect();
    let join = |line: &[Word]| {
        let text: String = line.iter().flat_map(|word| [word.word, word.whitespace]).collect();
        text.trim_end().to_owned()
    };
    wrap_first_fit(&words, &[columns as f64]).into_iter().map(join).collect()
}

#[test]
fn a_phrase_stays_whole_if_a_line_can_hold_it() {
    assert_eq!(at_commas("one, two and three, four", 16), ["one,", "two and three,", "four"]);
    assert_eq!(at_commas("one, two and three, four", 9), ["one, two", "and", "three,", "four"]);
}
