//! Slurm's `topology.conf`. It has one leaf for each host, and no ports.

use super::contents::{BadLine, CableEnd, TopologyFile};
use crate::mesh::ranks::hostlist;

/// Returns each setting of a line, with its key in lower case.
fn settings(line: &str) -> impl Iterator<Item = (String, &str)> {
    let pairs = line.split_whitespace().filter_map(|word| word.split_once('='));
    pairs.map(|(key, value)| (key.to_lowercase(), value.trim_matches('"')))
}

pub fn is_configuration(text: &str) -> bool {
    text.lines().flat_map(settings).any(|(key, _)| key == "switchname" || key == "blockname")
}

pub fn read(text: &str, file: &mut TopologyFile) -> Result<(), BadLine> {
    let mut joined = String::new();
    for (line, number) in text.lines().chain([""]).zip(1..) {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        if let Some(beginning) = line.strip_suffix('\\') {
            joined += beginning;
        } else {
            read_line(&(std::mem::take(&mut joined) + line), file).map_err(|why| (number, why))?;
        }
    }
    Ok(())
}

fn read_line(line: &str, file: &mut TopologyFile) -> Result<(), String> {
    let value =
        |wanted: &str| settings(line).find(|(key, _)| key == wanted).map(|(_, value)| value);
    if value("blockname").is_some() {
        return Err("a block is no switch; give a topology.conf of topology/tree".into());
    }
    // Such a word may be a host after a stray space, which must not get lost.
    if let Some(word) = line.split_whitespace().find(|word| !word.contains('=')) {
        return Err(format!("'{word}' is not a setting such as Nodes=gpu[01-16]"));
    }
    match (value("switchname"), value("nodes")) {
        (Some(switch), Some(nodes)) => {
            for host in hostlist::read("Nodes", nodes)
                .map_err(|_| format!("'{nodes}' is not a list of hosts"))?
            {
                file.cables.push([CableEnd::new(&host, None), CableEnd::new(switch, None)]);
            }
            Ok(())
        }
        (None, Some(_)) => Err("these Nodes have no SwitchName".into()),
        _ => Ok(()),
    }
}
