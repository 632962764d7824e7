//! The proof of a client's address.

use super::*;
use pingpong_core::run::knock::{Doorkeeper, Knocker};

fn knock(case: &Case) -> [Outcome; 2] {
    let (mut ends, _) = case.connect(case.settings, 1);
    let mut knocker = Knocker::new(&mut ends[0], &case.settings).unwrap();
    let number = 0xdead_beef_u32.try_into().unwrap();
    let mut doorkeeper = Doorkeeper::new(&mut ends[1], &case.settings, number).unwrap();
    case.drive(ends, &mut knocker, &mut doorkeeper)
}

#[test]
fn it_passes_whatever_the_link_does_and_the_server_sends_no_more_than_it_gets() {
    for (case, _) in cases(2) {
        let [client, server] = knock(&Case { trouble: 2.0 * case.trouble, ..case });
        assert!(matches!([client.verdict, server.verdict], [Some(Ok(())), Some(Ok(()))]));
        assert!(server.counts.sent < server.counts.received);
    }
}

#[test]
fn a_server_that_hears_nothing_sends_nothing() {
    for (case, _) in cases(1).filter(|(case, _)| !case.settings.caps().reliable) {
        let [_, server] = knock(&Case { trouble: 1.0, ..case });
        assert_eq!(server.verdict.unwrap().unwrap_err().kind(), Kind::Stalled);
        assert!(server.sent.first.is_none());
    }
}
