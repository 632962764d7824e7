//! One probe of one path, which both sides make in step.

use super::datagrams::Prober;
use crate::causes::probes::{Arrivals, Probed};
use crate::diagnosis::{End, Place, Result};
use crate::facts::Survey;
use crate::peer::{Control, Deadline, Message, Peer, Record, TcpRole};
use crate::settings::Settings;
use crate::verbs::Adapter;

pub struct PathProbe<'run> {
    pub role: TcpRole,
    /// The client's facts and the server's.
    pub surveys: &'run [Survey; 2],
    /// The client's end and the server's.
    pub ends: &'run [End; 2],
    /// The settings of the run, whose class and partition the probe takes.
    pub settings: Settings,
    /// Send with traffic class and service level 0, in place of the run's.
    pub unmarked: bool,
    pub trust: Trust,
}

/// Which addresses get a whole probe at once. Any other gets the smallest datagrams first, and the
/// rest only when the peer has shown that it received one.
#[derive(Clone, Copy)]
pub enum Trust {
    Any,
    Only(Option<Record>),
}

impl PathProbe<'_> {
    /// Probes from `source`, which is this side's end with the GID to send from. Only a failure of
    /// the control channel is an error. Returns `None` if a side could not take its part.
    pub fn run(
        &self,
        control: &mut Control,
        deadline: &Deadline,
        adapters: &[Adapter],
        source: &End,
    ) -> Result<Option<Probed>> {
        let [client, server] = self.surveys;
        let places = client.place(&self.ends[0]).zip(server.place(&self.ends[1]));
        let adapter = adapters.iter().find(|adapter| adapter.name() == source.device);
        let (Some((client, server)), Some(adapter)) = (places, adapter) else {
            swap_records(control, deadline, None)?;
            return Ok(None);
        };
        let Ok(mut prober) = Prober::open(adapter, source, &self.packet_settings(), self.largest())
        else {
            swap_records(control, deadline, None)?;
            return Ok(None);
        };
        let Some(remote) = swap_records(control, deadline, Some(prober.record()))? else {
            return Ok(None);
        };
        let [_, target] = self.role.own_and_peers([&client, &server]);
        let received = self.exchange(control, deadline, &mut prober, remote, target)?;

        control.send(&Message::Probed { arrived: received });
        let delivered = control.expect_by(deadline, |message| match message {
            Message::Probed { arrived } => Some(arrived),
            _ => None,
        })?;
        Ok(delivered.zip(received).map(|(delivered, received)| Probed {
            places: [client, server],
            unmarked: self.unmarked,
            largest: self.largest(),
            arrived: self.role.clients_and_servers([delivered, received]),
        }))
    }

    /// The largest datagram that both ports take.
    fn largest(&self) -> u32 {
        let sides = self.surveys.iter().zip(self.ends);
        let mtus = sides.map(|(survey, end)| survey.port(end).map_or(0, |port| port.active_mtu));
        mtus.min().unwrap_or(0)
    }

    fn packet_settings(&self) -> Settings {
        if self.unmarked {
            Settings { traffic_class: 0, service_level: 0, ..self.settings }
        } else {
            self.settings
        }
    }

    /// Returns what has arrived from the peer, or `None` if the peer could not be addressed. This
    /// side keeps in step even when its device fails, and then returns `None` too.
    fn exchange(
        &self,
        control: &mut Control,
        deadline: &Deadline,
        prober: &mut Prober,
        remote: Record,
        target: &Place,
    ) -> Result<Option<Arrivals>> {
        let is_target = match target.address {
            Some(address) => address == remote.gid.to_canonical(),
            None => target.lid == remote.lid,
        };
        let [survey, _] = self.role.own_and_peers(self.surveys.each_ref());
        let [end, _] = self.role.own_and_peers(self.ends.each_ref());
        let connected =
            is_target && !remote.names_a_group(survey.port(end)) && prober.connect(remote).is_ok();
        let all = prober.size_count();
        let at_once = match self.trust {
            Trust::Any => all,
            Trust::Only(Some(proven)) if proven.has_address_of(&remote) => all,
            Trust::Only(_) => 1,
        };
        let mut device = Ok(());

        // A QP drops whatever comes before it is connected.
        control.barrier(deadline)?;
        if connected {
            device = prober.send(0..at_once);
        }
        control.barrier(deadline)?;
        if connected {
            device = device.and_then(|()| prober.receive(1));
        }

        control.send(&Message::Heard { number: prober.peer_number });
        let echoed = control.expect_by(deadline, |message| match message {
            Message::Heard { number } => Some(number),
            _ => None,
        })?;
        if echoed == Some(prober.own_number) {
            device = device.and_then(|()| prober.send(at_once..all));
        }
        control.barrier(deadline)?;
        if prober.peer_number.is_some() {
            device = device.and_then(|()| prober.receive(all));
        }
        Ok((connected && device.is_ok()).then(|| prober.arrivals()))
    }
}

/// A side that cannot take its part sends no record.
fn swap_records(
    control: &mut Control,
    deadline: &Deadline,
    own: Option<Record>,
) -> Result<Option<Record>> {
    control.send(&Message::addresses(own.into_iter().collect()));
    Ok(control.recv_addresses(deadline)?.records.first().copied())
}
