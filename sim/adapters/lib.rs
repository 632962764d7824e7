//! The adapters and machines that sim0 can imitate. The device acts on these facts, and its launcher lists them.

#![forbid(unsafe_code)]

mod fact;
mod fault;
mod machine;
mod machines;
mod profiles;

pub use fact::{
    Behaviour, Fact, Feature, Inline, InlineGrant, InlineRequest, Link, Quirk, RequestKind,
    Transport,
};
pub use fault::{Fault, Flaw, MAX_FAULTS};
pub use machine::{Addressing, Machine, MachineDevice, PcieLink, Presence};
pub use machines::MACHINES;
pub use profiles::{PROFILES, Profile};

/// The most hosts on one fabric. The last byte of a host's IPv4 addresses is its number plus 1.
pub const MAX_HOSTS: u8 = 254;
/// The most devices on one host.
pub const MAX_DEVICES: u8 = 16;
