//! The 52-byte address record and xsrq's longer one, and a parser that accepts records in pieces of
//! any size.

use crate::diagnosis::{Dialect, Finding, Kind, Result};
use crate::facts::Port;
use crate::verbs::{Record, XrcAddress};
use std::net::{Ipv4Addr, Ipv6Addr};

pub const RECORD_BYTES: usize = 52;

/// The layout of a record, in which `x` stands for a hex digit.
const SHAPE: &[u8; RECORD_BYTES] = b"xxxx:xxxxxx:xxxxxx:xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\0";
const XSRQ_SHAPE: &[u8; 66] =
    b"xxxx:xxxxxx:xxxxxx:xxxxxx:xxxxxx:xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\0";
/// The version of the control channel. Two sides use the channel only if their versions match.
const CHANNEL_VERSION: u32 = 2;
const MASK_24: u32 = 0xff_ffff;

impl Record {
    /// What srq sends for the QPs that it does not have.
    pub const UNUSED: Self = Self { lid: 0, qpn: 0, psn: 0, gid: Ipv6Addr::UNSPECIFIED };

    /// Returns a random PSN that has the mark of [`Self::is_marked`], but not the mark of
    /// [`Self::asks_to_measure`].
    pub fn marked_psn(qpn: u32) -> u32 {
        let random = measuring_half(qpn) ^ fastrand::u32(1..1 << 12);
        random << 12 | mark(qpn, random, CHANNEL_VERSION)
    }

    /// Returns the PSN that has the mark of [`Self::asks_to_measure`] too.
    pub fn measuring_psn(qpn: u32) -> u32 {
        let upper = measuring_half(qpn);
        upper << 12 | mark(qpn, upper, CHANNEL_VERSION)
    }

    /// Returns whether the sender is a client of `ibv_pingpong`. A server does not answer such a
    /// client with records, so this mark takes the whole PSN. Another program's PSN has it by
    /// chance once in 16 million.
    pub fn asks_to_measure(&self) -> bool {
        self.psn == Self::measuring_psn(self.qpn)
    }

    /// Returns whether the sender offers the control channel. The offer is in the low half of the
    /// PSN, so that other programs see an ordinary record. Another program's PSN has it by chance
    /// once in 4096.
    pub fn is_marked(&self) -> bool {
        self.offers(CHANNEL_VERSION)
    }

    /// Returns whether the sender offers an earlier version of the channel. Such a peer is treated
    /// as an original.
    pub fn is_of_earlier_release(&self) -> bool {
        (1..CHANNEL_VERSION).any(|version| self.offers(version))
    }

    fn offers(&self, version: u32) -> bool {
        self.psn & 0xfff == mark(self.qpn, self.psn >> 12, version)
    }

    /// Returns whether the two records address the same port.
    pub fn has_address_of(&self, other: &Self) -> bool {
        self.lid == other.lid && self.gid == other.gid
    }

    /// Fails if a remote QP has the address and number of a local one, because our QP would then
    /// send to itself. No port has two QPs with one number, so two ports must share an address.
    pub fn check_distinct(local: &[Self], remote: &[Self]) -> Result<()> {
        let is_own = |theirs: &&Self| {
            (theirs.lid != 0 || theirs.has_gid())
                && local.iter().any(|own| own.qpn == theirs.qpn && own.has_address_of(theirs))
        };
        match remote.iter().find(is_own) {
            Some(twin) => Err(Kind::Network.because(twin.duplicate())),
            None => Ok(()),
        }
    }

    /// Returns whether the address is multicast or broadcast, as the port `from` sees it. One member
    /// of such a group could answer for all of them.
    pub fn names_a_group(&self, from: Option<&Port>) -> bool {
        const FIRST_MULTICAST_LID: u16 = 0xc000;
        let address = self.gid.to_canonical();
        self.lid >= FIRST_MULTICAST_LID
            || address.is_multicast()
            || address == Ipv4Addr::BROADCAST
            || from.is_some_and(|port| port.broadcasts_to(address))
    }

    pub fn duplicate(&self) -> Finding {
        Finding::DuplicateAddress { gid: self.global(), lid: self.lid }
    }

    pub fn count_used(records: &[Self]) -> usize {
        records.iter().take_while(|record| **record != Self::UNUSED).count()
    }
}

/// Returns the upper 12 bits of a measuring client's PSN.
fn measuring_half(qpn: u32) -> u32 {
    (qpn ^ 0x706f_6e67).wrapping_mul(0x9e37_79b1) >> 20
}

/// Returns the lower 12 bits of a marked PSN. No PSN has the marks of two versions.
fn mark(qpn: u32, random: u32, version: u32) -> u32 {
    let hash = ((qpn << 12 | random) ^ 0x7069_6e67).wrapping_mul(0x9e37_79b1) >> 20;
    hash ^ ((version - 1) << 8)
}

/// Encodes `records` for the wire, and pads them with unused records up to `count`.
pub fn encode(records: &[Record], count: usize) -> Vec<u8> {
    let padded = records.iter().chain(std::iter::repeat(&Record::UNUSED)).take(count);
    let encode = |Record { lid, qpn, psn, gid }: &Record| {
        format!("{lid:04x}:{:06x}:{:06x}:{:032x}\0", qpn & MASK_24, psn & MASK_24, gid.to_bits())
    };
    padded.flat_map(|record| encode(record).into_bytes()).collect()
}

pub fn encode_xsrq(Record { lid, qpn, psn, gid }: &Record, xrc: &XrcAddress) -> Vec<u8> {
    let numbers =
        [xrc.target, *qpn, *psn, xrc.srq].map(|number| format!("{:06x}", number & MASK_24));
    format!("{lid:04x}:{}:{:032x}\0", numbers.join(":"), gid.to_bits()).into_bytes()
}

/// Returns whether `bytes` could be the start of a sequence of records.
pub fn could_start_records(bytes: &[u8]) -> bool {
    fits(SHAPE, bytes, 0)
}

fn fits(shape: &[u8], bytes: &[u8], offset: usize) -> bool {
    let shape = shape.iter().cycle().skip(offset % shape.len());
    bytes
        .iter()
        .zip(shape)
        .all(|(&byte, &slot)| if slot == b'x' { byte.is_ascii_hexdigit() } else { byte == slot })
}

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Collects a fixed number of records, and refuses the first byte that cannot belong to one.
pub struct Parser {
    shape: &'static [u8],
    bytes: Vec<u8>,
    expected: usize,
}

impl Parser {
    pub fn new(records: usize) -> Self {
        Self { shape: SHAPE, bytes: Vec::new(), expected: records * RECORD_BYTES }
    }

    pub fn of(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Xsrq => {
                Self { shape: XSRQ_SHAPE, bytes: Vec::new(), expected: XSRQ_SHAPE.len() }
            }
            _ => Self::new(dialect.records()),
        }
    }

    /// Returns whether exactly one record has arrived, although srq sends many.
    pub fn has_only_one(&self) -> bool {
        self.received() == self.shape.len() && self.missing() > 0
    }

    pub fn received(&self) -> usize {
        self.bytes.len()
    }

    pub fn missing(&self) -> usize {
        self.expected - self.bytes.len()
    }

    pub fn push(&mut self, piece: &[u8]) -> Result<(), Malformed> {
        if piece.len() > self.missing() || !fits(self.shape, piece, self.bytes.len()) {
            return Err(Malformed);
        }
        self.bytes.extend_from_slice(piece);
        Ok(())
    }

    /// Returns the fields of each complete record.
    fn fields(&self) -> impl Iterator<Item = Vec<u128>> {
        let hex = |digits: &[u8]| {
            let digits = digits.iter().filter_map(|&digit| char::from(digit).to_digit(16));
            digits.fold(0, |value: u128, digit| value << 4 | u128::from(digit))
        };
        let records = self.bytes.chunks_exact(self.shape.len());
        records.map(move |text| text.split(|&byte| byte == b':').map(hex).collect())
    }

    pub fn records(&self) -> Vec<Record> {
        let decode = |fields: Vec<u128>| match fields[..] {
            [lid, qpn, psn, gid] | [lid, _, qpn, psn, _, gid] => {
                Some(Record { lid: lid as u16, qpn: qpn as u32, psn: psn as u32, gid: gid.into() })
            }
            _ => None,
        };
        self.fields().filter_map(decode).collect()
    }

    /// Returns the extra fields of xsrq's record.
    pub fn xrc(&self) -> Option<XrcAddress> {
        let [_, target, _, _, srq, _] = self.fields().next()?[..] else { return None };
        Some(XrcAddress { target: target as u32, srq: srq as u32 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    fn any_record(rng: &mut Rng) -> Record {
        Record {
            lid: rng.u16(..),
            qpn: rng.u32(..=MASK_24),
            psn: rng.u32(..=MASK_24),
            gid: rng.u128(..).into(),
        }
    }

    #[test]
    fn the_wire_form_is_the_originals() {
        let record = Record {
            lid: 0x1a,
            qpn: 0x11,
            psn: 0x240ca1,
            gid: "::ffff:198.51.100.1".parse().unwrap(),
        };
        assert_eq!(encode(&[record], 1), b"001a:000011:240ca1:00000000000000000000ffffc6336401\0");
        let xrc = XrcAddress { target: 0x10, srq: 0xabc };
        let mut parser = Parser::of(Dialect::Xsrq);
        let text = b"001a:000010:000011:240ca1:000abc:00000000000000000000ffffc6336401\0";
        assert_eq!(encode_xsrq(&record, &xrc), text);
        assert_eq!(
            (parser.push(text), parser.records(), parser.xrc()),
            (Ok(()), vec![record], Some(xrc))
        );
    }

    #[test]
    fn records_round_trip_however_they_are_split() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..500 {
            let records: Vec<_> = (0..rng.usize(1..8)).map(|_| any_record(&mut rng)).collect();
            let mut parser = Parser::new(records.len());
            for piece in encode(&records, records.len()).chunks(rng.usize(1..200)) {
                parser.push(piece).unwrap();
            }
            assert_eq!((parser.missing(), parser.records()), (0, records));
        }
    }

    #[test]
    fn whatever_is_accepted_is_exactly_a_record() {
        let mut rng = Rng::with_seed(2);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut bytes = encode(&[any_record(&mut rng)], 1);
            for _ in 0..rng.usize(1..3) {
                bytes[rng.usize(..RECORD_BYTES)] = rng.u8(..);
            }
            if rng.u8(..8) == 0 {
                bytes = (0..rng.usize(RECORD_BYTES..200)).map(|_| rng.u8(..)).collect();
            }
            let mut parser = Parser::new(1);
            if parser.push(&bytes).is_ok() {
                assert_eq!(encode(&parser.records(), 1), bytes.to_ascii_lowercase());
                accepted += 1;
            }
        }
        assert!((100..5000).contains(&accepted), "{accepted}");
    }

    #[test]
    fn one_psn_in_4096_has_the_mark_and_ours_always_do() {
        let marked = |psn| Record { qpn: 0x11, psn, ..Record::UNUSED }.is_marked();
        assert_eq!((0..1 << 18).filter(|&psn| marked(psn)).count(), (1 << 18) / 4096);
        assert!((0..100).all(|_| marked(Record::marked_psn(0x11))));
        assert!(marked(0x1237c0), "builds with one channel must keep recognising each other");
        let earlier = Record { qpn: 0x11, psn: 0x1236c0, ..Record::UNUSED };
        assert!(earlier.is_of_earlier_release() && !earlier.is_marked());
    }

    #[test]
    fn only_a_measuring_clients_psn_asks_to_measure() {
        for qpn in [1, 17, 0x1234, MASK_24] {
            let with = |psn| Record { qpn, psn, ..Record::UNUSED };
            let measuring = with(Record::measuring_psn(qpn));
            assert!(measuring.asks_to_measure() && measuring.is_marked());
            assert!((0..20_000).all(|_| !with(Record::marked_psn(qpn)).asks_to_measure()));
        }
        // docs/protocol.md gives the formula.
        assert_eq!(
            Record::measuring_psn(17) >> 12,
            0x706f_6e76_u32.wrapping_mul(0x9e37_79b1) >> 20
        );
    }
}
