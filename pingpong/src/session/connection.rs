//! Getting from a TCP connection to connected QPs, and to the control channel if the peer has one.

use super::{Observer, Role};
use crate::diagnosis::{Error, Finding, Kind, LegacyLine, Result};
use crate::endpoint::Endpoint;
use crate::peer::message::VERSION;
use crate::peer::{self, Answer, Caller, Record, exchange};
use crate::peer::{Control, Hello, Message};
use crate::run::{Link, first_slot};
use crate::settings::Settings;

/// What we tell the peer beyond our settings.
#[derive(Clone, Default)]
pub struct Offer {
    pub takes_plans: bool,
    pub plan: Option<serde_json::Value>,
}

pub struct Connection {
    pub role: Role,
    pub remote: Vec<Record>,
    /// How many QPs are connected.
    pub paired: usize,
    /// How many receives are posted in the first slot.
    pub posted: u32,
    /// With `peer`, present when the other side is one of ours.
    pub control: Option<Control>,
    pub peer: Option<Hello>,
}

impl Connection {
    pub fn serve(
        endpoint: &mut Endpoint,
        caller: Caller,
        offer: Offer,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let Caller { mut wire, records: remote, other_dialect } = caller;
        let (dialect, limit) = (endpoint.transport().dialect(), endpoint.config.stall_limit);
        let marked = remote[0].is_marked();
        if let Some(entry) = endpoint.choose_gid(Some(&remote[0]), wire.local_address()) {
            observer.note(Finding::FollowedGid { entry }.into());
        }
        let mut posted = 0;
        let connected = match other_dialect {
            true => Err(exchange::other_dialect(dialect)),
            false => post_early(endpoint, marked).and_then(|count| {
                posted = count;
                endpoint
                    .connect(&remote)
                    .map_err(|error| error.then("Couldn't connect to remote QP"))
            }),
        };
        let mut connection =
            Self { role: Role::Server, remote, paired: 0, posted, control: None, peer: None };
        let refusal = match connected {
            Ok(paired) => {
                connection.paired = paired;
                exchange::answer(&mut wire, dialect, &endpoint.records(), limit)?;
                observer.remote(&connection.remote[..endpoint.config.settings.qps as usize]);
                None
            }
            // The greeting then goes in place of our records, so that the client hears why.
            Err(error) => Some(error),
        };
        connection.control = if marked { Control::greet(wire) } else { None };
        connection.introduce(endpoint, offer, refusal)
    }

    pub fn call(
        endpoint: &mut Endpoint,
        host: &str,
        offer: Offer,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let (dialect, config) = (endpoint.transport().dialect(), endpoint.config.clone());
        let dialled = peer::dial(host, config.tcp_port, config.bind, config.stall_limit);
        endpoint.choose_gid(None, dialled.as_ref().ok().and_then(|wire| wire.local_address()));
        observer.local(&endpoint.records());
        let mut wire = dialled?;
        let answer = exchange::ask(&mut wire, dialect, &endpoint.records(), config.stall_limit);

        let mut connection = Self {
            role: Role::Client,
            remote: Vec::new(),
            paired: 0,
            posted: 0,
            control: None,
            peer: None,
        };
        let Answer::Records(remote) =
            answer.map_err(|error| error.because_all(endpoint.warnings()))?
        else {
            connection.control = Some(Control::return_greeting(wire));
            return Err(connection.hear_refusal(endpoint, offer));
        };
        observer.remote(&remote[..config.settings.qps as usize]);
        let connected = endpoint.connect(&remote);
        connection.control =
            if remote[0].is_marked() { Control::await_greeting(wire) } else { None };
        (connection.remote, connection.paired) = (remote, *connected.as_ref().unwrap_or(&0));
        connection.introduce(endpoint, offer, connected.err())
    }

    /// Exchanges settings. An earlier `failure` is held until then, so that the peer can be told.
    fn introduce(
        mut self,
        endpoint: &Endpoint,
        offer: Offer,
        failure: Option<Error>,
    ) -> Result<Self> {
        let introduced = self.say_hello(endpoint, offer);
        match (failure, introduced) {
            (None, Ok(())) => Ok(self),
            // The peer's own word on its transport is better than our inference.
            (Some(failure), Err(error)) if failure.kind() == error.kind() => Err(self.share(error)),
            (Some(error), _) | (None, Err(error)) => Err(self.share(error)),
        }
    }

    fn say_hello(&mut self, endpoint: &Endpoint, Offer { takes_plans, plan }: Offer) -> Result<()> {
        let Some(control) = &mut self.control else { return Ok(()) };
        let settings = endpoint.config.settings;
        control.send(&Message::Hello(Hello { version: VERSION, settings, takes_plans, plan }));
        let pick =
            |message: Message| if let Message::Hello(hello) = message { Some(hello) } else { None };
        let peer = self.peer.insert(control.expect(endpoint.config.stall_limit, pick)?);
        if settings.transport != peer.settings.transport {
            let [here, peer] = [settings, peer.settings].map(|side| side.transport.to_string());
            return Err(Kind::Mismatch.because(Finding::OtherTransport { here, peer }));
        }
        Ok(())
    }

    /// Finds out why a server greeted us instead of answering.
    fn hear_refusal(&mut self, endpoint: &Endpoint, offer: Offer) -> Error {
        let heard = self.say_hello(endpoint, offer).and_then(|()| match &mut self.control {
            Some(control) => control.expect(endpoint.config.stall_limit, |_| None::<()>),
            None => Ok(()),
        });
        let error = heard
            .err()
            .unwrap_or_else(|| Error::new(Kind::PeerFailed))
            .because_all(endpoint.warnings());
        let unread = LegacyLine::ReadRecord { errno: libc::ECONNABORTED, bytes: 0 };
        self.share(error).then(unread)
    }

    pub fn peer_settings(&self) -> Option<Settings> {
        self.peer.as_ref().map(|hello| hello.settings)
    }

    /// Tells the peer of a failure, if it can hear, and adds its account.
    pub fn share(&mut self, error: Error) -> Error {
        match &mut self.control {
            Some(control) => control.share(error),
            None => error,
        }
    }
}

/// An original sends as soon as the exchange is over, and only RC would retry. But receives cannot
/// be taken back, and where they go depends on the -c of a client that is one of ours. So a client
/// with the mark gets one, in case it has the mark by chance.
fn post_early(link: &mut Endpoint, marked: bool) -> Result<u32> {
    let settings = link.config.settings;
    match (marked, settings.qps, settings.rx_depth) {
        (false, _, depth) => link.receive_unread(depth).map(|()| depth),
        (true, 1, 1..) => link.receive(first_slot(&settings).span(0)).map(|()| 1),
        _ => Ok(0),
    }
}
