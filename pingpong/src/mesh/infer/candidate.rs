//! What it costs to name a part: the log of the odds against its being faulty, plus the surprise
//! (negative log-likelihood) that is left in its own tests.

use crate::mesh::tally::TestTally;
use crate::mesh::thresholds::ODDS_FOR_A_SUSPECT;
use crate::mesh::topology::Part;

#[derive(Clone)]
pub struct PartCandidate {
    pub part: Part,
    /// The log of the odds against the part being faulty.
    pub log_odds: f64,
    /// The tally of the unexplained links that cross the part.
    pub tally: TestTally,
    pub bad_links: usize,
    /// If the part has fewer bad links than this number, the links themselves are the better
    /// explanation.
    pub least_bad_links: usize,
}

impl PartCandidate {
    /// `log_count` is the log of how many such parts there are.
    pub fn new(part: Part, log_count: f64, least_bad_links: usize) -> Self {
        let log_odds = ODDS_FOR_A_SUSPECT.ln() + log_count;
        Self { part, log_odds, tally: TestTally::default(), bad_links: 0, least_bad_links }
    }

    /// Adds the tally of one link that crosses the part.
    pub fn add(&mut self, link: TestTally) {
        self.tally += link;
        self.bad_links += usize::from(link.bad > 0);
    }

    pub fn remove(&mut self, link: TestTally) {
        self.tally = self.tally - link;
        self.bad_links -= usize::from(link.bad > 0);
    }

    /// An intermittent fault costs more, because its rate was fitted to the same tests.
    pub fn price_with_rate(&self) -> f64 {
        let rate = if self.tally.good > 0 { f64::from(self.tally.total()).ln() / 2.0 } else { 0.0 };
        self.log_odds + rate
    }

    pub fn cost(&self) -> f64 {
        self.price_with_rate() + self.tally.surprise()
    }

    pub fn cost_per_bad_test(&self) -> f64 {
        self.cost() / f64::from(self.tally.bad)
    }

    /// `all` is the tally of all unexplained tests, including the candidate's own.
    pub fn is_significant(&self, all: TestTally) -> bool {
        stands_out(self.tally, all - self.tally, self.price_with_rate())
    }
}

/// Returns whether `own` is significantly worse than `rest`. The log of the likelihood ratio bounds
/// a binomial tail, and the `log_odds` corrects that bound for the number of parts.
pub fn stands_out(own: TestTally, rest: TestTally, log_odds: f64) -> bool {
    let gain = (own + rest).surprise() - own.surprise() - rest.surprise();
    own.bad_share() > rest.bad_share() && gain > log_odds
}
