//! The whole run: every round, then the outliers alone, then where the unreachable ports really are.

use super::batches::{self, Load};
use super::blame::{Suspect, blame};
use super::fabric::Fabric;
use super::introductions;
use super::judge::{self, Criteria, Norms, Peaks, Speed, outruns};
use super::link::{Code, Figures, Link, Outcome, State};
use super::remarks;
use super::schedule::{self, Pair, PortId, Scope};
use crate::measure::Obstacle;
use std::collections::{BTreeMap, BTreeSet};

/// If so many of a suspect's links bear it out, the others count without a retest.
const SAMPLE: usize = 4;
/// A link is slow only if it was so this many times more. Whatever the noise, a good link does worse
/// in all its 8 turns than a usual one in all 7 only once in 6,435 times.
const SECOND_CHANCES: usize = 7;
/// Those who meet may clear some suspects, and so bring others to light.
const INTRODUCTIONS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Rounds,
    Retests,
}

pub struct Interrupted;

pub trait Tester {
    /// All at once. It notes in the fabric which hosts and ports it finds gone.
    fn test(&mut self, fabric: &mut Fabric, pairs: &[Pair]) -> Result<Vec<Outcome>, Interrupted>;
    fn progress(&mut self, _stage: Stage, _done: usize, _total: usize) {}
}

pub struct Findings {
    pub fabric: Fabric,
    pub criteria: Criteria,
    pub norms: Norms,
    pub suspects: Vec<Suspect>,
    /// It was not interrupted.
    pub complete: bool,
}

impl Findings {
    pub fn count(&self, state: State) -> usize {
        self.fabric.links.iter().filter(|link| link.state() == state).count()
    }

    pub fn pass(&self) -> bool {
        let links = self.fabric.links.len();
        let is_whole = self.complete && self.fabric.vanished == 0;
        is_whole && self.suspects.is_empty() && links > 0 && self.count(State::Good) == links
    }
}

struct Campaign<'run, T> {
    fabric: Fabric,
    criteria: Criteria,
    norms: Norms,
    /// The links that have been retested, as they were before.
    first_tries: Vec<(usize, Link)>,
    tester: &'run mut T,
}

pub fn run(fabric: Fabric, scope: Scope, criteria: Criteria, tester: &mut impl Tester) -> Findings {
    let mut campaign =
        Campaign { fabric, criteria, norms: Norms::new(), first_tries: Vec::new(), tester };
    let ran = campaign.every_round(scope);
    campaign.judge_all(&Peaks::new());
    let ran = ran.and_then(|()| campaign.try_champions());
    let slow_at_first = remarks::slow_links(&campaign.fabric);
    let ran = ran.and_then(|()| campaign.retest_outliers());
    let ran = ran.and_then(|()| if scope.quick { campaign.introduce_suspects() } else { Ok(()) });
    let mut suspects = blame(&campaign.fabric);
    let ran = ran.and_then(|()| campaign.trace_cables(&mut suspects));
    let Campaign { mut fabric, criteria, norms, first_tries, .. } = campaign;
    remarks::on_passing_flaws(&mut fabric, &first_tries);
    remarks::on_loaded_rails(&mut fabric, &slow_at_first);
    remarks::on_slow_rails(&mut fabric, &norms);
    remarks::on_uneven_rails(&mut fabric, &norms);
    Findings { fabric, criteria, norms, suspects, complete: ran.is_ok() }
}

impl<T: Tester> Campaign<'_, T> {
    fn test(&mut self, pairs: &[Pair]) -> Result<Vec<Outcome>, Interrupted> {
        let usable = Vec::from_iter(
            pairs.iter().map(|pair| pair.iter().all(|&end| self.fabric.is_usable(end))),
        );
        let chosen =
            Vec::from_iter(pairs.iter().zip(&usable).filter(|one| *one.1).map(|one| *one.0));
        let mut outcomes = self.tester.test(&mut self.fabric, &chosen)?.into_iter();
        let outcome = |usable: bool| {
            usable.then(|| outcomes.next()).flatten().unwrap_or(Outcome::Untested(None))
        };
        Ok(usable.into_iter().map(outcome).collect())
    }

    fn test_links(&mut self, links: &[usize]) -> Result<Vec<Outcome>, Interrupted> {
        self.test(&Vec::from_iter(links.iter().map(|&index| self.fabric.links[index].ends)))
    }

    fn every_round(&mut self, scope: Scope) -> Result<(), Interrupted> {
        let rounds = schedule::rounds(&self.fabric.rails, scope);
        self.fabric.links.reserve_exact(rounds.iter().map(Vec::len).sum());
        self.fabric.links.extend(rounds.iter().flatten().copied().map(Link::new));
        let mut first = 0;
        for (done, pairs) in rounds.iter().enumerate() {
            self.tester.progress(Stage::Rounds, done, rounds.len());
            for (index, outcome) in (first..).zip(self.test(pairs)?) {
                self.fabric.links[index].outcome = outcome;
            }
            first += pairs.len();
        }
        Ok(())
    }

    fn judge_all(&mut self, peaks: &Peaks) {
        self.norms = judge::norms(&self.fabric, peaks);
        (0..self.fabric.links.len()).for_each(|index| self.judge(index));
    }

    fn judge(&mut self, index: usize) {
        let norm = self.norms.get(&self.fabric.rails_of(&self.fabric.links[index]));
        self.criteria.judge(&mut self.fabric.links[index], norm);
    }

    /// Measures links for comparison's sake. They keep their figures, unless data arrive corrupt.
    fn gauge(&mut self, links: &[usize]) -> Result<Vec<Option<Speed>>, Interrupted> {
        let outcomes = self.test_links(links)?;
        let speed = |(&index, outcome): (&usize, Outcome)| {
            let Outcome::Measured(figures) = outcome else { return None };
            if figures.obstacle == Some(Obstacle::Corruption) {
                self.fabric.links[index].outcome = outcome;
                self.criteria.judge(&mut self.fabric.links[index], None);
            }
            Speed::of(&figures)
        };
        Ok(links.iter().zip(outcomes).map(speed).collect())
    }

    /// Where nearly all of a rail is slow, the few links that are not show what is usual.
    fn try_champions(&mut self) -> Result<(), Interrupted> {
        let mut peaks = Peaks::new();
        for (class, norm) in self.norms.clone() {
            let Some(champion) = norm.champion else { continue };
            let peak = self.lead_of([champion, norm.middling], norm.usual.mbit_per_s)?;
            peaks.extend(peak.map(|peak| (class, peak)));
        }
        if !peaks.is_empty() {
            self.judge_all(&peaks);
        }
        Ok(())
    }

    /// The champion's least bandwidth, if that outruns `usual` and the rival's most. Luck does not last.
    fn lead_of(
        &mut self,
        [champion, rival]: [usize; 2],
        usual: f32,
    ) -> Result<Option<f32>, Interrupted> {
        let first = self.fabric.links[champion].figures().and_then(Figures::bandwidth);
        let (mut least, mut most) = (first.unwrap_or(0.0), usual);
        for _ in 0..SECOND_CHANCES {
            least = least.min(self.gauge(&[champion])?[0].map_or(0.0, |speed| speed.mbit_per_s));
            most = most.max(self.gauge(&[rival])?[0].map_or(0.0, |speed| speed.mbit_per_s));
            if !outruns(least, most) {
                return Ok(None);
            }
        }
        Ok(Some(least))
    }

    fn introduce_suspects(&mut self) -> Result<(), Interrupted> {
        let mut met = BTreeSet::from_iter(self.fabric.links.iter().map(|link| link.ends));
        for introduce in
            [introductions::to_each_other, introductions::to_the_sound].repeat(INTRODUCTIONS)
        {
            for mut pairs in introduce(&self.fabric) {
                pairs.retain(|&pair| met.insert(pair));
                for (&ends, outcome) in pairs.iter().zip(self.test(&pairs)?) {
                    self.fabric.links.push(Link { outcome, ..Link::new(ends) });
                    self.judge(self.fabric.links.len() - 1);
                }
            }
        }
        self.retest_outliers()
    }

    fn retest_outliers(&mut self) -> Result<(), Interrupted> {
        let suspects = blame(&self.fabric);
        // Corruption is never the fault of other traffic, and may not come twice.
        let doubted = suspects
            .iter()
            .filter(|suspect| suspect.code >= Code::Unreachable && suspect.code != Code::Corrupt);
        let mut doubts =
            Vec::from_iter(doubted.map(|suspect| (Some(suspect.code), suspect.links.clone())));
        let mut failures = BTreeMap::<_, Vec<_>>::new();
        for (link, index) in self.fabric.links.iter().zip(0..) {
            if let Outcome::Untested(Some(excuse)) = link.outcome {
                failures.entry(excuse).or_default().push(index);
            }
        }
        doubts.extend(failures.into_values().map(|links| (None, links)));

        let sample = |links: &[u32]| {
            Vec::from_iter(links.iter().copied().step_by(links.len().div_ceil(SAMPLE).max(1)))
        };
        self.retest(doubts.iter().flat_map(|(_, links)| sample(links)))?;
        let is_borne_out = |(code, links): &(Option<Code>, Vec<u32>)| {
            let mut sample =
                sample(links).into_iter().map(|index| &self.fabric.links[index as usize]);
            sample.all(|link| {
                code.map_or(link.state() == State::Untested, |code| link.flaws.has(code))
            })
        };
        doubts.retain(|doubt| !is_borne_out(doubt));
        self.retest(doubts.into_iter().flat_map(|(_, links)| links))
    }

    /// Each with nothing else on its rails or its hosts, unless it is good without that.
    fn retest(&mut self, links: impl Iterator<Item = u32>) -> Result<(), Interrupted> {
        let is_due = |link: &Link| !link.retested && !link.flaws.has(Code::Corrupt);
        let mut links = Vec::from_iter(BTreeSet::from_iter(links.map(|index| index as usize)));
        links.retain(|&index| is_due(&self.fabric.links[index]));
        self.retest_thinly(&links)?;
        links.retain(|&index| is_due(&self.fabric.links[index]));
        self.in_batches(&links, Load::Alone, Self::retest_together)
    }

    /// The load of a round may slow most of its links, and those are too many to test one by one.
    fn retest_thinly(&mut self, links: &[usize]) -> Result<(), Interrupted> {
        let is_only_slow = |&index: &usize| self.fabric.links[index].flaws.iter().eq([Code::Slow]);
        let mut slow = Vec::from_iter(links.iter().copied().filter(is_only_slow));
        if slow.len() <= self.fabric.ports.len() {
            return Ok(());
        }
        // Neighbours in a round are neighbours in a rack, and would fill its uplink again.
        fastrand::Rng::with_seed(0).shuffle(&mut slow);
        self.in_batches(&slow, Load::Thin, |campaign, batch| {
            for (&index, outcome) in batch.iter().zip(campaign.test_links(&batch)?) {
                campaign.fabric.links[index].outcome = outcome;
                campaign.judge(index);
                let link = &mut campaign.fabric.links[index];
                link.retested = link.state() == State::Good;
            }
            Ok(())
        })
    }

    fn in_batches(
        &mut self,
        links: &[usize],
        load: Load,
        retest: impl Fn(&mut Self, Vec<usize>) -> Result<(), Interrupted>,
    ) -> Result<(), Interrupted> {
        let mut done = 0;
        for batch in batches::apart(&self.fabric, links, load) {
            self.tester.progress(Stage::Retests, done, links.len());
            done += batch.len();
            retest(self, batch)?;
        }
        Ok(())
    }

    /// A slow link takes turns with a usual one, which shows whether the whole machine is slow just now.
    fn retest_together(&mut self, mut batch: Vec<usize>) -> Result<(), Interrupted> {
        self.first_tries.extend(batch.iter().map(|&index| (index, self.fabric.links[index])));
        let mut norms = self.norms.clone();
        for chance in 0..=SECOND_CHANCES {
            for (&index, outcome) in batch.iter().zip(self.test_links(&batch)?) {
                let norm = norms.get(&self.fabric.rails_of(&self.fabric.links[index]));
                let link = &mut self.fabric.links[index];
                link.outcome = match (outcome, link.figures().filter(|_| chance > 0)) {
                    (Outcome::Measured(now), Some(earlier)) => {
                        Outcome::Measured(now.or_quicker(earlier))
                    }
                    _ => outcome,
                };
                link.retested = true;
                self.criteria.judge(link, norm);
            }
            batch.retain(|&index| self.fabric.links[index].flaws.has(Code::Slow));
            if batch.is_empty() || chance == SECOND_CHANCES {
                break;
            }
            let classes =
                batch.iter().map(|&index| self.fabric.rails_of(&self.fabric.links[index]));
            let (classes, examples): (Vec<_>, Vec<_>) =
                classes.filter_map(|class| Some((class, norms.get(&class)?.example))).unzip();
            for (class, speed) in classes.iter().zip(self.gauge(&examples)?) {
                if let (Some(speed), Some(norm)) = (speed, norms.get_mut(class)) {
                    norm.allow_for(speed);
                }
            }
        }
        Ok(())
    }

    /// A port that reaches nobody on its own rail, but reaches another rail, is plugged in there.
    fn trace_cables(&mut self, suspects: &mut [Suspect]) -> Result<(), Interrupted> {
        let vouched = self.fabric.links.iter().filter(|link| link.cleared.has(Code::Unreachable));
        let same_rail = |link: &&Link| {
            self.fabric.port(link.ends[0]).rail == self.fabric.port(link.ends[1]).rail
        };
        let mut is_sound = vec![false; self.fabric.ports.len()];
        vouched
            .filter(same_rail)
            .flat_map(|link| link.ends)
            .for_each(|end| is_sound[end as usize] = true);
        // A host or a group may have two cables swapped.
        let is_cut_off = |suspect: &&mut Suspect| {
            suspect.code == Code::Unreachable
                && suspect.cleared == 0
                && suspect.part.is_made_of_ports()
        };
        let mut cut_off = Vec::from_iter(suspects.iter_mut().filter(is_cut_off));
        for port in cut_off.iter().flat_map(|suspect| suspect.part.ports(&self.fabric)) {
            is_sound[port as usize] = false;
        }
        for suspect in &mut cut_off {
            suspect.reaches = self.other_rail_of(suspect.part.ports(&self.fabric)[0], &is_sound)?;
            if suspect.reaches.is_some() {
                suspect.code = Code::Miscabled;
                suspect.alternatives.clear();
            }
        }
        Ok(())
    }

    fn other_rail_of(
        &mut self,
        port: PortId,
        is_sound: &[bool],
    ) -> Result<Option<usize>, Interrupted> {
        let (host, own_rail) = (self.fabric.port(port).host, self.fabric.port(port).rail);
        for rail in (0..self.fabric.rails.len()).filter(|&rail| rail != own_rail) {
            let will_do = |&&peer: &&PortId| {
                is_sound[peer as usize]
                    && self.fabric.is_usable(peer)
                    && self.fabric.port(peer).host != host
            };
            let Some(&peer) = self.fabric.rails[rail].iter().find(will_do) else { continue };
            if matches!(self.test(&[[port, peer]])?[0], Outcome::Measured(figures) if figures.obstacle != Some(Obstacle::Silence))
            {
                return Ok(Some(rail));
            }
        }
        Ok(None)
    }
}
