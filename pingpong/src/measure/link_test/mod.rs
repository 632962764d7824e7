//! All that a mesh finds out about one link. Its two ends go through the same steps, and take
//! turns to lead.

mod hooks;
mod steps;

pub use hooks::LinkHooks;

use super::link_result::{LinkResult, Obstacle};
use super::link_spec::{LinkTestSpec, LinkWork, Services};
use super::path::{self, PathOffer};
use super::runner::{KeptBuffers, TestRunner};
use crate::diagnosis::{Class, Error, Finding, Kind, Result};
use crate::endpoint::check_path_options;
use crate::facts::{Named, Port};
use crate::host::Network;
use crate::host::cpu::CpuClock;
use crate::peer::{Control, Message, Peer, TcpRole};
use crate::probe::LocalFacts;
use crate::session::{self, Channel};
use crate::settings::{GpuChoice, GpuName, LocalOptions, Settings};
use crate::verbs::Adapter;
use std::time::Instant;
use steps::LinkTest;

/// This side's end of the link.
pub struct LinkEnd<'run> {
    pub adapter: &'run Adapter,
    pub buffers: &'run mut KeptBuffers,
    pub port: Port,
    /// The PCI address of the port's GPU.
    pub gpu: Option<String>,
    pub network: &'run Network,
    pub clock: &'run CpuClock<'run>,
    pub hooks: LinkHooks<'run>,
}

/// An error is a failure of the test itself, which says nothing of the link.
pub fn test_link(
    end: LinkEnd,
    mut control: Control,
    role: TcpRole,
    spec: &LinkTestSpec,
    services: Services,
    work: LinkWork,
) -> Result<LinkResult> {
    let own_end = end.port.end(spec.gid_index);
    let local = LocalFacts { settings: Settings::default(), end: own_end, tcp: None };
    control.send(&Message::Hello(session::hello(&local)));
    let peer = control.recv_hello(spec.limit())?;
    let mut channel = Channel::new(control, role, local, peer);
    channel.probes_failures = matches!(work, LinkWork::Test { diagnose: true, .. });

    let mut spec = *spec;
    spec.settings.events &= end.adapter.has_completion_events();
    spec.threads_use_events &= end.adapter.has_completion_events();
    let mut result = LinkResult::default();
    let Err(error) = negotiate_and_test(end, &mut channel, &spec, services, work, &mut result)
    else {
        return Ok(result);
    };
    let error = channel.explain_together(error);
    let obstacle = match result.obstacle {
        _ if error.kind() == Kind::Corrupt => Obstacle::Corruption,
        Some(probed) => probed,
        None if is_silence(&error, channel.control.peer_failure) => Obstacle::Silence,
        None => return Err(error),
    };
    let causes = error.findings().filter(|finding| explains_obstacle(finding)).cloned().collect();
    Ok(LinkResult { obstacle: Some(obstacle), causes, ..result })
}

/// A stall on one side alone may be a peer that has stopped, so the peer must have failed too.
fn is_silence(error: &Error, peer_failure: Option<Kind>) -> bool {
    let both_gave_up = error.kind() == Kind::Stalled && peer_failure.is_some();
    both_gave_up
        || peer_failure == Some(Kind::Stalled)
        || error.classes().any(Class::shows_dead_path)
}

/// A mesh has no use for the news that a silent link is silent, or for advice to take another port.
fn explains_obstacle(finding: &Finding) -> bool {
    !finding.class().is_symptom()
        && !matches!(finding, Finding::NoProbePassed { .. } | Finding::OtherPath { .. })
}

fn negotiate_and_test(
    end: LinkEnd,
    channel: &mut Channel,
    spec: &LinkTestSpec,
    services: Services,
    work: LinkWork,
    result: &mut LinkResult,
) -> Result<()> {
    let started = Instant::now();
    let device = end.port.device.clone();
    check_path_options(end.adapter, end.port.number, &spec.settings)?;
    let Some(port) = end.port.narrowed(None, spec.gid_index) else {
        let index = spec.gid_index.unwrap_or_default();
        return Err(Error::rule(format!("{device} has no GID with index {index}")));
    };
    let offer = PathOffer {
        ports: vec![port],
        named: Some(Named::One),
        withheld: None,
        mtu: spec.mtu,
        server_port: None,
        network: end.network,
    };
    let path = path::negotiate(channel, offer, spec.limit())?;
    if path.mtu > path.active_mtu {
        let finding = Finding::MtuAboveLink { asked: path.mtu, active: path.active_mtu };
        return Err(Kind::Invalid.because(finding));
    }
    let local = LocalOptions {
        gid_index: spec.gid_index,
        stall_limit: spec.limit(),
        gpu: end.gpu.map(|address| GpuChoice::One(GpuName::Address(address))),
        ..LocalOptions::default()
    };
    let mut runner = TestRunner::new(channel, path, end.adapter.clone(), &local);
    runner.kept_buffers = Some(end.buffers);
    let mut test = LinkTest { runner, clock: end.clock, hooks: end.hooks, spec, started, result };
    match work {
        LinkWork::Test { flow, diagnose } => test.run(services, flow, diagnose),
        LinkWork::Explore(flows) => test.explore(flows),
        LinkWork::Stream { flow, sends, kind } => {
            test.stream_under_load(services, flow, sends, kind)
        }
        LinkWork::Watch { watch, load } => test.watch(services, watch, load),
        LinkWork::Writes { flow, on_gpu } => test.writes(services, flow, on_gpu),
        LinkWork::Monitor { flows, copies } => test.monitor(flows, copies),
    }
}
