//! A port's counters, which are shared by all the processes that use the port.

use super::folder::{self, OpenMode};
use crate::Result;
use crate::address::PortId;
use crate::sys::{Mapping, Shareable};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counter {
    SentBytes,
    SentPackets,
    ReceivedBytes,
    ReceivedPackets,
    OutOfBuffer,
    RnrNaks,
    Timeouts,
    ReceiveErrors,
    Discards,
    OutOfSequence,
    SequenceNaks,
}

/// Each counter's file under a port's folder in sysfs. The `hw_counters` have mlx5's names.
const COUNTERS: [(Counter, &str); 11] = [
    (Counter::SentBytes, "counters/port_xmit_data"),
    (Counter::SentPackets, "counters/port_xmit_packets"),
    (Counter::ReceivedBytes, "counters/port_rcv_data"),
    (Counter::ReceivedPackets, "counters/port_rcv_packets"),
    (Counter::ReceiveErrors, "counters/port_rcv_errors"),
    (Counter::Discards, "counters/port_xmit_discards"),
    (Counter::OutOfSequence, "hw_counters/out_of_sequence"),
    (Counter::SequenceNaks, "hw_counters/packet_seq_err"),
    (Counter::OutOfBuffer, "hw_counters/out_of_buffer"),
    (Counter::RnrNaks, "hw_counters/rnr_nak_retry_err"),
    (Counter::Timeouts, "hw_counters/local_ack_timeout_err"),
];

#[repr(C)]
struct Counts([AtomicU64; 32]);

#[allow(unsafe_code)]
// SAFETY: `Counts` holds only atomics.
unsafe impl Shareable for Counts {}

pub struct Counters(Mapping<Counts>);

impl Counters {
    pub fn of(fabric: &str, port: PortId) -> Result<Self> {
        let path = path_in(&folder::of_fabric(fabric)?, port);
        Mapping::new(&folder::open(&path, OpenMode::Either)?).map(Self)
    }

    #[cold]
    pub fn add(&self, counter: Counter, amount: u64) {
        let more = |count| Some(u64::from_le(count).wrapping_add(amount).to_le());
        let _ = self.0.0[counter as usize].fetch_update(Relaxed, Relaxed, more);
    }
}

fn path_in(fabric_folder: &Path, port: PortId) -> PathBuf {
    fabric_folder.join(format!("counters-{}", port.lid()))
}

/// Returns each counter's file and its value as sysfs shows it, with data counted in words of 4
/// bytes. A port that nobody has opened has counted nothing.
pub fn read_counters(fabric_folder: &Path, port: PortId) -> [(&'static str, u64); COUNTERS.len()] {
    let mut cells = [[0; 8]; COUNTERS.len()];
    let _ = File::open(path_in(fabric_folder, port))
        .and_then(|file| file.read_exact_at(cells.as_flattened_mut(), 0));
    COUNTERS.map(|(counter, name)| {
        let count = u64::from_le_bytes(cells[counter as usize]);
        let counts_bytes = matches!(counter, Counter::SentBytes | Counter::ReceivedBytes);
        (name, if counts_bytes { count / 4 } else { count })
    })
}
