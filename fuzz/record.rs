//! Whatever the record parser accepts, in pieces of any size, encodes back to the same bytes.

#![no_main]

use pingpong_core::peer::record::{Parser, RECORD_BYTES, encode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [count, piece, bytes @ ..] = input else { return };
    let mut parser = Parser::new(usize::from(*count) + 1);
    for piece in bytes.chunks(usize::from(*piece) + 1) {
        if parser.push(piece).is_err() {
            break;
        }
    }
    let records = parser.records();
    let accepted = &bytes[..records.len() * RECORD_BYTES];
    assert_eq!(encode(&records, records.len()), accepted.to_ascii_lowercase());
});
