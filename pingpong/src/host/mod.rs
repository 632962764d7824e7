//! What this host has.

pub mod gid;
