//! The bytes that `-c` sends. They depend on the message and the offset, so that stale, misplaced
//! and reflected data all show.

use super::Role;
use crate::diagnosis::{Finding, Kind, Result};
use crate::os;
use crate::verbs::{Span, WorkQueues};

/// The originals' `-c` expects a zero at the start of each page. Every page size is a multiple of
/// this one.
const SMALLEST_PAGE: usize = 4096;
const WORD: usize = 8;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    key: u64,
    zero_page_starts: bool,
}

pub(super) fn scramble(value: u64) -> u64 {
    fold(value.wrapping_mul(MULTIPLIER))
}

#[inline(always)]
fn fold(product: u64) -> u64 {
    product ^ product >> 32
}

impl Pattern {
    /// Returns the pattern of message number `iteration` that `sender` sends on `qp`.
    pub fn new(sender: Role, qp: usize, iteration: u64) -> Self {
        let name = (iteration << 9 | (qp as u64) << 1 | sender as u64).wrapping_add(1);
        Self { key: scramble(scramble(name)), zero_page_starts: false }
    }

    /// Returns the pattern of a message that an original server will check and send back.
    pub fn for_echo(iteration: u64) -> Self {
        Self { zero_page_starts: true, ..Self::new(Role::Leader, 0, iteration) }
    }

    #[inline]
    fn word(self, offset: usize) -> [u8; WORD] {
        let word = scramble(self.key.wrapping_add((offset / WORD) as u64));
        (if self.zero_page_starts && offset % SMALLEST_PAGE == 0 { word & !0xff } else { word })
            .to_le_bytes()
    }

    /// Generates the words from `start` on, without the zeros of an echo. Each product is computed
    /// by adding the multiplier to the previous one, because vector units can add 64-bit numbers
    /// but few can multiply them.
    #[inline(always)]
    fn words(self, start: usize) -> impl FnMut() -> u64 {
        let mut product = self.key.wrapping_add((start / WORD) as u64).wrapping_mul(MULTIPLIER);
        move || {
            let word = fold(product);
            product = product.wrapping_add(MULTIPLIER);
            word
        }
    }

    /// Fills the part of a message that begins at `start`, a multiple of 8.
    pub fn fill(self, start: usize, part: &mut [u8]) {
        let word_bytes = part.len() / WORD * WORD;
        let (words, rest) = part.split_at_mut(word_bytes);
        os::with_wide_vectors(
            #[inline(always)]
            || {
                let mut next = self.words(start);
                for word in words.chunks_exact_mut(WORD) {
                    word.copy_from_slice(&next().to_le_bytes());
                }
            },
        );
        rest.copy_from_slice(&self.word(start + word_bytes)[..rest.len()]);
        if self.zero_page_starts {
            let first = start.next_multiple_of(SMALLEST_PAGE) - start;
            for byte in part.iter_mut().skip(first).step_by(SMALLEST_PAGE) {
                *byte = 0;
            }
        }
    }

    fn byte(self, offset: usize) -> u8 {
        self.word(offset / WORD * WORD)[offset % WORD]
    }

    /// Finds the first wrong byte in the part of a message that begins at `start`, a multiple of 8.
    pub fn first_wrong(self, start: usize, part: &[u8]) -> Option<usize> {
        let (words, rest) = part.split_at(part.len() / WORD * WORD);
        let from = if !self.zero_page_starts && self.matches(start, words) {
            part.len() - rest.len()
        } else {
            let mut words = words.chunks_exact(WORD).zip((start..).step_by(WORD));
            let suspect = words.position(|(word, offset)| word != self.word(offset));
            suspect.map_or(part.len() - rest.len(), |index| index * WORD)
        };
        (from..part.len()).find(|&at| part[at] != self.byte(start + at))
    }

    /// Returns whether all the words are right. The loop has no early exit, so that it vectorizes.
    fn matches(self, start: usize, words: &[u8]) -> bool {
        os::with_wide_vectors(
            #[inline(always)]
            || {
                let mut next = self.words(start);
                let mut differences = 0;
                for word in words.chunks_exact(WORD) {
                    differences |= next() ^ u64::from_le_bytes(word.try_into().unwrap());
                }
                differences == 0
            },
        )
    }

    /// Fills `span`, which begins at `start` within the message.
    pub fn write(self, queues: &mut impl WorkQueues, span: Span, start: usize) -> Result<()> {
        queues.write(span, |bytes| self.fill(start, bytes))
    }

    /// Verifies `span`, which begins at `start` within the message. An error names the message by
    /// `iteration` and `qp`.
    pub fn verify(
        self,
        queues: &mut impl WorkQueues,
        span: Span,
        start: usize,
        iteration: u64,
        qp: Option<usize>,
    ) -> Result<()> {
        queues.read(span, |skipped, part: &[u8]| {
            let Some(at) = self.first_wrong(start + skipped, part) else { return Ok(()) };
            let offset = start + skipped + at;
            let found = part[at..part.len().min(at + WORD)].to_vec();
            let expected = (offset..offset + found.len()).map(|at| self.byte(at)).collect();
            Err(Kind::Corrupt.because(Finding::WrongBytes {
                iteration,
                qp,
                offset,
                expected,
                found,
            }))
        })
    }
}

/// Verifies the value that an atomic has returned.
pub fn verify_word(
    queues: &mut impl WorkQueues,
    span: Span,
    iteration: u64,
    qp: Option<usize>,
    expected: u64,
) -> Result<()> {
    queues.read(span, |_, found: &[u8]| {
        verify_bytes(iteration, qp, 0, &expected.to_ne_bytes(), found)
    })
}

pub fn verify_bytes(
    iteration: u64,
    qp: Option<usize>,
    offset: usize,
    expected: &[u8],
    found: &[u8],
) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let expected = expected.into();
    let found = found.into();
    Err(Kind::Corrupt.because(Finding::WrongBytes { iteration, qp, offset, expected, found }))
}

pub fn verify_length(iteration: u64, expected: u32, found: u32) -> Result<()> {
    if found != expected {
        return Err(Kind::Corrupt.because(Finding::WrongLength { iteration, expected, found }));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(pattern: Pattern, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        pattern.fill(0, &mut bytes);
        bytes
    }

    #[test]
    fn any_flipped_bit_is_found_at_its_offset() {
        let mut rng = fastrand::Rng::with_seed(5);
        for iteration in 0..2000 {
            let pattern = if rng.bool() {
                Pattern::for_echo(iteration)
            } else {
                Pattern::new(Role::Follower, 3, iteration)
            };
            let mut bytes = filled(pattern, rng.usize(1..9000));
            assert_eq!(pattern.first_wrong(0, &bytes), None);
            assert!((0..bytes.len()).all(|at| bytes[at] == pattern.byte(at)));
            let at = if rng.bool() { bytes.len() - 1 } else { rng.usize(..bytes.len()) };
            let right = bytes[at];
            bytes[at] ^= 1 << rng.u8(..8);
            let start = rng.usize(..=at) / WORD * WORD;
            assert_eq!(pattern.first_wrong(start, &bytes[start..]), Some(at - start));
            assert_eq!(pattern.byte(at), right);
        }
    }

    #[test]
    fn stale_misplaced_and_reflected_data_show() {
        let pattern = Pattern::new(Role::Leader, 1, 7);
        for other in [
            Pattern::new(Role::Leader, 1, 6),
            Pattern::new(Role::Leader, 2, 7),
            Pattern::new(Role::Follower, 1, 7),
        ] {
            assert!(pattern.first_wrong(0, &filled(other, 8)).is_some());
        }
        assert!(pattern.first_wrong(0, &filled(pattern, 8192)[4096..]).is_some());
        assert!(Pattern::new(Role::Follower, 0, 0).first_wrong(0, &[0; 8]).is_some());
    }

    #[test]
    fn an_echo_passes_the_originals_check() {
        assert!(filled(Pattern::for_echo(9), 70_000).iter().step_by(4096).all(|&byte| byte == 0));
    }

    #[test]
    fn released_versions_agree_on_the_bytes() {
        assert_eq!(
            filled(Pattern::new(Role::Leader, 2, 5), 12),
            [133, 10, 85, 25, 30, 193, 38, 92, 103, 125, 224, 62]
        );
    }
}
