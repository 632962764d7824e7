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
    let run = mesh_on_sim(2, "").args("--pkey-index 1").run();
    assert!(run.status != Some(0) && run.stdout.contains("partition"), "{run}");
    let run = mesh_on_sim(2, "").args("-i 2").run();
    assert!(run.status != Some(0), "{run}");
    mesh_on_sim(2, "").args("-i 1").run().passes();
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
