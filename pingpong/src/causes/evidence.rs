//! Guesses at why a run failed. A known cause is never followed by a guess.

use crate::diagnosis::{Class, Diagnosis, Error, Finding, Kind, Progress, Setting, Side};
use crate::settings::{Op, Settings, TransportCaps};

pub struct FailureEvidence<'run> {
    /// The error so far, with both sides' findings and the results of any probes.
    pub error: &'run Error,
    pub settings: &'run Settings,
    pub caps: TransportCaps,
    pub op: Op,
    pub ethernet: bool,
    pub efa: bool,
    pub got: Progress,
    /// Whether this side sends first.
    pub leads: bool,
    pub peer: PeerAccount,
}

/// What the peer has said of the failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PeerAccount {
    /// The peer is plain, so it has no control channel to report on.
    Plain,
    /// The peer timed out while it waited for this side.
    Stalled,
    Other,
}

impl FailureEvidence<'_> {
    fn any(&self, test: impl Fn(&Finding) -> bool) -> bool {
        self.error.diagnoses().iter().any(|diagnosis| test(&diagnosis.finding))
    }

    fn has_known_cause(&self) -> bool {
        let kind = self.error.kind();
        self.any(|finding| match finding {
            // Different counts explain only a peer that has finished early.
            Finding::Differs { setting: Setting::Iterations, .. } => kind == Kind::PeerFinished,
            // A failed completion raises an event too, which a plain peer's settings may explain.
            Finding::Event { .. } => self.peer != PeerAccount::Plain || kind != Kind::Completion,
            _ => finding.class().is_cause(),
        })
    }

    fn is_timeout(&self) -> bool {
        self.error.is_timeout() || self.peer == PeerAccount::Stalled
    }

    /// Returns whether nothing arrived and nothing could be probed.
    pub fn is_unexplored(&self) -> bool {
        let was_probed =
            self.error.has_class(Class::PathFault) || self.error.has_class(Class::ProbeResult);
        // Where a route is missing, another port or GID may still reach the peer.
        let has_no_route = self.any(|finding| matches!(finding, Finding::NoRoute { .. }));
        let is_explained = self.has_known_cause() && !has_no_route;
        self.is_timeout() && self.got.received == 0 && !was_probed && !is_explained
    }

    fn peers_progress(&self) -> Option<Progress> {
        self.error.diagnoses().iter().find_map(|diagnosis| match diagnosis {
            Diagnosis { side: Side::Remote, finding: Finding::Progress(got), .. } => Some(*got),
            _ => None,
        })
    }

    pub fn guesses(&self) -> Vec<Finding> {
        // Every guess is about packets, which iWARP leaves to TCP.
        if self.has_known_cause() || !self.caps.own_packets {
            return Vec::new();
        }
        let Self { settings, got, ethernet, .. } = *self;
        let messages = self.peers_progress().map_or(0, |remote| remote.received);
        let answers = self.peers_progress().map_or(0, |remote| remote.sent);
        // A single answer may have been lost by chance, and a follower may have none to wait for.
        if self.is_unexplored() && answers > 1 && self.leads {
            return vec![Finding::NothingCameBack { messages, answers }];
        }

        let timed_out = self.is_timeout();
        let is_silent = timed_out && got.received == 0;
        let is_plain = self.peer == PeerAccount::Plain;
        let probes_pass = self.any(|finding| matches!(finding, Finding::ProbesPassed { .. }));
        let no_probe_passes = self.any(|finding| matches!(finding, Finding::NoProbePassed { .. }));
        let packet = settings.packet_bytes();
        let transport = settings.transport.to_string();

        let mut guesses = Vec::new();
        if is_silent && messages == 0 && !probes_pass {
            guesses.push(if self.efa {
                Finding::NothingArrivedOnEfa
            } else {
                Finding::NothingArrived { ethernet }
            });
        }
        if self.is_unexplored() && messages == 0 && packet > 1024 {
            guesses.push(Finding::MaybePathMtu { packet });
        }
        let was_refused = self.error.kind() == Kind::Completion && !timed_out;
        if is_plain && (was_refused || is_silent) {
            guesses.push(Finding::UnknownSettings {
                transport: transport.clone(),
                size: settings.size,
                mtu: settings.path_mtu(),
            });
        }
        if timed_out && !self.caps.reliable && !no_probe_passes {
            guesses.push(Finding::Lost { transport, message: got.received + 1 });
        }
        let writes_unreliably = self.op == Op::Write && !self.caps.reliable;
        if ethernet && probes_pass && writes_unreliably && settings.size > packet {
            guesses.push(Finding::UcWritesStuck);
        }
        if is_plain && timed_out && !is_silent {
            guesses.push(Finding::PlainPeerGone { received: got.received });
        }
        guesses
    }
}

#[test]
fn a_known_cause_is_never_followed_by_a_guess() {
    use crate::causes::made_up::code;
    use crate::settings::Transport::{Rc, Uc};
    let sample = |wanted: &str| {
        let all = include_str!("../diagnosis/codes.jsonl").lines();
        let mut all = all.map(|line| serde_json::from_str::<Finding>(line).unwrap());
        all.find(|finding| code([finding]) == wanted).unwrap()
    };
    let known = "port_not_active link_layers no_route no_neighbour gid_families peer_without_gid \
        mtu_above_link path_mtu one_way some_flows_dead other_rails class_dropped roce_versions peer_left peer_left_early peer_silent event";
    let known = known.split(' ').map(|found| (found, Uc, Op::Write, 0, true, ""));
    for (found, transport, op, received, plain, expected) in known.chain([
        ("stalled", Rc, Op::Send, 0, true, "nothing_arrived maybe_path_mtu unknown_settings"),
        ("stalled", Rc, Op::Send, 0, false, "nothing_arrived maybe_path_mtu"),
        ("stalled", Uc, Op::Send, 9, true, "lost plain_peer_gone"),
        ("no_probe_passed", Uc, Op::Send, 0, false, "nothing_arrived"),
        ("no_probe_passed", Uc, Op::Send, 9, false, ""),
        ("probes_passed", Rc, Op::Send, 0, false, ""),
        ("probes_passed", Uc, Op::Send, 9, false, "lost"),
        ("probes_passed", Uc, Op::Write, 9, false, "lost uc_writes_stuck"),
    ]) {
        let evidence = FailureEvidence {
            error: &Kind::Stalled.because(sample(found)),
            settings: &Settings { mtu: 2048, ..Settings::new(transport) },
            op,
            ethernet: true,
            efa: false,
            caps: transport.caps(),
            got: Progress { sent: 1, received, goal: None },
            leads: true,
            peer: if plain { PeerAccount::Plain } else { PeerAccount::Other },
        };
        assert_eq!(code(&evidence.guesses()), expected, "after {found}");
        let on_iwarp = transport.caps_on(crate::settings::Protocol::Iwarp);
        assert_eq!(FailureEvidence { caps: on_iwarp, ..evidence }.guesses(), []);
        if expected.ends_with("maybe_path_mtu") {
            let finding = Finding::Progress(Progress { sent: 4, received: 4, goal: None });
            let remote = Diagnosis { side: Side::Remote, finding, peer: String::new() };
            let error = &Error::new(Kind::Stalled).because_all([remote]);
            assert_eq!(code(&FailureEvidence { error, ..evidence }.guesses()), "nothing_came_back");
        }
    }
}
