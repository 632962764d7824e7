//! The control channel to a peer of ours that has said hello.

use crate::diagnosis::{Error, Finding, Kind, Result};
use crate::host::Sysfs;
use crate::os;
use crate::peer::{Control, Deadline, Hello, Message, Peer, TcpRole};
use crate::probe::{self, LocalFacts, ProbeBounds};
use crate::stall_limit::StallLimit;

pub struct Channel {
    pub control: Control,
    pub role: TcpRole,
    pub local: LocalFacts,
    pub peer: Hello,
    /// After a failure, the two sides probe for its cause. That can take seconds.
    pub probes_failures: bool,
    pub bounds: ProbeBounds,
}

/// Returns the hello of a side that has come to measure. A pingpong's side changes some fields.
pub fn hello(local: &LocalFacts) -> Hello {
    Hello {
        measures: true,
        settings: local.settings,
        host: os::host_name(),
        boot_id: Sysfs::default().boot_id(),
        device: local.end.device.clone(),
        ..Hello::default()
    }
}

impl Channel {
    pub fn new(control: Control, role: TcpRole, local: LocalFacts, peer: Hello) -> Self {
        Self { control, role, local, peer, probes_failures: true, bounds: ProbeBounds::default() }
    }

    /// Fails unless the two sides have the same transport.
    pub fn check_transport(&self) -> Result<()> {
        let here = self.local.settings.transport;
        let peer = self.peer.settings.transport;
        if here != peer {
            let finding =
                Finding::OtherTransport { here: here.to_string(), peer: peer.to_string() };
            return Err(Kind::Mismatch.because(finding));
        }
        Ok(())
    }

    /// Whether the peer is known to run under another kernel than ours.
    pub fn is_on_another_host(&self) -> bool {
        match (&self.peer.boot_id, Sysfs::default().boot_id()) {
            (Some(theirs), Some(own)) => *theirs != own,
            _ => false,
        }
    }

    pub fn send(&mut self, message: &Message) {
        self.control.send(message);
    }

    /// Returns when both sides have called it.
    pub fn barrier(&mut self, limit: StallLimit) -> Result<()> {
        self.control.barrier(&Deadline::of(limit))
    }

    /// Tells the peer of a failure, and adds its account and what the two find out by probing. That
    /// can take seconds. Only the first failure is explained so.
    pub fn explain_together(&mut self, error: Error) -> Error {
        if self.control.has_sent_failure {
            return error;
        }
        let error = self.control.swap_failures(error);
        if !self.probes_failures || self.control.peer_failure.is_none() {
            return error;
        }
        let Self { control, role, local, bounds, .. } = self;
        let found = probe::search_for_cause(control, *role, local, bounds, &error);
        error.because_all(found)
    }
}
