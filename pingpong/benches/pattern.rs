//! Prints the Mbit/s of what `-c` does to a message, or of copying as many bytes.
//!
//!     pattern fill|verify|memcpy BYTES

use pingpong_core::run::{Pattern, Role};
use std::hint::black_box;
use std::time::{Duration, Instant};

const PAGE: usize = 4096;

fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let size: usize = arguments.get(2).and_then(|text| text.parse().ok()).unwrap_or(PAGE);
    let mut memory = vec![1; 2 * size + PAGE];
    let pattern = Pattern::new(Role::Leader, 0, 7);
    let start = memory.as_ptr().align_offset(PAGE);
    let (message, copy) = memory[start..][..2 * size].split_at_mut(size);
    pattern.fill(0, message);
    let started = Instant::now();
    let mut bytes = 0;
    while started.elapsed() < Duration::from_millis(50) {
        for _ in 0..100 {
            match arguments[1].as_str() {
                "fill" => black_box(pattern).fill(0, black_box(message)),
                "verify" => assert!(black_box(pattern).first_wrong(0, message).is_none()),
                _ => black_box(&mut *copy).copy_from_slice(message),
            }
            bytes += size;
        }
    }
    println!("{}", bytes as f64 * 8e-6 / started.elapsed().as_secs_f64());
}
