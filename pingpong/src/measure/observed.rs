//! Keeping track of a measurement's circumstances, the ports' counters among them.

use super::Via;
use super::choice::Agreement;
use crate::diagnosis::{Circumstances, Counters, End, Moved, Result};
use crate::host::Sysfs;
use crate::os;
use crate::peer::{Hello, Message};
use crate::session::{Connection, LocalEndpoint};
use crate::settings::Settings;
use crate::stall_limit::StallLimit;
use std::net::IpAddr;
use std::time::Duration;

#[derive(Default)]
pub struct Observed {
    known: Circumstances,
    before: Option<(End, Counters)>,
}

impl Observed {
    pub fn now(&self) -> Circumstances {
        self.known.stamped(os::host_name())
    }

    pub fn begin(&mut self, side: &LocalEndpoint, peer: Option<IpAddr>) {
        self.called_by(peer);
        self.using(&side.port.end(), &side.config.settings);
    }

    pub fn called_by(&mut self, peer: Option<IpAddr>) {
        self.known.remote_host = peer.map(|address| address.to_string());
    }

    pub fn met(&mut self, peer: &Connection) {
        if let Some(Hello { host, device, .. }) = peer.peer.clone() {
            self.known.remote_host = Some(host);
            self.known.remote_device = Some(device);
        }
    }

    pub fn agreed(&mut self, agreed: &Agreement, settings: &Settings) {
        self.known.remote_device = Some(agreed.theirs.device.clone());
        self.using(&agreed.end, settings);
        self.known.mtu.take_if(|_| agreed.plan.via == Via::Iwarp);
        self.known.traffic_class.take_if(|class| *class == 0 && agreed.plan.via != Via::Verbs);
    }

    fn using(&mut self, end: &End, settings: &Settings) {
        self.known.device = Some(end.device.clone());
        self.known.mtu = settings.path_mtu();
        self.known.traffic_class = Some(settings.traffic_class);
    }

    pub fn runs_on(&mut self, cpu: usize) {
        self.known.cpu = Some(cpu);
    }

    pub fn start_counting(&mut self, end: &End) {
        self.before =
            Sysfs::default().counters(&end.device, end.port).map(|read| (end.clone(), read));
    }

    pub fn stop_counting(&mut self) {
        if let Some((End { device, port, .. }, before)) = self.before.take() {
            self.known.counters.local = Sysfs::default().counters_since(&device, port, &before);
        }
    }

    pub fn swap_counters(&mut self, peer: &mut Connection, limit: StallLimit) -> Result<()> {
        peer.send(&Message::Counters { moved: self.known.counters.local.clone() });
        let heard = peer.expect(limit, |message| match message {
            Message::Counters { moved } => Some(moved),
            _ => None,
        });
        self.known.counters.remote = heard?.flatten();
        Ok(())
    }

    /// A peer that has failed too has nothing else left to do.
    pub fn swap_counters_after_failure(&mut self, peer: &mut Connection) {
        const LIMIT: StallLimit = StallLimit { time: Some(Duration::from_secs(1)), set_by: None };
        if peer.peer_failure().is_some() {
            let _ = self.swap_counters(peer, LIMIT);
        }
    }

    /// They are in a row now, and a later failure must not show them again.
    pub fn forget_counters(&mut self) {
        self.known.counters = Moved::default();
    }
}
