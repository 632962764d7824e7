//! A failure is a value: its kind, the diagnoses that explain it, and the originals' lines for it.

use super::viewpoint::Viewpoint;
use super::{
    Circumstances, Class, Dialect, Finding, Flaw, LegacyLine, Status, VerbError, escape, printable,
    word,
};
use serde::{Deserialize, Serialize};
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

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
    /// The server had other clients for as long as this one would wait.
    Busy,
    Completion,
    Corrupt,
    /// A measurement is worse than was allowed.
    Limit,
    #[serde(other)]
    PeerFailed,
}

/// Whose finding it is, as seen by whoever holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Local,
    Remote,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub side: Side,
    #[serde(flatten)]
    pub finding: Finding,
    /// The remote side's host.
    #[serde(skip)]
    pub peer: String,
}

impl From<Finding> for Diagnosis {
    fn from(finding: Finding) -> Self {
        Self { side: Side::Local, finding, peer: String::new() }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.side == Side::Local {
            // Even our own finding may hold names that the peer gave.
            return out.write_str(&printable(&self.finding.to_string()));
        }
        let words = self.finding.words(&Viewpoint::remote(&self.peer));
        write!(out, "the peer {} reports: {}", word(&self.peer), escape(&words))
    }
}

#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: Kind,
    diagnoses: Vec<Diagnosis>,
    legacy: Vec<LegacyLine>,
    dialect: Dialect,
    circumstances: Option<Circumstances>,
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
        kind.because(error.into()).then(LegacyLine::Verb(error))
    }
}

impl From<VerbError> for Finding {
    fn from(VerbError { verb, errno, .. }: VerbError) -> Self {
        Self::VerbFailed { call: verb.call().into(), errno }
    }
}

impl Error {
    #[cold]
    pub fn new(kind: Kind) -> Self {
        Self(Box::new(Details {
            kind,
            diagnoses: Vec::new(),
            legacy: Vec::new(),
            dialect: Dialect::default(),
            circumstances: None,
        }))
    }

    /// The error for settings that break a rule.
    pub fn rule(rule: impl Into<String>) -> Self {
        Kind::Invalid.because(Finding::Rule { rule: rule.into() })
    }

    /// Fails with the first rule that is broken.
    pub fn first_of<const N: usize>(rules: [(bool, &str); N]) -> Result<()> {
        match rules.into_iter().find(|&(is_broken, _)| is_broken) {
            Some((_, rule)) => Err(Self::rule(rule)),
            None => Ok(()),
        }
    }

    pub fn range(name: &str, value: i64, min: i64, max: i64) -> Self {
        Kind::Invalid.because(Finding::Range { name: name.into(), value, min, max })
    }

    pub fn bad_value(source: &str, text: &str, expected: &str) -> Self {
        Kind::Invalid.because(Finding::BadValue {
            source_name: source.into(),
            text: text.into(),
            expected: expected.into(),
        })
    }

    pub fn bad_message(flaw: Flaw) -> Self {
        Kind::Network.because(Finding::BadControlMessage { flaw })
    }

    pub fn because(self, finding: Finding) -> Self {
        self.because_all([finding])
    }

    pub fn because_all(mut self, causes: impl IntoIterator<Item = impl Into<Diagnosis>>) -> Self {
        for diagnosis in causes.into_iter().map(Into::into) {
            if !self.0.diagnoses.contains(&diagnosis) {
                self.0.diagnoses.push(diagnosis);
            }
        }
        self
    }

    pub fn retaining(mut self, keep: impl FnMut(&Diagnosis) -> bool) -> Self {
        self.0.diagnoses.retain(keep);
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

    pub fn under(mut self, circumstances: Circumstances) -> Self {
        self.0.circumstances = Some(circumstances);
        self
    }

    pub fn circumstances(&self) -> Option<&Circumstances> {
        self.0.circumstances.as_ref()
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn diagnoses(&self) -> &[Diagnosis] {
        &self.0.diagnoses
    }

    /// Returns this side's own findings.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.0.diagnoses.iter().filter(|one| one.side == Side::Local).map(|one| &one.finding)
    }

    pub fn has(&self, finding: &Finding) -> bool {
        self.findings().any(|own| own == finding)
    }

    /// The classes of both sides' findings.
    pub fn classes(&self) -> impl Iterator<Item = Class> {
        self.0.diagnoses.iter().map(|diagnosis| diagnosis.finding.class())
    }

    pub fn has_class(&self, class: Class) -> bool {
        self.classes().any(|own| own == class)
    }

    /// Whether this side has waited for the peer in vain.
    pub fn is_timeout(&self) -> bool {
        let has_status = |status| self.has(&Finding::FailedCompletion { status });
        self.kind() == Kind::Stalled
            || has_status(Status::RETRIES_EXCEEDED)
            || has_status(Status::RESPONSE_TIMEOUT)
    }

    pub fn legacy_lines(&self) -> impl Iterator<Item = String> {
        self.0.legacy.iter().filter_map(|line| line.words(self.0.dialect))
    }

    /// Returns the whole failure on one line.
    pub fn summary(&self) -> String {
        let legacy = self.legacy_lines().map(|line| line.replace('\n', "; "));
        let parts: Vec<_> =
            self.0.diagnoses.iter().map(Diagnosis::to_string).chain(legacy).collect();
        parts.join("; ")
    }
}

/// What goes to standard error: our explanation, then the originals' lines, which scripts match.
impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for diagnosis in &self.0.diagnoses {
            writeln!(out, "pingpong: {diagnosis}")?;
        }
        for line in self.legacy_lines() {
            writeln!(out, "{line}")?;
        }
        Ok(())
    }
}

pub fn over_limit(what: &str, asked: u64, limit: u64) -> Result<()> {
    if asked > limit {
        return Err(Kind::Invalid.because(Finding::OverLimit { what: what.into(), asked, limit }));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::Value;

    #[test]
    fn a_peers_text_cannot_drive_the_terminal() {
        let finding =
            Finding::OtherDevices { wanted: None, devices: vec!["a\x1b[2J\nb\u{202e}".into()] };
        let shown = r"are: a\u{1b}[2J\u{a}b\u{202e}, as `ibv_devices` shows";
        assert_eq!(
            Diagnosis::from(finding.clone()).to_string(),
            format!("the devices here {shown}")
        );
        assert_eq!(
            Diagnosis { side: Side::Remote, finding, peer: "\n".into() }.to_string(),
            format!(r#"the peer "\\u{{a}}" reports: the devices on "\\u{{a}}" {shown}"#)
        );
        assert_eq!(escape(&"x".repeat(9999)).len(), 400);
    }

    #[test]
    fn microseconds_keep_their_unit() {
        let slow = Finding::SlowerThanLimit { size: 8, p99_ns: 2500, allowed_ns: 2000 };
        assert_eq!(
            Kind::Limit.because(slow).summary(),
            "p99 is 2.5µs at size 8, and --max-p99 allows 2µs"
        );
    }

    #[test]
    fn the_originals_lines_come_last_and_in_their_dialect() {
        let error = Error::rule("why").then(LegacyLine::ParseCompletion(9)).then("last");
        assert_eq!(error.to_string(), "pingpong: why\nparse WC failed 2\nlast\n");
        assert_eq!(error.in_dialect(Dialect::Uc).summary(), "why; last");
    }

    #[test]
    fn every_code_keeps_its_name_and_its_fields() {
        // Serde lists the codes when it meets one that it lacks.
        let listed = serde_json::from_str::<Finding>(r#"{"code":""}"#).unwrap_err().to_string();
        let mut frozen = Vec::new();
        for line in include_str!("codes.jsonl").lines() {
            let finding: Finding = serde_json::from_str(line).unwrap();
            let fields: Value = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_value(&finding).unwrap(), fields);
            let words = finding.to_string();
            assert!(!words.contains("bytes in") && !words.contains("``"), "{words}");
            assert!(finding.command().is_none_or(|command| words.contains(&command)), "{words}");
            let told = Diagnosis { side: Side::Remote, finding, peer: "gpu7".into() }.to_string();
            assert!(!told.split(' ').any(|word| ["here", "our"].contains(&word)), "{told}");
            frozen.push(fields["code"].clone());
        }
        let codes: Vec<_> = listed.split('`').skip(3).step_by(2).collect();
        assert_eq!(codes, frozen);
    }
}
