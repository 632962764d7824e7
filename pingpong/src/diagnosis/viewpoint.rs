//! The words that depend on which side has found something.

use super::word;

/// Each field has the words for its name, as the reader needs them.
pub struct Viewpoint {
    pub this_side: String,
    pub on_this_side: String,
    pub the_peer: &'static str,
    pub this: &'static str,
    pub our: &'static str,
}

impl Viewpoint {
    /// For a finding of the side that shows it.
    pub fn local() -> Self {
        Self {
            this_side: "this side".into(),
            on_this_side: "here".into(),
            the_peer: "the peer",
            this: "this",
            our: "our",
        }
    }

    /// For a finding that the peer on `host` has sent.
    pub fn remote(host: &str) -> Self {
        Self {
            this_side: word(host),
            on_this_side: format!("on {}", word(host)),
            the_peer: "this host",
            this: "its",
            our: "its",
        }
    }
}
