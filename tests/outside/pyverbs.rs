//! rdma-core's own test suite, as Debian's python3-pyverbs has it.

use crate::Fabric;
use crate::support::*;

/// The tests that may skip themselves, because sim0 or the machine lacks their feature.
const LACKING: [&str; 6] = ["test_flow", "test_rss", "tag_matching", "dmabuf", "import", "huge"];

#[test]
fn none_of_its_tests_fails_or_misses_what_sim0_has() {
    let folder = format!("{}/pyverbs/tests", env!("CARGO_TARGET_TMPDIR"));
    shell(&format!(
        "rm -rf '{folder}'; mkdir -p '{folder}'; cd '{folder}'; cp /usr/share/doc/rdma-core/tests/*.py* .; \
        rm test_{{mlx5,efa,cuda}}*; gunzip --force *.gz"
    ));
    // The tests choose sizes and flags at random.
    let seeded = format!(
        "import random, sys; random.seed(1); sys.path[:0] = ['{folder}']; import run_tests"
    );
    for fabric in Fabric::both() {
        let python = Line::new("/usr/bin/python3").arg("-c").arg(&seeded);
        let run = fabric
            .run(python.args(&format!("-v --dev sim0 --gid {}", fabric.gid_index)))
            .run()
            .passes();
        let (skipped, passed): (Vec<_>, Vec<_>) =
            run.stderr.split("\ntest_").partition(|test| test.contains("... skipped"));
        for test in skipped {
            let of_roce = test.contains("ah_roce") && fabric.link == "ib";
            let makes_raw_qp = test.contains("_raw_") && !test.contains("illegal_caps");
            let lacking = LACKING.iter().any(|name| test.contains(name));
            assert!(lacking || of_roce || makes_raw_qp, "{test}");
        }
        assert!(passed.len() >= 139, "{run}");
    }
}
