//! The start of a one-sided packet's payload. After it comes the data, or room for the response,
//! which the responder fills in place. So a response never waits behind a request.

pub const TARGET_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Write,
    Read,
    /// An atomic's data is two words: the value to compare or add, and the value to swap in. The
    /// response replaces the first.
    CompareSwap,
    FetchAdd,
    AtomicWrite,
}

impl Opcode {
    pub fn has_response(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    /// Whether the operation acts on one aligned word of 8 bytes.
    pub fn acts_on_one_word(self) -> bool {
        self == Self::AtomicWrite || self.is_atomic()
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }
}

/// The operation and remote memory of a message. Every packet repeats them, so the responder keeps
/// no state between packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub opcode: Opcode,
    /// How many earlier reads and atomics of this QP are outstanding.
    pub outstanding: u8,
    pub key: u32,
    pub address: u64,
    pub length: u32,
    /// The offset of this packet within the message.
    pub offset: u32,
}

impl Target {
    /// Writes the target at the start of `payload`, and returns the rest.
    pub fn write(self, payload: &mut [u8]) -> &mut [u8] {
        let (own, rest) = payload.split_at_mut(TARGET_BYTES);
        own[..8].copy_from_slice(&self.address.to_le_bytes());
        let words = [
            self.key,
            self.length,
            self.offset,
            self.opcode as u32 | u32::from(self.outstanding) << 8,
        ];
        own[8..].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        rest
    }

    /// Returns the target and the rest of `payload`, or `None` unless the rest fits within the
    /// message.
    pub fn read(payload: &mut [u8]) -> Option<(Self, &mut [u8])> {
        use Opcode::*;
        let (&mut own, rest) = payload.split_first_chunk_mut::<TARGET_BYTES>()?;
        let word = |at: usize| u32::from_le_bytes([own[at], own[at + 1], own[at + 2], own[at + 3]]);
        let opcode =
            *[Write, Read, CompareSwap, FetchAdd, AtomicWrite].get(usize::from(own[20]))?;
        let address = u64::from(word(4)) << 32 | u64::from(word(0));
        let key = word(8);
        let length = word(12);
        let offset = word(16);
        let fits = if opcode.is_atomic() {
            length == 8 && offset == 0 && rest.len() == 16
        } else {
            u64::from(offset) + rest.len() as u64 <= length.into()
        };
        fits.then_some((Self { opcode, outstanding: own[21], key, address, length, offset }, rest))
    }
}

#[test]
fn whatever_is_read_lies_within_its_message_and_writes_back_the_same() {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut accepted = 0;
    for _ in 0..50_000 {
        let mut byte =
            || if rng.u8(..6) == 0 { rng.u8(..) } else { [0, 0, 0, 1, 8][rng.usize(..5)] };
        let scribbled: [u8; 64] = std::array::from_fn(|_| byte());
        let mut payload = scribbled;
        let mut copy = [0; TARGET_BYTES];
        if let Some((target, rest)) = Target::read(&mut payload[..rng.usize(..=64)]) {
            let end = u64::from(target.offset) + rest.len() as u64;
            assert!(if target.opcode.is_atomic() {
                end == 16
            } else {
                end <= target.length.into()
            });
            target.write(&mut copy);
            assert_eq!(copy[..22], scribbled[..22]);
            accepted += 1;
        }
    }
    assert!((1000..40_000).contains(&accepted), "{accepted}");
}
