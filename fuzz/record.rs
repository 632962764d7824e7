//! Whatever the record parser accepts, in pieces of any size, is exactly what its records encode to.

#![no_main]

use pingpong_core::peer::record::{Parser, RECORD_BYTES, encode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [count, piece, bytes @ ..] = input else { return };
    let mut parser = Parser::new(usize::from(*count) + 1);
    let _ = bytes.chunks(usize::from(*piece) + 1).try_for_each(|piece| parser.push(piece));
    let records = parser.records();
    assert_eq!(encode(&records, records.len()), bytes[..records.len() * RECORD_BYTES].to_ascii_lowercase());
});
