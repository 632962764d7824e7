//! What follows the exchange between two harnesses that have fields of their own in an address.

use super::{Cut, Deadline, Wire};
use crate::diagnosis::{Finding, Kind, Result};
use std::time::Duration;

pub const MAX_BYTES: usize = 1 << 20;
const LABEL: &[u8] = b"PINGPONG-FIELDS\n";

/// Returns the peer's, which are as long as `own`. The side that `leads` sends its bytes first.
pub fn swap(wire: &mut Wire, own: &[u8], leads: bool, limit: Option<Duration>) -> Result<Vec<u8>> {
    let (deadline, here) = (Deadline::after(limit), own.len() as u32);
    let absent = || Kind::Mismatch.because(Finding::NoDestFields);
    wire.write(&[LABEL, &here.to_be_bytes()].concat()).map_err(|_| absent())?;
    if !wire.finish_reading(&[], LABEL, &deadline) {
        return Err(absent());
    }
    let told = wire.read_exactly(size_of_val(&here), &deadline).map_err(Cut::error)?;
    let peer = told.into_iter().fold(0, |value, byte| value << 8 | u32::from(byte));
    if peer != here {
        return Err(Kind::Mismatch.because(Finding::OtherDestFields { here, peer }));
    }
    // In turn, since they may not fit the sockets' buffers.
    let [before, after] = if leads { [own, &[]] } else { [&[], own] };
    wire.write(before).map_err(Cut::error)?;
    let theirs = wire.read_exactly(own.len(), &deadline).map_err(Cut::error)?;
    wire.write(after).map_err(Cut::error).map(|()| theirs)
}
