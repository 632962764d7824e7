//! What a one-sided packet's payload begins with. Its data follow, or the room for the answer,
//! which the responder fills where it lies. So no answer ever waits behind a request.

pub const TARGET_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Write,
    Read,
    /// The data are two words: what to compare or add, and what to swap in. The first takes the
    /// answer.
    CompareSwap,
    FetchAdd,
    AtomicWrite,
}

impl Opcode {
    pub fn has_answer(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    /// Its target is 8 bytes, and aligned.
    pub fn is_on_a_word(self) -> bool {
        self == Self::AtomicWrite || self.is_atomic()
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }
}

/// Each packet of a message has all of it, so the responder remembers nothing between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub opcode: Opcode,
    /// How many earlier requests of this QP still await an answer.
    pub awaited: u8,
    pub key: u32,
    pub address: u64,
    pub length: u32,
    /// Of this packet within the message.
    pub offset: u32,
}

impl Target {
    /// Returns the rest of `payload`.
    pub fn write(self, payload: &mut [u8]) -> &mut [u8] {
        let (own, rest) = payload.split_at_mut(TARGET_BYTES);
        own[..8].copy_from_slice(&self.address.to_le_bytes());
        let words =
            [self.key, self.length, self.offset, self.opcode as u32 | u32::from(self.awaited) << 8];
        own[8..].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        rest
    }

    /// With the rest of `payload`. `None` unless that is a part of the message.
    pub fn read(payload: &mut [u8]) -> Option<(Self, &mut [u8])> {
        use Opcode::*;
        let (&mut own, rest) = payload.split_first_chunk_mut::<TARGET_BYTES>()?;
        let word = |at: usize| u32::from_le_bytes([own[at], own[at + 1], own[at + 2], own[at + 3]]);
        let opcode =
            *[Write, Read, CompareSwap, FetchAdd, AtomicWrite].get(usize::from(own[20]))?;
        let address = u64::from(word(4)) << 32 | u64::from(word(0));
        let (key, length, offset) = (word(8), word(12), word(16));
        let fits = match opcode.is_atomic() {
            true => (length, offset, rest.len()) == (8, 0, 16),
            false => u64::from(offset) + rest.len() as u64 <= length.into(),
        };
        fits.then_some((Self { opcode, awaited: own[21], key, address, length, offset }, rest))
    }
}

#[test]
fn whatever_is_read_lies_within_its_message_and_writes_back_the_same() {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..50_000 {
        let mut byte =
            || if rng.u8(..6) == 0 { rng.u8(..) } else { [0, 0, 0, 1, 8][rng.usize(..5)] };
        let scribbled: [u8; 64] = std::array::from_fn(|_| byte());
        let (mut payload, mut copy) = (scribbled, [0; TARGET_BYTES]);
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
