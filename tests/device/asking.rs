//! What we ask of a device beyond what the originals ask.

use crate::support::*;

#[test]
fn a_device_that_gives_no_more_than_the_originals_need_will_do() {
    let mut cases = vec![
        ("rc", "-N -s 64"),
        ("rc", "-s 64 -c"),
        ("uc", "-s 64"),
        ("ud", "-s 64"),
        ("srq", "-s 64"),
    ];
    cases.extend((DEVICE.report["flags"]["-t"] == true).then_some(("rc", "-t -c")));
    for (transport, flags) in cases {
        let side = |program: fn(&str) -> Line| {
            program(transport).on_device().args("-n 20").args(flags).sabotaged("exact")
        };
        let expected = both_pass(side(original), side(original));
        for (found, expected) in both_pass(side(ours), side(ours)).iter().zip(&expected) {
            assert_alike(found, expected);
        }
    }
}

#[test]
fn inline_data_stays_within_the_fast_doorbell() {
    for (transport, flags, most) in [("rc", "", 236), ("ud", "", 188), ("rc", "--op write", 220)] {
        for (size, asked) in [(most, most), (most + 1, 0)] {
            let client = tool(transport).args(&format!("-e -n 1 -s {size} {flags}"));
            let [_, client] =
                pair(tool(transport).on_device(), client.on_device().sabotaged("tell-qps"));
            let last = client.stderr.lines().rfind(|line| line.starts_with("inline"));
            assert_eq!(last, Some(&*format!("inline {asked}")), "{client}");
        }
    }
}

#[test]
fn no_more_reads_are_begun_than_the_responder_can_answer() {
    let client = tool("rc -e -n 40 --op read --window 8").on_device().sabotaged("tell-qps");
    let [_, client] = pair(tool("rc").on_device().sabotaged("few-reads"), client);
    client.says(&["reads 2\n"]);
}

#[test]
fn a_provider_that_sets_no_errno_is_not_given_a_stale_one() {
    let run = ours("rc").on_device().sabotaged("no-pd").run();
    run.fails(&["ibv_alloc_pd failed: the provider gave no reason"]);
}
