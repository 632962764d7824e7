//! The options that concern only this host, and never cross the control channel.

use super::{DeviceChoice, GpuChoice, Memory};
use crate::diagnosis::End;
use crate::stall_limit::StallLimit;
use std::net::IpAddr;

#[derive(Clone, Debug)]
pub struct LocalOptions {
    pub tcp_port: u16,
    pub bind: Option<IpAddr>,
    pub device: Option<String>,
    /// The devices that a measurement may choose from, if there is no `device`.
    pub choice: DeviceChoice,
    /// The interface that `-d` named in place of its device.
    pub interface: Option<String>,
    pub ib_port: u8,
    pub gid_index: Option<u32>,
    pub stall_limit: StallLimit,
    pub given: Given,
    pub cpu: Option<Cpu>,
    /// The GPU for buffers whose memory is `Memory::Gpu`.
    pub gpu: Option<GpuChoice>,
}

/// Which of the options that have a default were given, and so leave nothing to choose.
#[derive(Clone, Copy, Debug, Default)]
pub struct Given {
    pub port: bool,
    pub mtu: bool,
    pub gid: bool,
}

/// Which core to run on.
#[derive(Clone, Debug)]
pub enum Cpu {
    Number(usize),
    NearAdapter {
        /// The cores that the process was allowed at its start.
        allowed: Vec<usize>,
        /// A server and a client on one host take their cores from different halves.
        half: usize,
    },
}

impl Default for LocalOptions {
    fn default() -> Self {
        Self {
            tcp_port: 18515,
            bind: None,
            device: None,
            choice: DeviceChoice::default(),
            interface: None,
            ib_port: 1,
            gid_index: None,
            stall_limit: StallLimit::default(),
            given: Given::default(),
            cpu: None,
            gpu: None,
        }
    }
}

impl LocalOptions {
    pub fn choose(&mut self, choice: DeviceChoice) {
        self.device = choice.single_name().map(Into::into);
        self.choice = choice;
    }

    pub fn names_devices(&self) -> bool {
        self.device.is_some() || !self.choice.named.is_empty()
    }

    /// The same options, fixed to the device, port and GID of `end`. A `-g` stands.
    pub fn at(&self, end: &End) -> Self {
        Self {
            device: Some(end.device.clone()),
            ib_port: end.port,
            gid_index: self.gid_index.or(end.gid_index),
            ..self.clone()
        }
    }

    /// The memory to allocate for the kind that a run has `asked` for.
    pub fn memory(&self, asked: Memory) -> Memory {
        if asked == Memory::Pinned && self.cpu.is_some() { Memory::Fresh } else { asked }
    }
}
