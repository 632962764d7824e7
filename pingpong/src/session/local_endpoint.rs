//! Queues for a pingpong, and the originals' exchange that connects them.

use super::{Connection, Observer};
use crate::diagnosis::{Dialect, Error, Finding, Flaw, GidType, Kind, Result};
use crate::endpoint::{self, LocalPort};
use crate::peer::{self, Answer, Caller, Control, Listener, Offer, Record, Wire, exchange};
use crate::probe::LocalFacts;
use crate::run::Role;
use crate::settings::Config;
use crate::verbs::{Adapter, Destination, Link, Queues, ReadDepth, Regions, Shape, Slots, Span};
use crate::{host, os};
use std::net::IpAddr;

pub struct LocalEndpoint {
    pub config: Config,
    pub queues: Queues,
    pub port: LocalPort,
    pub(super) psns: Vec<u32>,
    /// The originals' line for a prefetch that failed, which does not stop the run.
    pub warning: Option<String>,
}

impl LocalEndpoint {
    /// On the configured device.
    pub fn new(mut config: Config) -> Result<Self> {
        config.settings.validate()?;
        Self::on(&host::open_for(&mut config)?, config)
    }

    pub fn on(adapter: &Adapter, config: Config) -> Result<Self> {
        let regions = endpoint::create_regions(adapter, &config)?;
        Self::with(regions, endpoint::pingpong_shape(&config), config)
    }

    pub(crate) fn with(regions: Regions, shape: Shape, config: Config) -> Result<Self> {
        let warning = endpoint::prefetch(&regions, &config.settings);
        let queues = endpoint::create_queues(regions, shape, config.settings.transport)?;
        if shape.events {
            queues.cq().arm()?;
        }
        let port = LocalPort::open(queues.regions().adapter(), &config)?;
        let psns = queues.qp_numbers().map(Record::marked_psn).collect();
        Ok(Self { config, queues, port, psns, warning })
    }

    pub fn records(&self) -> Vec<Record> {
        let qps = self.queues.qp_numbers().zip(&self.psns);
        qps.map(|(number, &psn)| self.port.record(number, psn)).collect()
    }

    pub fn dialect(&self) -> Dialect {
        self.config.settings.transport.dialect()
    }

    /// Listens, and only then shows the local addresses: scripts start the client on seeing them.
    pub fn listen(&self, observer: &mut dyn Observer) -> Result<Listener> {
        let listener = Listener::bind(self.config.bind, self.config.tcp_port);
        if let (Ok(listener), 0) = (&listener, self.config.tcp_port) {
            observer.note(Finding::ListeningOn { port: listener.port() }.into());
        }
        observer.local(&self.records());
        self.warn(observer);
        listener
    }

    fn warned(&self, error: Error) -> Error {
        error.because_all(self.port.warning())
    }

    fn warn(&self, observer: &mut dyn Observer) {
        let Some(finding) = self.port.warning() else { return };
        observer.note(finding.into());
        if let Some(finding) = self.config.device.is_none().then(|| self.port.other_up()).flatten()
        {
            observer.note(finding.into());
        }
    }

    pub fn await_caller(
        &self,
        listener: &mut Listener,
        observer: &mut dyn Observer,
    ) -> Result<Caller> {
        listener.wait(self.dialect(), self.config.stall_limit.time, &mut |finding| {
            observer.note(finding.into())
        })
    }

    /// Serves one client, and stops listening as soon as it has called.
    pub fn serve_one(
        &mut self,
        mut listener: Listener,
        observer: &mut dyn Observer,
    ) -> Result<Connection> {
        let caller = self.await_caller(&mut listener, observer)?;
        drop(listener);
        self.serve(caller, Offer::Pingpong, observer)
    }

    pub fn serve(
        &mut self,
        caller: Caller,
        offer: Offer,
        observer: &mut dyn Observer,
    ) -> Result<Connection> {
        let Caller { mut wire, records, other_dialect, .. } = caller;
        let first = records[0];
        self.follow_gid(&first, None, wire.local_address(), observer);
        let mut client = self.connection(Role::Server, &wire, observer);
        client.remote.records = records;
        let connected = match other_dialect {
            true => Err(exchange::other_dialect(self.dialect())),
            false => self.accept(&mut client),
        };
        // After a failure the greeting goes in place of our records, so that the client hears why.
        if connected.is_ok() {
            exchange::answer(
                &mut wire,
                self.dialect(),
                &self.records(),
                self.config.stall_limit.time,
            )?;
            observer.remote(&client.remote.records[..self.psns.len()]);
        }
        client.control = if first.is_marked() { Control::greet(wire) } else { None };
        let mut client = client.introduce(&self.config, offer, connected.err())?;
        if client.readdresses() {
            self.invite_other_gid(&mut client, observer).map_err(|error| client.share(error))?;
        }
        Ok(client)
    }

    /// Returns whether it has chosen another.
    pub(super) fn follow_gid(
        &mut self,
        client: &Record,
        version: Option<GidType>,
        tcp: Option<IpAddr>,
        observer: &mut dyn Observer,
    ) -> bool {
        let entry = self.port.choose_gid(Some(client), version, tcp);
        entry.map(|entry| observer.note(Finding::FollowedGid { entry }.into())).is_some()
    }

    /// An original sends as soon as the exchange is over, and only RC would retry. But receives
    /// cannot be taken back, and where they go depends on the -c of a client that is one of ours. So
    /// a client with the mark gets just one, in case it has the mark by chance.
    fn accept(&mut self, client: &mut Connection) -> Result<()> {
        let (settings, queues) = (&self.config.settings, &mut self.queues);
        client.posted =
            match (client.remote.records[0].is_marked(), settings.qps, settings.rx_depth) {
                (false, _, depth) => queues.receive_unread(0, depth).map(|()| depth)?,
                (true, 1, 1..) => queues.receive(0, Slots::first(settings).span(0)).map(|()| 1)?,
                _ => 0,
            };
        self.connect(client).map_err(|error| error.then("Couldn't connect to remote QP"))
    }

    pub fn call(
        &mut self,
        host: &str,
        offer: Offer,
        observer: &mut dyn Observer,
    ) -> Result<Connection> {
        let wire = self.dial(host, observer)?;
        self.ask(wire, offer, observer)
    }

    pub fn dial(&self, host: &str, observer: &mut dyn Observer) -> Result<Wire> {
        let Config { tcp_port, bind, stall_limit, .. } = self.config;
        self.warn(observer);
        peer::dial(host, tcp_port, bind, stall_limit)
            .inspect_err(|_| observer.local(&self.records()))
    }

    pub fn ask(
        &mut self,
        mut wire: Wire,
        offer: Offer,
        observer: &mut dyn Observer,
    ) -> Result<Connection> {
        self.port.choose_gid(None, None, wire.local_address());
        observer.local(&self.records());
        let mut server = self.connection(Role::Client, &wire, observer);
        let limit = self.config.stall_limit.time;
        let answer = exchange::ask(&mut wire, self.dialect(), &self.records(), limit);
        let explained = |error: Error| {
            let was_turned_away = offer == Offer::ToLeadPlan && error.has(&Finding::ExchangeEnded);
            self.warned(error).because_all(was_turned_away.then_some(Finding::MaybeEarlierServer))
        };
        let Answer::Records(remote) = answer.map_err(explained)? else {
            server.control = Some(Control::return_greeting(wire));
            // The server has failed, unless the two will choose their ports or their GIDs afresh.
            let heard = server.say_hello(&self.config, offer, false).and_then(|()| {
                if server.chooses { Ok(()) } else { self.try_other_gid(&mut server, observer) }
            });
            return match heard {
                Ok(()) => Ok(server),
                Err(error) => Err(server.share(self.warned(error)).then(exchange::REFUSED)),
            };
        };
        observer.remote(&remote[..self.psns.len()]);
        server.remote.records = remote;
        let (marked, connected) = (server.remote.records[0].is_marked(), self.connect(&mut server));
        server.control = if marked { Control::await_greeting(wire) } else { None };
        let mut server = server.introduce(&self.config, offer, connected.err())?;
        if server.readdresses() {
            self.try_other_gid(&mut server, observer).map_err(|error| server.share(error))?;
        }
        Ok(server)
    }

    fn connection(&self, role: Role, wire: &Wire, observer: &mut dyn Observer) -> Connection {
        let (settings, end, tcp) = (self.config.settings, self.port.end(), wire.local_address());
        let unchosen = tcp.filter(|_| self.config.device.is_none());
        if let Some(finding) = unchosen.and_then(|tcp| self.port.other_owner(tcp)) {
            observer.note(finding.into());
        }
        Connection::new(role, LocalFacts { settings, end, tcp }, self.port.version())
    }

    /// The device's limits, if these QPs are for reads or atomics.
    pub(crate) fn reads(&self) -> Result<Option<ReadDepth>> {
        let has = self.queues.shape().op.fetches().then(|| self.port.adapter().capabilities());
        Ok(has.transpose()?.map(|has| has.reads))
    }

    /// One for each QP that both sides have.
    pub(super) fn destinations(&self, peer: &mut Connection) -> Result<Vec<Destination>> {
        peer.own =
            LocalFacts { settings: self.config.settings, end: self.port.end(), tcp: peer.own.tcp };
        let ReadDepth { max_rd_atomic, max_dest_rd_atomic } =
            self.reads()?.unwrap_or(ReadDepth::ONE);
        // It is the responder's limit that counts.
        let reads = ReadDepth {
            max_rd_atomic: max_rd_atomic
                .min(peer.remote.reads.unwrap_or(max_dest_rd_atomic))
                .max(1),
            max_dest_rd_atomic,
        };
        peer.paired = Record::count_used(&peer.remote.records).min(self.psns.len()).max(1);
        if self.queues.shape().xrc.is_some() && peer.remote.xrc.len() < peer.paired {
            return Err(Kind::Mismatch.because(Finding::PlainPeer { what: "xrc".into() }));
        }
        let to = |qp: usize| {
            let xrc = self.queues.shape().xrc.map(|_| peer.remote.xrc[qp]);
            Destination { reads, xrc, ..self.destination(qp, peer.remote.records[qp]) }
        };
        Ok((0..peer.paired).map(to).collect())
    }

    pub(super) fn destination(&self, qp: usize, remote: Record) -> Destination {
        Destination::new(self.config.settings, self.port.source(), self.psns[qp], remote)
    }

    pub(crate) fn connect(&mut self, peer: &mut Connection) -> Result<()> {
        Record::check_distinct(&self.records(), &peer.remote.records)?;
        let is_proven = |record: &Record| peer.proven.is_none_or(|one| one.has_address_of(record));
        if !peer.remote.records.iter().all(is_proven) {
            return Err(Error::bad_message(Flaw::BadValue));
        }
        self.destinations(peer)?.iter().enumerate().try_for_each(|(qp, to)| self.connect_qp(qp, to))
    }

    pub(super) fn connect_qp(&mut self, qp: usize, to: &Destination) -> Result<()> {
        let connected = self.queues.connect(qp, to);
        connected.map_err(|error| self.port.unconnected(&to.settings, &to.remote, error))
    }

    pub fn close(self) -> Result<()> {
        drop(self.port);
        Ok(self.queues.close()?.close()?)
    }

    /// Closes, with the originals' `-c` for a server whose client sends no pattern. Returns the
    /// pages whose first byte is not zero.
    pub fn close_and_check_pages(self) -> Result<Vec<usize>> {
        drop(self.port);
        let (mut regions, mut pages) = (self.queues.close()?, Vec::new());
        regions.read(Span::first_payload(&self.config.settings), |_, bytes: &[u8]| {
            let first_bytes = bytes.iter().step_by(os::page_size()).enumerate();
            pages.extend(first_bytes.filter(|(_, byte)| **byte != 0).map(|(page, _)| page));
            Ok(())
        })?;
        regions.close()?;
        Ok(pages)
    }
}
