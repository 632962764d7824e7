//! Whatever a peer writes in the memory that it shares with sim0 does no harm outside that memory.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    sim::withstand(input);
});
