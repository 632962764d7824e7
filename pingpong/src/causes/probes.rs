//! What the arrival and loss of probes say about a path.

use crate::diagnosis::{End, Finding, Place};
use crate::settings::Settings;
use serde::{Deserialize, Serialize};

/// A probe is `COPIES` datagrams in each direction, of each size that both ports can carry.
pub const SIZES: [u32; 6] = [64, 256, 512, 1024, 2048, 4096];
pub const COPIES: u8 = 8;

/// The number of datagrams of each size that arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arrivals(pub [u8; SIZES.len()]);

pub fn sizes(largest: u32) -> &'static [u32] {
    &SIZES[..SIZES.partition_point(|&size| size <= largest).max(1)]
}

/// Adjusts the settings of a run whose packets have already passed both ways. The path's MTU may
/// lie between two probe sizes, so only the size below the run's can show that the MTU has shrunk.
pub fn as_proven(settings: Settings) -> Settings {
    Settings {
        size: sizes(settings.packet_bytes()).last().map_or(0, |&size| size.min(settings.size)),
        ..settings
    }
}

#[derive(Clone)]
pub struct Probed {
    /// The client's place and the server's.
    pub places: [Place; 2],
    /// Whether the probe used traffic class 0 and service level 0, unlike the run.
    pub unmarked: bool,
    pub largest: u32,
    /// What arrived of the client's datagrams, and of the server's.
    pub arrived: [Arrivals; 2],
}

/// What became of the probes in one direction.
#[derive(Clone, Copy, PartialEq)]
pub enum OneWayResult {
    Dead,
    /// Nothing larger than `passes` arrives.
    Narrow {
        passes: u32,
        fails: u32,
    },
    Open {
        lost: u32,
    },
}

impl Arrivals {
    pub fn result(self, largest: u32) -> OneWayResult {
        let sizes = sizes(largest);
        let counts = &self.0[..sizes.len()];
        let passing = counts.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
        // On a path that loses much, a whole size can go missing by chance.
        let clear_cut = counts[..passing].iter().all(|&count| count >= COPIES - 2);
        match (passing, sizes.get(passing)) {
            (0, _) => OneWayResult::Dead,
            (_, Some(&fails)) if clear_cut => {
                OneWayResult::Narrow { passes: sizes[passing - 1], fails }
            }
            _ => OneWayResult::Open {
                lost: counts.iter().map(|&count| u32::from(COPIES.saturating_sub(count))).sum(),
            },
        }
    }
}

impl Probed {
    fn outcomes(&self) -> [OneWayResult; 2] {
        self.arrived.map(|arrivals| arrivals.result(self.largest))
    }

    /// Returns the last size that passes and the first that fails, if the run's packets are too
    /// large for the path.
    fn too_narrow(&self, settings: &Settings) -> Option<(u32, u32)> {
        let packet = settings.packet_bytes();
        let limit = |outcome| match outcome {
            OneWayResult::Narrow { passes, fails } if passes < packet => Some((passes, fails)),
            _ => None,
        };
        self.outcomes().into_iter().filter_map(limit).min()
    }

    pub fn is_dead(&self) -> bool {
        self.outcomes().contains(&OneWayResult::Dead)
    }

    /// Returns whether a run with these settings could work on this path.
    pub fn carries(&self, settings: &Settings) -> bool {
        self.largest >= settings.packet_bytes()
            && !self.is_dead()
            && self.too_narrow(settings).is_none()
    }

    /// Describes the path on which the run failed. `apart` says that the path's ends are on
    /// different subnets, and that a path within one subnet works.
    pub fn verdict(&self, settings: &Settings, apart: bool) -> Finding {
        let [client, server] = self.places.clone();
        let outcomes = self.outcomes();
        let sizes = sizes(self.largest);
        match (outcomes, self.too_narrow(settings)) {
            ([OneWayResult::Dead, OneWayResult::Dead], _) if apart => {
                Finding::OtherRails { client, server }
            }
            ([OneWayResult::Dead, OneWayResult::Dead], _) => {
                Finding::NoProbePassed { client, server }
            }
            ([OneWayResult::Dead, _], _) => Finding::OneWay { from: client, to: server },
            ([_, OneWayResult::Dead], _) => Finding::OneWay { from: server, to: client },
            (_, Some((passes, fails))) => {
                Finding::PathMtu { passes, fails, datagram: settings.path_mtu().is_none() }
            }
            _ => {
                let mut lost = 0;
                let mut largest = self.largest;
                for outcome in outcomes {
                    match outcome {
                        OneWayResult::Open { lost: missing } => lost += missing,
                        OneWayResult::Narrow { passes, .. } => largest = largest.min(passes),
                        OneWayResult::Dead => {}
                    }
                }
                let sent = 2 * sizes.len() as u32 * u32::from(COPIES);
                Finding::ProbesPassed { largest, lost, sent }
            }
        }
    }

    /// Recommends this path, which carries the run, in place of the ends that the run was `using`.
    pub fn advice(&self, settings: &Settings, using: [&End; 2]) -> Finding {
        if self.unmarked {
            let Settings { traffic_class, service_level, .. } = *settings;
            return Finding::ClassDropped { traffic_class, service_level };
        }
        let [client, server] = self.places.clone();
        let moves = [client.end != *using[0], server.end != *using[1]];
        Finding::OtherPath { client, server, moves }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::causes::made_up::survey;
    use crate::settings::Transport::{self, Rc, Ud};

    fn probed(there: &str, back: &str) -> Probed {
        let places = [1, 2].map(|host| {
            let side = survey(host, "mlx5_0 e=10.0.0.N/24", "");
            side.place(&side.using).unwrap()
        });
        let count = |digits: &str| {
            Arrivals(std::array::from_fn(|at| {
                digits.as_bytes().get(at).map_or(0, |digit| digit - b'0')
            }))
        };
        Probed {
            places,
            unmarked: false,
            largest: SIZES[there.len() - 1],
            arrived: [there, back].map(count),
        }
    }

    fn settings(transport: Transport, size: u32, mtu: u32) -> Settings {
        Settings { size, mtu, ..Settings::new(transport) }
    }

    #[test]
    fn only_a_clear_pattern_names_a_cause() {
        let jumbo = settings(Rc, 4096, 4096);
        for (there, back, settings, expected) in [
            (
                "888800",
                "888800",
                jumbo,
                "1024 bytes pass and 2048 do not: the path's MTU is smaller than the ports'; use -m 1024",
            ),
            ("888888", "878000", jumbo, "use -m 512"),
            ("888800", "888880", jumbo, "use -m 1024"),
            ("888800", "888800", settings(Ud, 2000, 1024), "keep -s within 1024"),
            ("800000", "888888", jumbo, "no MTU is that small"),
            // The run's packets were small enough, so the MTU is not why the run failed.
            ("888800", "888800", settings(Rc, 4096, 1024), "up to 1024 bytes pass both ways"),
            ("888800", "888800", settings(Rc, 64, 4096), "up to 1024 bytes pass both ways"),
            ("8888", "8888", settings(Rc, 4096, 1024), "up to 1024 bytes pass both ways"),
            ("213120", "888888", jumbo, "39 of 96 were lost"),
            (
                "000000",
                "888888",
                jumbo,
                "none passes from mlx5_0 on host1 (10.0.0.1) to mlx5_0 on host2",
            ),
            ("100000", "000000", jumbo, "none passes from mlx5_0 on host2"),
            ("000000", "000000", jumbo, "no probe passes either way"),
        ] {
            let words = probed(there, back).verdict(&settings, false).to_string();
            assert!(words.contains(expected), "{there} {back}: {words}");
        }
    }

    #[test]
    fn a_size_that_has_passed_is_not_too_large() {
        let path = probed("888800", "888800");
        let between = settings(Ud, 1200, 1024);
        assert!(!path.carries(&between) && path.carries(&as_proven(between)));
        assert!(!path.carries(&as_proven(settings(Ud, 2048, 1024))));
    }

    #[test]
    fn a_path_whose_ports_are_too_small_is_no_way_out() {
        let carried =
            [1024, 1025].map(|size| probed("8888", "8888").carries(&settings(Ud, size, 1024)));
        assert_eq!(carried, [true, false]);
    }

    #[test]
    fn random_loss_is_not_taken_for_an_mtu() {
        let mut rng = fastrand::Rng::with_seed(12);
        for percent in (0..100).cycle().take(20_000) {
            let count = |_| (0..COPIES).map(|_| u8::from(rng.u8(..100) >= percent)).sum();
            let arrived = [Arrivals(std::array::from_fn(count)), Arrivals([COPIES; 6])];
            let path = Probed { arrived, ..probed("888888", "") };
            assert_eq!(path.too_narrow(&settings(Rc, 4096, 4096)), None, "{arrived:?}");
        }
    }

    #[test]
    fn the_advice_names_only_the_side_that_must_move() {
        let path = probed("8", "8");
        let same = &path.places[0].end;
        let other = &End::default();
        for (using, expected) in [
            ([same, other], "; use -d mlx5_0 -g 0 on the server"),
            ([other, same], "; use -d mlx5_0 -g 0 on the client"),
            ([other, other], "; use -d mlx5_0 -g 0 on the client and -d mlx5_0 -g 0 on the server"),
        ] {
            let advice = path.advice(&Settings::default(), using).to_string();
            assert!(advice.ends_with(expected), "{advice}");
        }
    }
}
