//! The adapters that sim0 can imitate. The device acts on these facts, and its launcher lists them.

#![forbid(unsafe_code)]

mod fact;
mod fault;
mod profiles;

pub use fact::{
    Behaviour, Fact, Feature, Inline, InlineGrant, InlineRequest, Link, Quirk, Transport,
};
pub use fault::{Fault, Flaw, MAX_FAULTS};
pub use profiles::PROFILES;

pub struct Profile {
    pub name: &'static str,
    pub product: &'static str,
    /// It holds first, and this profile's own facts then add to it or replace its values.
    base: &'static [(Fact, &'static str)],
    own: &'static [(Fact, &'static str)],
}

impl Profile {
    pub fn named(name: &str) -> Option<&'static Self> {
        PROFILES.iter().find(|profile| profile.name == name)
    }

    /// Each with the file that it was read in.
    pub fn facts(&self) -> impl Iterator<Item = &'static (Fact, &'static str)> {
        let replaced = |(fact, _): &&(Fact, _)| self.own.iter().any(|(own, _)| own.replaces(fact));
        self.base.iter().filter(move |entry| !replaced(entry)).chain(self.own)
    }

    /// Where the profile is silent, a limit is sim0's and a feature is absent.
    pub fn behaviour(&self) -> Behaviour {
        let bare =
            Behaviour { features: 0, timestamp_mask: 0, device_memory: 0, ..Behaviour::SIM0 };
        self.facts().fold(bare, |behaviour, (fact, _)| behaviour.with(*fact))
    }
}

/// Of one fabric. A host's number and 1 make the last byte of its IPv4 addresses.
pub const MAX_HOSTS: u8 = 254;
/// Of one host.
pub const MAX_DEVICES: u8 = 16;
