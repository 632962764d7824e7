//! Having the ranks test one round.

use super::channel::{FromHead, FromRank, Order, Setback};
use super::crew::Crew;
use crate::diagnosis::escape;
use crate::measure::{Crossing, Obstacle, Services};
use crate::mesh::fabric::Fabric;
use crate::mesh::link::{Figures, Outcome};
use crate::mesh::run::{Interrupted, Stage, Tester};
use crate::mesh::schedule::{Pair, PortId};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub struct Dispatcher<'run> {
    crew: Crew,
    /// For a round.
    limit: Duration,
    cancel: &'run AtomicBool,
    show: Show<'run>,
    tickets: u64,
}

type Show<'run> = &'run mut dyn FnMut(Stage, usize, usize);

/// A link under way. Its caller comes first.
struct Errand {
    ticket: u64,
    ends: Pair,
    /// The caller is the pair's second.
    turned: bool,
    results: [Option<Result<Crossing, Option<String>>>; 2],
}

impl<'run> Dispatcher<'run> {
    pub fn new(crew: Crew, limit: Duration, cancel: &'run AtomicBool, show: Show<'run>) -> Self {
        Self { crew, limit, cancel, show, tickets: 0 }
    }

    fn address(&self, fabric: &Fabric, port: PortId) -> Option<SocketAddr> {
        let (address, tcp_ports) = self.crew.members[fabric.port(port).host].address.as_ref()?;
        Some(SocketAddr::new(*address, *tcp_ports.get(fabric.port(port).position?)?))
    }

    fn begin(&mut self, fabric: &Fabric, mut ends: Pair) -> Errand {
        // A rank beside the head may know only its loopback address, so it is the one to call.
        let turned =
            self.address(fabric, ends[1]).is_some_and(|address| address.ip().is_loopback());
        ends.rotate_left(turned.into());
        self.tickets += 1;
        let facts = || ends.iter().filter_map(|&end| fabric.facts(end));
        let services =
            Services { rc: facts().all(|port| port.rc), ud: facts().all(|port| port.ud) };
        for (end, call) in [(ends[1], None), (ends[0], self.address(fabric, ends[1]))] {
            let (ticket, port) = (self.tickets, fabric.port(end).position.unwrap_or_default());
            self.crew.tell(
                fabric.port(end).host,
                &FromHead::Examine(Order { ticket, port, call, services }),
            );
        }
        Errand { ticket: self.tickets, ends, turned, results: [None, None] }
    }

    /// Returns whether that end had not yet told.
    fn settle(
        &mut self,
        fabric: &Fabric,
        errand: &mut Errand,
        end: usize,
        result: Result<Crossing, Option<String>>,
    ) -> bool {
        let callee = fabric.port(errand.ends[1]);
        if let (0, Err(_), Some(port)) = (end, &result, callee.position) {
            self.crew.tell(callee.host, &FromHead::Withdraw { ticket: errand.ticket, port });
        }
        errand.results[end].is_none() && errand.results[end].replace(result).is_none()
    }

    /// Returns how many ends that has settled.
    fn note_absences(&mut self, fabric: &mut Fabric, errands: &mut [Errand]) -> usize {
        let mut settled = 0;
        for host in 0..fabric.hosts.len() {
            if fabric.hosts[host].absent.is_none() && self.crew.members[host].host.absent.is_some()
            {
                fabric.hosts[host].absent = self.crew.members[host].host.absent.clone();
                for errand in &mut *errands {
                    for end in (0..2)
                        .filter(|&end| fabric.port(errand.ends[end]).host == host)
                        .collect::<Vec<_>>()
                    {
                        settled += usize::from(self.settle(fabric, errand, end, Err(None)));
                    }
                }
            }
        }
        settled
    }
}

impl Tester for Dispatcher<'_> {
    fn test(&mut self, fabric: &mut Fabric, pairs: &[Pair]) -> Result<Vec<Outcome>, Interrupted> {
        let (first, started) = (self.tickets + 1, Instant::now());
        let mut errands = Vec::from_iter(pairs.iter().map(|&ends| self.begin(fabric, ends)));
        let (limit, mut waiting) = (self.limit, 2 * errands.len());
        while waiting > 0 {
            let heard = self.crew.hear();
            // A launcher signals every rank, so who is gone by now is not at fault.
            if self.cancel.load(Relaxed) {
                return Err(Interrupted);
            }
            if let Ok(Some((rank, FromRank::Done { ticket, result }))) = heard {
                let Some(errand) = errands.get_mut(ticket.wrapping_sub(first) as usize) else {
                    continue;
                };
                let is_its = |&end: &usize| {
                    fabric.port(errand.ends[end]).host == rank && errand.results[end].is_none()
                };
                let Some(end) = (0..2).find(is_its) else { continue };
                let result = result.map_err(|setback| match setback {
                    Setback::Failed(why) => {
                        Some(format!("{}: {}", fabric.hosts[rank].name, escape(&why)))
                    }
                    Setback::Down(why) => {
                        let position = fabric.port(errand.ends[end]).position?;
                        fabric.hosts[rank].inventory.ports[position].down = Some(escape(&why));
                        None
                    }
                });
                waiting -= usize::from(self.settle(fabric, errand, end, result));
                continue;
            }
            for errand in errands.iter().filter(|_| started.elapsed() > limit) {
                for (&end, _) in
                    errand.ends.iter().zip(&errand.results).filter(|(_, result)| result.is_none())
                {
                    self.crew.lose(fabric.port(end).host, "it hung during the run");
                }
            }
            waiting -= self.note_absences(fabric, &mut errands);
        }
        Ok(errands.into_iter().map(|errand| errand.outcome(fabric)).collect())
    }

    fn progress(&mut self, stage: Stage, done: usize, total: usize) {
        (self.show)(stage, done, total);
    }
}

impl Errand {
    fn outcome(self, fabric: &mut Fabric) -> Outcome {
        match self.results.map(|result| result.unwrap_or(Err(None))) {
            [Ok(caller), Ok(callee)] => {
                let mut figures = Figures::of([caller, callee]);
                if let Some(rates) = &mut figures.mbit_per_s {
                    rates.rotate_left(self.turned.into());
                }
                Outcome::Measured(figures)
            }
            // Whatever became of the other end, the data were wrong.
            [Ok(one), Err(_)] | [Err(_), Ok(one)] if one.obstacle == Some(Obstacle::Corruption) => {
                Outcome::Measured(Figures::of([one, Crossing::default()]))
            }
            [Err(None), _] | [_, Err(None)] => Outcome::Untested(None),
            [Err(Some(why)), _] | [_, Err(Some(why))] => {
                Outcome::Untested(Some(fabric.excuse(&why)))
            }
        }
    }
}
