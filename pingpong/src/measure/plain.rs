//! Measuring against an original or a drop-in, which runs only the originals' pingpong.

use super::flow::Flows;
use super::recorder::Recorder;
use super::traffic::TrialResult;
use super::{LocalPorts, Report, Setup, TestSpec};
use crate::causes::detours;
use crate::causes::plain_call::PlainCall;
use crate::diagnosis::{Finding, Kind, Result};
use crate::facts::{Named, Port, PortKind};
use crate::host::HostPorts;
use crate::host::Network;
use crate::os;
use crate::peer::{Counts, Measured, TcpRole};
use crate::run::{Meter, Role, RunLength, Supervisor};
use crate::session::{Connection, LocalEndpoint, Prepared};
use crate::settings::Settings;
use std::net::{Ipv4Addr, Ipv6Addr};

/// Such a peer makes exactly `-n` exchanges, so a client's `warmup` comes out of those.
pub fn run(
    ports: LocalPorts,
    mut endpoint: LocalEndpoint,
    mut peer: Connection,
    warmup: u64,
    recorder: &mut Recorder<impl Report>,
) -> Result<()> {
    let transport = endpoint.settings.transport;
    if !transport.has_original() {
        return Err(Kind::Mismatch.because(Finding::PlainPeer { what: transport.to_string() }));
    }
    if let Some(channel) = &peer.channel {
        recorder.set_peer(&channel.peer);
    }
    for finding in detours(ports, &endpoint, &peer) {
        recorder.note_detour(finding).map_err(|error| peer.explain_together(error))?;
    }
    recorder.pin(&endpoint.local)?;
    recorder.note_way_to_gpu(&endpoint.local, &endpoint.port.end().device)?;
    let local = endpoint.records()[0];
    let remote = peer.remote[0];
    let leads = peer.run_role() == Role::Leader;
    let qps = endpoint.paired_qps(&peer.remote);
    let exchanges = u64::from(endpoint.settings.iterations);

    let mut prepared = Prepared::new(&mut endpoint, peer, recorder.report)?;
    let settings = Settings { check: prepared.is_checked(), ..endpoint.settings };
    let spec = TestSpec::pingpong(settings);
    let mut setup = Setup::new(&spec, &settings, settings.caps(), settings.size);
    // A plain client cannot be asked to stop, so only a leader is measured, or cancelled.
    if leads {
        setup.warmup = Some(warmup);
        let mut meter = Meter::new(warmup, RunLength::Count(exchanges - warmup), qps);
        if let Some(length) = recorder.interval {
            meter.cut_every(length);
        }
        prepared.pingpong.meter = Some(meter);
    }

    recorder.begin_row(setup, &endpoint.port.end());
    let supervisor: Option<&mut dyn Supervisor> = if leads { Some(recorder) } else { None };
    let ran = prepared.run(&mut endpoint, exchanges, supervisor);
    let inline = endpoint.queues.fits_inline(0, settings.size);
    let gpus = [endpoint.queues.regions().gpu_in_use(), None];
    let mut gaps = None;
    let closed = ran.and_then(|outcome| {
        for diagnosis in outcome.notes {
            recorder.report.note(diagnosis);
        }
        gaps = outcome.gaps;
        endpoint.close()
    });
    recorder.stop_counting();

    let failure = closed.err();
    let reading = prepared.pingpong.meter.map(|mut meter| meter.reading(failure.is_some()));
    let made = reading.as_ref().map_or(exchanges, |reading| reading.count + warmup);
    let counts = Counts { sent: made, received: made, ..Counts::default() };
    let flows = Flows::single(counts, counts, reading.as_ref().map(Measured::from));
    let result =
        TrialResult { local, remote, gpus, flows, gaps, reading, numbered: false, inline, failure };
    recorder.add_row(setup, result)
}

/// Returns each way in which the run may not be on the path that was asked for.
fn detours(ports: LocalPorts, endpoint: &LocalEndpoint, peer: &Connection) -> Vec<Finding> {
    let network = Network::read();
    let host = HostPorts::read(&network);
    let end = endpoint.port.end();
    let mut findings = Vec::new();
    if let Some(used) = host.0.iter().find(|port| port.end(end.gid_index) == end) {
        if ports.named() != Some(Named::One) {
            findings = off_the_call(&host, used, endpoint, peer);
        }
        findings.extend(rail_in_doubt(&host, &network, used, ports, peer));
    }
    // The peer sends in the class of its own options, which only one of ours tells.
    let own = &endpoint.settings;
    let theirs = peer.peer_settings();
    for (of, here, peer) in [
        ("traffic class", own.traffic_class, theirs.map(|theirs| theirs.traffic_class)),
        ("service level", own.service_level, theirs.map(|theirs| theirs.service_level)),
    ] {
        if here != peer.unwrap_or(0) {
            findings.push(Finding::ClassOneWay { of: of.into(), here, peer });
        }
    }
    findings
}

/// Returns findings if this side's port is not the one of the call, or is not on a rail.
fn off_the_call(
    host: &HostPorts,
    used: &Port,
    endpoint: &LocalEndpoint,
    peer: &Connection,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let called = peer.tcp.and_then(|tcp| host.owner_of(tcp));
    let is_front_end = |port: &Port| port.kind == PortKind::FrontEnd;
    if !called.is_some_and(is_front_end) {
        findings.extend(peer.tcp.and_then(|tcp| endpoint.port.other_owner(tcp)));
    }
    if called != Some(used) || is_front_end(used) {
        findings.extend(detours::off_rail_port(&os::host_name(), used));
    }
    findings
}

/// A plain server takes its first device, whichever rail it was called on.
fn rail_in_doubt(
    host: &HostPorts,
    network: &Network,
    used: &Port,
    ports: LocalPorts,
    server: &Connection,
) -> Option<Finding> {
    let (own, called) = server.tcp.zip(server.peer_tcp)?;
    // Within one host, any two ports may be meant.
    let is_this_host =
        called == own || called == Ipv4Addr::LOCALHOST || called == Ipv6Addr::LOCALHOST;
    if server.role != TcpRole::Client || is_this_host {
        return None;
    }
    let is_rail = |port: &&Port| {
        port.kind.is_compute() && (port.is_active() || !port.is_excluded_by(&ports.local.choice))
    };
    let rails = host.0.iter().filter(is_rail);
    let call = PlainCall {
        own,
        called,
        is_through_a_rail: host.owner_of(own).is_some() && !network.leads_outside(own),
        rails: rails.map(|port| Some(port.routable_subnet()?.addr())).collect(),
        port: &Port { shares_subnet: host.shares_subnet(used), ..used.clone() },
        is_named: ports.named() == Some(Named::One),
        leaves_out_a_rail: host.0.iter().filter(is_rail).any(|port| ports.leaves_out(port)),
    };
    call.doubt(server.remote[0].global())
}
