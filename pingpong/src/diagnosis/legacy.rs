//! The originals' error lines. Scripts match them, so they never change.

use super::verb::{Verb, VerbError, errno_text};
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
    Xsrq,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        ["rc", "uc", "ud", "srq", "xsrq"][self as usize]
    }

    /// How many records each side sends in the exchange.
    pub fn records(self) -> usize {
        if self == Self::Srq { 256 } else { 1 }
    }
}

#[derive(Clone, Debug)]
pub enum LegacyLine {
    /// A line that all the originals word alike.
    Fixed(String),
    Verb(VerbError),
    NoDevices,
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
    FailedStatus {
        name: String,
        status: u32,
        id: u64,
    },
    /// It has the number of completions that were polled together.
    ParseCompletion(usize),
}

impl<T: Into<String>> From<T> for LegacyLine {
    fn from(line: T) -> Self {
        Self::Fixed(line.into())
    }
}

impl LegacyLine {
    /// Returns `None` where that original prints nothing.
    pub fn words(&self, dialect: Dialect) -> Option<String> {
        use Dialect::{Rc, Srq, Uc, Xsrq};
        const NO_ODP: &str = "The device isn't ODP capable or does not support";
        Some(match (self, dialect) {
            (Self::Fixed(line), _) => line.clone(),
            (Self::Verb(VerbError { verb, errno, index }), _) => verb_line(*verb, dialect)
                .replace(
                    "{qp}",
                    match dialect {
                        Srq => "QP[{index}]",
                        Xsrq => "send QP[{index}]",
                        _ => "QP",
                    },
                )
                .replace("{index}", &index.to_string())
                .replace("{errno}", &errno.to_string())
                .replace("{error}", &errno_text(*errno)),
            (Self::NoDevices, Xsrq) => "IB device  not found".into(),
            (Self::NoDevices, _) => "No IB devices found".into(),
            (Self::NoOdp, Xsrq) => format!("{NO_ODP} XRC send, receive and srq with ODP"),
            (Self::NoOdp, Srq) => format!("{NO_ODP} RC send, receive and srq with ODP"),
            (Self::NoOdp, _) => format!("{NO_ODP} RC send and receive with ODP"),
            (Self::Gid(index), Rc | Uc | Xsrq) => format!("can't read sgid of index {index}"),
            (Self::Gid(index), _) => format!("Could not get local gid for gid index {index}"),
            (Self::ServerSend, Srq | Xsrq) => "Couldn't send local address".into(),
            (Self::ReadRecord { errno, bytes }, Xsrq) => {
                format!(
                    "client read: {}\n{bytes}/66: Couldn't read remote address [0]",
                    errno_text(*errno)
                )
            }
            (Self::ReadRecord { errno, bytes }, Srq) => {
                let error = errno_text(*errno);
                let read = bytes % 52;
                let index = bytes / 52;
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
            (Self::FailedStatus { status, .. }, Xsrq) => format!("Work completion error {status}"),
            (Self::FailedStatus { name, status, id }, _) => {
                format!("Failed status {name} ({status}) for wr_id {id}")
            }
            // The original polls two at a time.
            (Self::ParseCompletion(polled), Rc) => format!("parse WC failed {}", polled.min(&2)),
            (Self::ParseCompletion(_), _) => return None,
        })
    }
}

fn verb_line(verb: Verb, dialect: Dialect) -> &'static str {
    match verb {
        _ if dialect != Dialect::Xsrq => verb.line(),
        Verb::QueryPort => "Failed to get port info",
        Verb::CreateCq => "Couldn't create recv CQ",
        Verb::CreateQp => "Couldn't create send QP[{index}] errno {errno}",
        Verb::PostReceive => "Failed to post receive to SRQ",
        Verb::PollCq => "Error polling cq {errno}",
        Verb::DestroyQp => "Couldn't destroy INI QP[{index}]",
        Verb::DestroyCq => "Couldn't destroy recv CQ",
        _ => verb.line(),
    }
}
