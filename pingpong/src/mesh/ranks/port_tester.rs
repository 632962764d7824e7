//! One end of a link's work, once the two ends have met.

use super::channel::{Command, LinkError};
use crate::diagnosis::{Error, Finding, Kind};
use crate::host::cpu::{CpuClock, Pulse, with_new_threads};
use crate::host::{self, Network, survey};
use crate::measure::{KeptBuffers, LinkEnd, LinkHooks, LinkResult, LinkTestSpec, test_link};
use crate::mesh::inventory::PortFacts;
use crate::peer::{Control, TcpRole};
use crate::verbs::Adapter;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone)]
pub struct PortTester {
    pub facts: PortFacts,
    pub spec: LinkTestSpec,
    pub pulse: Arc<Pulse>,
}

/// What a worker keeps open from one link to the next.
pub struct OpenDevice {
    buffers: KeptBuffers,
    adapter: Adapter,
    /// The threads that a software device has started for itself.
    threads: Vec<PathBuf>,
}

impl PortTester {
    pub fn test(
        &self,
        command: &Command,
        control: Control,
        kept: &mut Option<OpenDevice>,
        hooks: LinkHooks,
    ) -> Result<LinkResult, LinkError> {
        let role = if command.call.is_some() { TcpRole::Client } else { TcpRole::Server };
        let mut device = self.reuse_or_open(kept.take())?;
        let network = Network::read();
        let port = survey::port(&device.adapter, self.facts.number, &network)
            .map_err(|error| link_error(error.into()))?;
        if !port.is_active() {
            return Err(LinkError::Down);
        }
        let clock = CpuClock::new(self.facts.engine, &device.threads, &self.pulse);
        let end = LinkEnd {
            adapter: &device.adapter,
            buffers: &mut device.buffers,
            port,
            gpu: self.facts.gpu.as_ref().map(|gpu| gpu.address.clone()),
            network: &network,
            clock: &clock,
            hooks,
        };
        let result = test_link(end, control, role, &self.spec, command.services, command.work)
            .map_err(link_error)?;
        if result.obstacle.is_none() {
            *kept = Some(device);
        }
        Ok(result)
    }

    /// No link inherits another's trouble: the device is opened afresh after a test that failed,
    /// and after any event.
    fn reuse_or_open(&self, kept: Option<OpenDevice>) -> Result<OpenDevice, LinkError> {
        let is_quiet = |device: &OpenDevice| device.adapter.next_event(self.facts.number).is_none();
        if let Some(device) = kept.filter(is_quiet) {
            return Ok(device);
        }
        let (opened, threads) = with_new_threads(|| host::open(Some(&self.facts.device)));
        let adapter = opened.map_err(link_error)?;
        Ok(OpenDevice { buffers: KeptBuffers::default(), adapter, threads })
    }
}

pub fn link_error(error: Error) -> LinkError {
    match error.findings().next() {
        Some(&Finding::Unreachable { errno, .. }) => LinkError::Unreached { errno },
        _ if error.kind() == Kind::PeerLeft => LinkError::PeerLeft,
        _ => LinkError::Failed(error.diagnoses().to_vec()),
    }
}
