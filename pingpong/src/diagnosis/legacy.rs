//! The originals' error lines. Scripts match them, so they never change.

use super::verb::{VerbError, errno_text};
use serde::{Deserialize, Serialize};

/// Which of the originals we pass for, in the exchange and in these lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[default]
    Rc,
    Uc,
    Ud,
    Srq,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        ["rc", "uc", "ud", "srq"][self as usize]
    }

    /// How many records each side sends in the exchange.
    pub fn records(self) -> usize {
        if self == Self::Srq { 256 } else { 1 }
    }
}

#[derive(Clone, Debug)]
pub enum LegacyLine {
    /// One that all the originals word alike.
    Fixed(String),
    Verb(VerbError),
    NoOdp,
    Gid(u32),
    /// Only srq tells a failure to send its records from one to read `done`.
    ServerSend,
    ReadRecord {
        errno: i32,
        bytes: usize,
    },
    SendDone {
        errno: i32,
    },
    ReadDone {
        errno: i32,
    },
    /// With the number of completions that were polled together.
    ParseCompletion(usize),
}

impl<T: Into<String>> From<T> for LegacyLine {
    fn from(line: T) -> Self {
        Self::Fixed(line.into())
    }
}

impl LegacyLine {
    /// `None` where that original prints nothing.
    pub fn words(&self, dialect: Dialect) -> Option<String> {
        use Dialect::{Rc, Srq, Uc};
        const NO_ODP: &str = "The device isn't ODP capable or does not support RC send";
        Some(match (self, dialect) {
            (Self::Fixed(line), _) => line.clone(),
            (Self::Verb(VerbError { verb, errno, index }), _) => (verb.line())
                .replace("{qp}", if dialect == Srq { "QP[{index}]" } else { "QP" })
                .replace("{index}", &index.to_string())
                .replace("{errno}", &errno.to_string())
                .replace("{error}", &errno_text(*errno)),
            (Self::NoOdp, Srq) => format!("{NO_ODP}, receive and srq with ODP"),
            (Self::NoOdp, _) => format!("{NO_ODP} and receive with ODP"),
            (Self::Gid(index), Rc | Uc) => format!("can't read sgid of index {index}"),
            (Self::Gid(index), _) => format!("Could not get local gid for gid index {index}"),
            (Self::ServerSend, Srq) => "Couldn't send local address".into(),
            (Self::ReadRecord { errno, bytes }, Srq) => {
                let (error, read, index) = (errno_text(*errno), bytes % 52, bytes / 52);
                format!("client read: {error}\n{read}/52: Couldn't read remote address [{index}]")
            }
            (Self::SendDone { errno } | Self::ReadDone { errno }, Srq) => {
                format!("client write: {}", errno_text(*errno))
            }
            (Self::ReadRecord { errno, .. } | Self::SendDone { errno }, _) => {
                let error = errno_text(*errno);
                format!("client read/write: {error}\nCouldn't read/write remote address")
            }
            (Self::ServerSend | Self::ReadDone { .. }, _) => {
                "Couldn't send/recv local address".into()
            }
            // The original polls two at a time.
            (Self::ParseCompletion(polled), Rc) => format!("parse WC failed {}", polled.min(&2)),
            (Self::ParseCompletion(_), _) => return None,
        })
    }
}
