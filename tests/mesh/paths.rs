//! The options that choose the path of every link.

use crate::support::*;

/// Returns what the QPs of a passing mesh's head were connected with.
fn qps_of(options: &str) -> Vec<String> {
    let mut ranks = job(&["a", "b"], options);
    for rank in &mut ranks {
        *rank = rank.clone().sabotaged("tell-paths");
    }
    let mut ranks: Vec<_> = ranks.into_iter().map(Line::start).collect();
    let head = ranks.remove(0).finish().passes();
    ranks.remove(0).finish_after(&head).passes();
    head.stderr.lines().map(Into::into).collect()
}

#[test]
fn every_qp_takes_the_path_that_was_asked_for() {
    let lines = qps_of("-g 0 -m 512 --flow-label 77 --hop-limit 9 --pkey-index 1 -q 3");
    let paths: Vec<_> = lines.iter().filter(|line| line.starts_with("path")).collect();
    // One QP pings, and three write in each of four trials.
    assert_eq!(paths, ["path: MTU 512, flow 77, hops 9"; 13]);
    // The doctor's QPs come first, and send nothing.
    let partitions = lines.iter().filter(|line| line.starts_with("partition"));
    let of_tests: Vec<_> = partitions.skip_while(|line| *line == "partition 0").collect();
    assert!(of_tests.len() > 13 && of_tests.iter().all(|line| *line == "partition 1"), "{lines:?}");
}

#[test]
fn a_path_that_the_ports_lack_is_no_pass() {
    let mesh = |options| mesh_on_sim(2, "").args(options).run();
    mesh("--pkey-index 1").cannot_judge(&[]).prints(&["needs 2 partition keys (--pkey-index)"]);
    mesh("-i 2").cannot_judge(&[]).prints(&["there is no link to test"]);
}

#[test]
fn a_port_that_was_not_asked_for_is_not_missed_from_the_baseline() {
    let folder = Folder::new();
    let mesh = || mesh_on_sim(2, SLOW_CABLES).args(FEW_BYTES).args("--margin 90%");
    let saved = mesh().arg("--json").run().passes();
    let mut lines = saved.json();
    let mut on_port_2 = lines.iter().find(|line| line["type"] == "link").unwrap().clone();
    on_port_2["port"] = 2.into();
    on_port_2["remote_port"] = 2.into();
    lines.insert(0, on_port_2);
    lines.last_mut().unwrap()["links"] = 2.into();
    let text: Vec<_> = lines.iter().map(ToString::to_string).collect();
    let baseline = folder.write("baseline", &text.join("\n"));
    let compared = || mesh().arg("--baseline").arg(&baseline);
    compared().run().fails(&[]).prints(&["sim0 is in the baseline"]);
    compared().args("-i 1").run().passes();
}

#[test]
fn packets_are_counted_at_the_size_that_was_sent() {
    let run = mesh_on_sim(2, "").args("-m 512 --json").run().passes();
    let link = run.json().into_iter().find(|line| line["type"] == "link").unwrap();
    assert_eq!(link["path_mtu"], 512, "{link}");
}

#[test]
fn what_no_link_could_do_is_refused_at_once() {
    for (options, cause) in [
        ("-m 1500", "-m must be"),
        ("-q 0", "-q"),
        ("--flow-label 2000000", "--flow-label must be"),
        ("--cm --pkey-index 1", "rdma_cm chooses the path"),
    ] {
        mesh_on_sim(2, "").args(options).run().cannot_judge(&[cause]);
    }
}
