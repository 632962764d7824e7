//! The adapters that sim0 can imitate. The device acts on these facts, and its launcher lists them.

#![forbid(unsafe_code)]

mod fact;
mod fault;
mod profiles;

pub use fact::{
    Behaviour, Fact, Feature, Inline, InlineGrant, InlineRequest, Link, Quirk, Transport,
};
pub use fault::{Fault, Flaw, MAX_FAULTS};
pub use profiles::{PROFILES, Profile};

/// Of one fabric. A host's number and 1 make the last byte of its IPv4 addresses.
pub const MAX_HOSTS: u8 = 254;
/// Of one host.
pub const MAX_DEVICES: u8 = 16;
