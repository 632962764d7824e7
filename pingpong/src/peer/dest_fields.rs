//! The extra exchange between two harnesses that add fields of their own to an address.

use super::{Cut, Deadline, Wire};
use crate::diagnosis::{Finding, Kind, Result};
use std::time::Duration;

pub const MAX_BYTES: usize = 1 << 20;
const LABEL: &[u8] = b"PINGPONG-FIELDS\n";

/// Sends `own`, and returns the peer's fields, which must have the same length. The side that
/// `leads` sends first.
pub fn swap(wire: &mut Wire, own: &[u8], leads: bool, limit: Option<Duration>) -> Result<Vec<u8>> {
    let deadline = Deadline::after(limit);
    let here = own.len() as u32;
    let absent = || Kind::Mismatch.because(Finding::NoDestFields);
    wire.write(&[LABEL, &here.to_be_bytes()].concat()).map_err(|_| absent())?;
    if !wire.finish_reading(&[], LABEL, &deadline) {
        return Err(absent());
    }
    let length = wire.read_exactly(size_of_val(&here), &deadline).map_err(Cut::error)?;
    let peer = u32::from_be_bytes(length.try_into().expect("four bytes were read"));
    if peer != here {
        return Err(Kind::Mismatch.because(Finding::OtherDestFields { here, peer }));
    }
    // The sides take turns, because the fields may not fit the sockets' buffers.
    if leads {
        wire.write(own).map_err(Cut::error)?;
    }
    let theirs = wire.read_exactly(own.len(), &deadline).map_err(Cut::error)?;
    if !leads {
        wire.write(own).map_err(Cut::error)?;
    }
    Ok(theirs)
}
