//! What the readers of all formats fill in.

use crate::diagnosis::escape;
use std::collections::HashMap;
use std::net::Ipv4Addr;

/// One end of a cable: a switch or a host, with what the file says of its port.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CableEnd {
    pub name: String,
    /// A switch's port, or a host's device or interface.
    pub port: Option<String>,
    pub address: Option<Ipv4Addr>,
    pub guid: Option<u64>,
    pub lid: Option<u16>,
}

#[derive(Debug, Default)]
pub struct TopologyFile {
    /// Only the run shows which ends are hosts.
    pub cables: Vec<[CableEnd; 2]>,
    /// The name of each InfiniBand switch, by its GUID.
    pub switch_names: HashMap<u64, String>,
    /// Each switch's port for each LID, by the switch's GUID.
    pub forwarding: HashMap<u64, HashMap<u16, u8>>,
}

/// The number of a line, and why it cannot be read.
pub type BadLine = (usize, String);

impl CableEnd {
    pub(super) fn new(name: &str, port: Option<&str>) -> Self {
        Self { name: escape(name), port: port.map(escape), ..Self::default() }
    }
}
