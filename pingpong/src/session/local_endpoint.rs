//! This side's queues and port, and connecting them to a peer's.

use super::Observer;
use crate::diagnosis::{Dialect, Error, Finding, GidType, Kind, Result};
use crate::endpoint::{self, LocalPort};
use crate::host::Network;
use crate::peer::{self, Addresses, Listener, Record, Wire};
use crate::probe::LocalFacts;
use crate::settings::{LocalOptions, Op, Settings};
use crate::verbs::{Adapter, Destination, Queues, ReadDepth, Regions, Rights, Shape, Span};
use crate::{host, os};
use std::net::IpAddr;

pub struct LocalEndpoint {
    pub local: LocalOptions,
    pub settings: Settings,
    pub queues: Queues,
    pub port: LocalPort,
    /// The first PSN of each QP.
    pub(super) psns: Vec<u32>,
    /// The originals' line for a prefetch that failed, which does not stop the run.
    pub warning: Option<String>,
}

impl LocalEndpoint {
    /// Opens the device that `local` names, or the first, and creates a pingpong's queues there.
    pub fn open(mut local: LocalOptions, settings: Settings) -> Result<Self> {
        settings.validate()?;
        let adapter = host::open_for(&mut local)?;
        Self::on(&adapter, local, settings)
    }

    pub fn on(adapter: &Adapter, local: LocalOptions, settings: Settings) -> Result<Self> {
        let regions = endpoint::create_regions(adapter, &local, &settings, Rights::NONE)?;
        let shape = endpoint::queue_shape(Op::Send, local.ib_port, &settings);
        Self::with(regions, shape, local, settings)
    }

    pub(crate) fn with(
        regions: Regions,
        shape: Shape,
        local: LocalOptions,
        settings: Settings,
    ) -> Result<Self> {
        let warning = endpoint::prefetch(&regions, &settings);
        let queues = endpoint::create_queues(regions, shape, settings.transport)?;
        if shape.events {
            queues.cq().arm()?;
        }
        let port = LocalPort::open(queues.regions().adapter(), &local, &settings)?;
        let psns = queues.qp_numbers().map(Record::marked_psn).collect();
        Ok(Self { local, settings, queues, port, psns, warning })
    }

    pub fn records(&self) -> Vec<Record> {
        let qps = self.queues.qp_numbers().zip(&self.psns);
        qps.map(|(number, &psn)| self.port.record(number, psn)).collect()
    }

    pub fn dialect(&self) -> Dialect {
        self.settings.transport.dialect()
    }

    /// `tcp` is this side's address in the TCP connection.
    pub fn facts(&self, tcp: Option<IpAddr>) -> LocalFacts {
        LocalFacts { settings: self.settings, end: self.port.end(), tcp }
    }

    /// Listens, and only then shows the local addresses: scripts start the client on seeing them.
    pub fn listen(&self, observer: &mut dyn Observer) -> Result<Listener> {
        let listener = Listener::bind(self.local.bind, self.local.tcp_port);
        if let (Ok(listener), 0) = (&listener, self.local.tcp_port) {
            observer.note(Finding::ListeningOn { port: listener.port() }.into());
        }
        observer.local(&self.records());
        self.warn(observer);
        listener
    }

    /// The originals show their local addresses even when nobody answers.
    pub fn dial(&self, host: &str, observer: &mut dyn Observer) -> Result<Wire> {
        self.warn(observer);
        peer::dial(host, self.local.tcp_port, self.local.bind, self.local.stall_limit)
            .inspect_err(|_| observer.local(&self.records()))
            .map_err(with_vrf)
    }

    fn warn(&self, observer: &mut dyn Observer) {
        let Some(finding) = self.port.warning() else { return };
        observer.note(finding.into());
        if self.local.device.is_none() {
            if let Some(finding) = self.port.other_up() {
                observer.note(finding.into());
            }
        }
    }

    /// Takes the GID that suits the `client` best. Returns whether that is a change.
    pub(super) fn follow_gid(
        &mut self,
        client: &Record,
        version: Option<GidType>,
        tcp: Option<IpAddr>,
        observer: &mut dyn Observer,
    ) -> bool {
        let Some(entry) = self.port.choose_gid(Some(client), version, tcp) else { return false };
        observer.note(Finding::FollowedGid { entry }.into());
        true
    }

    /// The device's limits, if these QPs are for reads or atomics.
    pub(crate) fn read_depth(&self) -> Result<Option<ReadDepth>> {
        if !self.queues.shape().op.fetches() {
            return Ok(None);
        }
        Ok(Some(self.port.adapter().capabilities()?.reads))
    }

    /// How many QPs both sides have.
    pub fn paired_qps(&self, remote: &[Record]) -> usize {
        Record::count_used(remote).min(self.psns.len()).max(1)
    }

    /// Returns a destination for each QP that both sides have.
    pub(super) fn destinations(&self, remote: &Addresses) -> Result<Vec<Destination>> {
        let own = self.read_depth()?.unwrap_or(ReadDepth::ONE);
        let responders_limit = remote.reads.unwrap_or(own.max_dest_rd_atomic);
        let reads =
            ReadDepth { max_rd_atomic: own.max_rd_atomic.min(responders_limit).max(1), ..own };
        let paired = self.paired_qps(&remote.records);
        let is_xrc = self.settings.caps().xrc;
        if is_xrc && remote.xrc.len() < paired {
            return Err(Kind::Mismatch.because(Finding::PlainPeer { what: "xrc".into() }));
        }
        let destination = |qp: usize| Destination {
            reads,
            xrc: is_xrc.then(|| remote.xrc[qp]),
            ..self.destination(qp, remote.records[qp])
        };
        Ok((0..paired).map(destination).collect())
    }

    pub(super) fn destination(&self, qp: usize, remote: Record) -> Destination {
        Destination::new(self.settings, self.port.source(), self.psns[qp], remote)
    }

    /// Takes the QPs to RTS.
    pub(crate) fn connect(&mut self, remote: &Addresses) -> Result<()> {
        Record::check_distinct(&self.records(), &remote.records)?;
        for (qp, to) in self.destinations(remote)?.iter().enumerate() {
            self.connect_qp(qp, to)?;
        }
        Ok(())
    }

    /// As `connect`, from the records of the originals' exchange.
    pub(super) fn connect_to_records(&mut self, records: &[Record]) -> Result<()> {
        self.connect(&Addresses { records: records.to_vec(), ..Addresses::default() })
    }

    pub(super) fn connect_qp(&mut self, qp: usize, to: &Destination) -> Result<(), Error> {
        let connected = self.queues.connect(qp, to);
        connected.map_err(|error| self.port.unconnected(&to.settings, &to.remote, error))
    }

    /// Destroys the queues, and returns the regions for another run.
    pub(crate) fn into_regions(self) -> Result<Regions> {
        drop(self.port);
        Ok(self.queues.close()?)
    }

    pub fn close(self) -> Result<()> {
        Ok(self.into_regions()?.close()?)
    }

    /// Closes, with the originals' `-c` for a server whose client sends no pattern. Returns the
    /// pages whose first byte is not zero.
    pub fn close_and_check_pages(self) -> Result<Vec<usize>> {
        let payload = Span::first_payload(&self.settings);
        let mut regions = self.into_regions()?;
        let mut pages = Vec::new();
        regions.read(payload, |_, bytes: &[u8]| {
            let first_bytes = bytes.iter().step_by(os::page_size()).enumerate();
            pages.extend(first_bytes.filter(|(_, byte)| **byte != 0).map(|(page, _)| page));
            Ok(())
        })?;
        regions.close()?;
        Ok(pages)
    }
}

/// Adds the VRF that has kept a call from its address, if there is one.
fn with_vrf(error: Error) -> Error {
    let vrf = error.findings().find_map(|finding| match finding {
        &Finding::Unreachable { address, .. } => Network::read().vrf_in_the_way(address),
        _ => None,
    });
    error.because_all(vrf)
}
