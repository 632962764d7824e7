//! The files of `--topology`, which say what is cabled to what.

mod ibnetdiscover;
mod slurm;
mod table;
#[cfg(test)]
mod tests;

use crate::diagnosis::{Error, Result, escape};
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
type BadLine = (usize, String);

impl TopologyFile {
    /// Adds one file. `source` names it in an error.
    pub fn add(&mut self, source: &str, text: &str) -> Result<()> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let known = self.cables.len() + self.forwarding.len();
        let read = if ibnetdiscover::is_dump(&text) {
            ibnetdiscover::read(&text, self)
        } else if slurm::is_configuration(&text) {
            slurm::read(&text, self)
        } else {
            table::read(&text, self)
        };
        let source = escape(source);
        read.map_err(|(line, why)| {
            Error::rule(format!("{source}, line {line}: {}", escape(&why)))
        })?;
        if self.cables.len() + self.forwarding.len() == known {
            return Err(Error::rule(format!(
                "{source} has no cable; give Slurm's topology.conf, the output of ibnetdiscover, or \
                 a table with a device and a port for each end of each cable"
            )));
        }
        Ok(())
    }
}

impl CableEnd {
    fn new(name: &str, port: Option<&str>) -> Self {
        Self { name: escape(name), port: port.map(escape), ..Self::default() }
    }
}
