//! The output of `ibnetdiscover`, and the forwarding tables of `dump_fts` or of OpenSM.
//!
//! ```text
//! Switch  65 "S-2c5e0001"   # "MF0;leaf1:MQM9701/U1" enhanced port 0 lid 73 lmc 0
//! [1]     "H-e09d0002"[1](e09d0002)   # "gpu01 mlx5_5" lid 647 4xNDR
//! [33]    "S-2c5e0003"[2]   # "spine1" lid 236 4xNDR
//!
//! Unicast lids [0x0-0x2b7] of switch Lid 73 guid 0x2c5e0001 (leaf1):
//! 0x0287 001 : (Channel Adapter portguid 0xe09d0002: 'gpu01 mlx5_5')
//! ```

use super::contents::{BadLine, CableEnd, TopologyFile};
use crate::diagnosis::escape;
use std::collections::HashMap;

/// What the lines that follow belong to. Each switch is known by its GUID.
#[derive(Clone, Copy)]
enum DumpRecord {
    Switch(u64),
    Table(u64),
    Other,
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// Returns what stands between the first `open` and the next `close`.
fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

fn word_after<'line>(line: &'line str, key: &str) -> Option<&'line str> {
    line.split_whitespace().skip_while(|word| *word != key).nth(1)
}

fn record_of(line: &str) -> Option<DumpRecord> {
    match line.split_whitespace().next()? {
        "Switch" => {
            Some(DumpRecord::Switch(hexadecimal(between(line, '"', '"')?.strip_prefix("S-")?)?))
        }
        "Unicast" => Some(DumpRecord::Table(hexadecimal(word_after(line, "guid")?)?)),
        "Ca" | "Rt" | "Multicast" => Some(DumpRecord::Other),
        _ => None,
    }
}

/// Returns the description in a line's comment.
fn description(line: &str) -> Option<&str> {
    let (_, comment) = line.split_once('#')?;
    Some(comment.split_once('"')?.1.rsplit_once('"')?.0.trim())
}

pub fn is_dump(text: &str) -> bool {
    text.lines()
        .any(|line| matches!(record_of(line), Some(DumpRecord::Switch(_) | DumpRecord::Table(_))))
}

/// The output of `ibnetdiscover -p` would otherwise pass for a table of cables.
pub fn first_line_of_port_list(text: &str) -> Option<usize> {
    let is_port = |line: &str| {
        let mut words = line.split_whitespace();
        matches!(words.next(), Some("CA" | "SW"))
            && words.nth(2).is_some_and(|guid| guid.starts_with("0x"))
    };
    Some(text.lines().position(is_port)? + 1)
}

pub fn read(text: &str, file: &mut TopologyFile) -> Result<(), BadLine> {
    name_switches(text, file);
    let mut record = DumpRecord::Other;
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        record = record_of(line).unwrap_or(record);
        match record {
            DumpRecord::Switch(guid) if line.starts_with('[') => {
                let cable = cable(line, guid, file);
                file.cables.push(cable.ok_or((
                    number,
                    "this is not a port of a switch; is the file cut short?".into(),
                ))?);
            }
            DumpRecord::Table(guid) if line.starts_with("0x") => {
                let (lid, port) =
                    entry(line).ok_or((number, "this is not a LID and a port".into()))?;
                file.forwarding.entry(guid).or_default().insert(lid, port);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Unmanaged switches all have one description, so those get their GUIDs too.
fn name_switches(text: &str, file: &mut TopologyFile) {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for line in text.lines() {
        let Some(DumpRecord::Switch(guid)) = record_of(line) else { continue };
        let whole = description(line).unwrap_or("switch");
        // A managed Mellanox switch calls itself MF0;NAME:MODEL/U1.
        let name = if whole.starts_with("MF0;") { between(whole, ';', ':') } else { None };
        by_name.entry(escape(name.unwrap_or(whole))).or_default().push(guid);
    }
    for (name, guids) in by_name {
        for &guid in &guids {
            let own = if guids.len() > 1 { format!("{name} {guid:#018x}") } else { name.clone() };
            file.switch_names.insert(guid, own);
        }
    }
}

fn cable(line: &str, switch: u64, file: &TopologyFile) -> Option<[CableEnd; 2]> {
    let of_switch = |guid: u64, port: &str| CableEnd {
        name: file.switch_names.get(&guid).cloned().unwrap_or_else(|| format!("{guid:#018x}")),
        port: Some(escape(port)),
        ..CableEnd::default()
    };
    let own = of_switch(switch, between(line, '[', ']')?);
    let (ends, comment) = line.split_once('#').unwrap_or((line, ""));
    let peer = between(ends, '"', '"')?;
    let (_, after_peer) = ends.rsplit_once('"')?;
    let peer_port = between(after_peer, '[', ']')?;
    if let Some(guid) = peer.strip_prefix("S-") {
        return Some([own, of_switch(hexadecimal(guid)?, peer_port)]);
    }
    // An adapter's description is usually its host's name and its own.
    let mut words = description(line).unwrap_or(peer).split_whitespace();
    let host = words.next().unwrap_or(peer);
    let device = words.next().unwrap_or("?");
    let port = if peer_port == "1" { device.into() } else { format!("{device}:{peer_port}") };
    let lid = word_after(comment.rsplit('"').next()?, "lid").and_then(|lid| lid.parse().ok());
    let guid = between(after_peer, '(', ')').and_then(hexadecimal);
    Some([CableEnd { guid, lid, ..CableEnd::new(host, Some(&port)) }, own])
}

fn entry(line: &str) -> Option<(u16, u8)> {
    let mut words = line.split_whitespace();
    Some((hexadecimal(words.next()?)?.try_into().ok()?, words.next()?.parse().ok()?))
}
