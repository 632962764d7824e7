//! A failure is a value: its kind, the findings that explain it, and the originals' lines for it.

use super::{Dialect, Finding, LegacyLine, VerbError};
use serde::{Deserialize, Serialize};
use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

/// The control channel carries these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Invalid,
    NoDevice,
    Unsupported,
    Device,
    Network,
    Mismatch,
    PeerLeft,
    /// The peer made all its exchanges, and they were fewer than ours.
    PeerFinished,
    Stalled,
    Completion,
    Corrupt,
    /// A measurement is worse than was allowed.
    Limit,
    #[serde(other)]
    PeerFailed,
}

#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: Kind,
    findings: Vec<Finding>,
    legacy: Vec<LegacyLine>,
    dialect: Dialect,
}

impl Kind {
    pub fn because(self, finding: Finding) -> Error {
        Error::new(self).because(finding)
    }
}

impl From<VerbError> for Error {
    #[cold]
    fn from(error: VerbError) -> Self {
        let kind = if error.errno == libc::EOPNOTSUPP { Kind::Unsupported } else { Kind::Device };
        kind.because(Finding::Verb(error)).then(LegacyLine::Verb(error))
    }
}

impl Error {
    #[cold]
    pub fn new(kind: Kind) -> Self {
        let (findings, legacy) = (Vec::new(), Vec::new());
        Self(Box::new(Details { kind, findings, legacy, dialect: Dialect::default() }))
    }

    /// Settings that break a rule.
    pub fn rule(rule: &'static str) -> Self {
        Self::new(Kind::Invalid).because(Finding::Rule(rule))
    }

    pub fn range(flag: &'static str, value: i64, min: i64, max: i64) -> Self {
        Kind::Invalid.because(Finding::Range { flag, value, min, max })
    }

    pub fn bad_value(source: impl Into<String>, text: &str, expected: &'static str) -> Self {
        Self::new(Kind::Invalid).because(Finding::BadValue {
            source: source.into(),
            text: text.to_owned(),
            expected,
        })
    }

    pub fn because(self, finding: Finding) -> Self {
        self.because_all([finding])
    }

    pub fn because_all(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        for finding in findings {
            if !self.0.findings.contains(&finding) {
                self.0.findings.push(finding);
            }
        }
        self
    }

    /// Adds the line that the originals print next.
    pub fn then(mut self, line: impl Into<LegacyLine>) -> Self {
        self.0.legacy.push(line.into());
        self
    }

    /// Whoever shows an error says which original it passes for.
    pub fn in_dialect(mut self, dialect: Dialect) -> Self {
        self.0.dialect = dialect;
        self
    }

    pub fn legacy_lines(&self) -> impl Iterator<Item = String> {
        self.0.legacy.iter().filter_map(|line| line.words(self.0.dialect))
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn findings(&self) -> &[Finding] {
        &self.0.findings
    }

    pub fn explanation(&self) -> impl Iterator<Item = String> {
        self.0.findings.iter().map(Finding::to_string)
    }

    /// The whole failure on one line.
    pub fn summary(&self) -> String {
        let legacy = self.legacy_lines().map(|line| line.replace('\n', "; "));
        self.explanation().chain(legacy).collect::<Vec<_>>().join("; ")
    }
}

/// What goes to standard error: our explanation, then the originals' lines, which scripts match.
impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.findings.iter().try_for_each(|finding| writeln!(out, "pingpong: {finding}"))?;
        self.legacy_lines().try_for_each(|line| writeln!(out, "{line}"))
    }
}

pub fn over_limit(what: &'static str, asked: u64, limit: u64) -> Result<()> {
    match asked > limit {
        true => Err(Kind::Invalid.because(Finding::OverLimit { what, asked, limit })),
        false => Ok(()),
    }
}

/// Makes text from a peer safe for a terminal: printable ASCII, and not much of it.
pub fn escape(text: &str) -> String {
    const MAX_CHARACTERS: usize = 400;
    let printable = |character: char| character == ' ' || character.is_ascii_graphic();
    let escaped = text.chars().take(MAX_CHARACTERS).map(|character| {
        if printable(character) {
            character.to_string()
        } else {
            character.escape_unicode().to_string()
        }
    });
    escaped.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_text_cannot_drive_the_terminal() {
        let shown = Finding::PeerSaid("a\x1b[2J\nb\u{202e}".into()).to_string();
        assert_eq!(shown, r"the peer reports: a\u{1b}[2J\u{a}b\u{202e}");
        assert_eq!(escape(&"x".repeat(9999)).len(), 400);
    }

    #[test]
    fn the_originals_lines_come_last() {
        let error = Error::new(Kind::Network)
            .then("Couldn't listen to port 7")
            .because(Finding::Rule("why"));
        assert_eq!(error.to_string(), "pingpong: why\nCouldn't listen to port 7\n");
    }
}
