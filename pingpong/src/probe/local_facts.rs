//! What one side of a connection is using.

use crate::diagnosis::End;
use crate::facts::{Port, Survey};
use crate::os;
use crate::settings::Settings;
use std::net::IpAddr;

#[derive(Clone)]
pub struct LocalFacts {
    /// The settings of the queues that were last connected, or were about to be.
    pub settings: Settings,
    pub end: End,
    /// This side's address in the TCP connection.
    pub tcp: Option<IpAddr>,
}

impl LocalFacts {
    pub fn survey(&self, ports: Vec<Port>) -> Survey {
        let using = self.end.clone();
        Survey { host: os::host_name(), tcp: self.tcp, using, ports, ..Survey::default() }
    }
}
