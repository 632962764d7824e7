//! Tests on healthy links.

use crate::hosts::*;
use crate::support::*;

#[test]
fn ours_and_the_originals_meet_in_every_role() {
    for transport in TRANSPORTS {
        let [ours, original] =
            [ours, original].map(|program| program(transport).args("-e -n 40 -c -d rxe1 -g 1"));
        let expected = across(original.clone(), original.clone(), MANAGEMENT);
        for (server, client) in [(&ours, &ours), (&ours, &original), (&original, &ours)] {
            let found = across(server.clone(), client.clone(), MANAGEMENT).map(Run::passes);
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(masked(&found.stdout), masked(&expected.stdout), "{found}");
            }
        }
    }
}

#[test]
fn every_mode_crosses_with_every_byte_checked() {
    let one_sided = ONE_SIDED.map(|(transport, op)| (transport, format!("--op {op}")));
    let sends = MODES.map(|(transport, mode)| (transport, mode.to_owned()));
    for (transport, mode) in sends.into_iter().chain(one_sided) {
        let client = tool(transport).args("-e -c -n 20 -s 2001 --json").args(&mode);
        let [_, client] = across(tool(transport), client, RAIL0).map(Run::passes);
        let row = client.json().remove(0);
        assert!(row["iters"] == 20 && row["checked"] == true, "{row}");
        assert_eq!(row["remote"]["gid"], "::ffff:198.18.0.2");
    }
}

#[test]
fn rc_crosses_a_lossy_cable() {
    let _lossy =
        Changed::on(2, "tc qdisc add dev rail1 root netem loss 3%", "tc qdisc del dev rail1 root");
    let side = || ours("rc").args("-e -c -n 100 -d rxe1");
    for run in across(side(), side(), RAIL1) {
        run.passes();
    }
}
