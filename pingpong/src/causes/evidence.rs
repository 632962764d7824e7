//! What may be said of a failed run beyond what is known. A known cause is never followed by a guess.

use crate::diagnosis::{Diagnosis, Error, Finding, Kind, Progress, Setting, Side};
use crate::settings::{Op, Service, Settings};

pub struct FailureEvidence<'run> {
    /// With both sides' accounts, and what probes have found.
    pub error: &'run Error,
    pub settings: &'run Settings,
    pub op: Op,
    pub ethernet: bool,
    pub iwarp: bool,
    pub got: Progress,
    pub is_client: bool,
    /// The peer has no control channel.
    pub plain: bool,
    pub peer_stalled: bool,
}

impl FailureEvidence<'_> {
    fn any(&self, test: impl Fn(&Finding) -> bool) -> bool {
        self.error.diagnoses().iter().any(|diagnosis| test(&diagnosis.finding))
    }

    fn has_known_cause(&self) -> bool {
        use Finding::*;
        let kind = self.error.kind();
        self.any(|finding| match finding {
            Differs { setting, .. } => {
                *setting != Setting::Iterations || kind == Kind::PeerFinished
            }
            Event { .. } => !self.plain || kind != Kind::Completion,
            MtuAboveLink { .. } | PathMtu { .. } | OneWay { .. } | OtherRails { .. } => true,
            ClassDropped { .. } | RoceVersions { .. } => true,
            _ => finding.is_obstacle() || matches!(finding, PeerLeft | PeerLeftEarly | PeerSilent),
        })
    }

    fn is_unanswered(&self) -> bool {
        self.error.is_unanswered() || self.peer_stalled
    }

    /// Nothing arrived, and nothing could be probed.
    pub fn is_unexplored(&self) -> bool {
        use Finding::*;
        let probed = self.any(|finding| {
            matches!(finding, PathMtu { .. } | OneWay { .. } | NoProbePassed { .. })
                || matches!(finding, OtherRails { .. } | ProbesPassed { .. } | OtherPath { .. })
        });
        let other_cause = self.has_known_cause() && !self.any(|one| matches!(one, NoRoute { .. }));
        self.is_unanswered() && self.got.received == 0 && !probed && !other_cause
    }

    pub fn guesses(&self) -> Vec<Finding> {
        use Finding::*;
        let Self { error, settings, got, plain, ethernet, .. } = *self;
        // These guesses are about packets that iWARP leaves to TCP.
        if self.has_known_cause() || self.iwarp {
            return Vec::new();
        }
        let theirs = error.diagnoses().iter().find_map(|diagnosis| match diagnosis {
            Diagnosis { side: Side::Remote, finding: Progress(theirs), .. } => Some(*theirs),
            _ => None,
        });
        let (messages, answers) = theirs.map_or((0, 0), |theirs| (theirs.received, theirs.sent));
        let (unanswered, packet) = (self.is_unanswered(), settings.packet_bytes());
        let passable = self.any(|finding| matches!(finding, ProbesPassed { .. }));
        let cut = self.any(|finding| matches!(finding, NoProbePassed { .. }));
        // A single answer may have been lost by chance, and a server may have none to wait for.
        if self.is_unexplored() && answers > 1 && self.is_client {
            return vec![NothingCameBack { messages, answers }];
        }
        let writes = settings.service() == Service::UnreliableConnected && self.op == Op::Write;
        let silence = unanswered && got.received == 0;
        let misfit = error.kind() == Kind::Completion && !unanswered;
        let (transport, size, mtu) =
            (settings.transport.to_string(), settings.size, settings.path_mtu());
        let lost = Lost { transport: transport.clone(), message: got.received + 1 };
        let guesses = [
            (silence && messages == 0 && !passable, NothingArrived { ethernet }),
            (self.is_unexplored() && messages == 0 && packet > 1024, MaybePathMtu { packet }),
            (plain && (misfit || silence), UnknownSettings { transport, size, mtu }),
            (unanswered && !settings.service().resends() && !cut, lost),
            (ethernet && passable && writes && settings.size > packet, UcWritesStuck),
            (plain && unanswered && !silence, PlainPeerGone { received: got.received }),
        ];
        guesses.into_iter().filter_map(|(applies, guess)| applies.then_some(guess)).collect()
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
        mtu_above_link path_mtu one_way other_rails class_dropped roce_versions peer_left peer_left_early peer_silent event";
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
            iwarp: false,
            got: Progress { sent: 1, received, goal: None },
            is_client: true,
            plain,
            peer_stalled: false,
        };
        assert_eq!(code(&evidence.guesses()), expected, "after {found}");
        assert_eq!(FailureEvidence { iwarp: true, ..evidence }.guesses(), []);
        if expected.ends_with("maybe_path_mtu") {
            let finding = Finding::Progress(Progress { sent: 4, received: 4, goal: None });
            let theirs = Diagnosis { side: Side::Remote, finding, peer: String::new() };
            let error = &Error::new(Kind::Stalled).because_all([theirs]);
            assert_eq!(code(&FailureEvidence { error, ..evidence }.guesses()), "nothing_came_back");
        }
    }
}
