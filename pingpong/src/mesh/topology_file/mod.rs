//! The files of `--topology`, which say what is cabled to what.

mod contents;
mod ibnetdiscover;
mod slurm;
mod table;
#[cfg(test)]
mod tests;

pub use contents::{CableEnd, TopologyFile};

use crate::diagnosis::{Error, Result, escape};

impl TopologyFile {
    /// Adds one file. `source` names it in an error.
    pub fn add(&mut self, source: &str, text: &str) -> Result<()> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let known = self.cables.len() + self.forwarding.len();
        let read = if ibnetdiscover::is_dump(&text) {
            ibnetdiscover::read(&text, self)
        } else if let Some(line) = ibnetdiscover::first_line_of_port_list(&text) {
            Err((line, "this is from `ibnetdiscover -p`; give its output without -p".into()))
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
