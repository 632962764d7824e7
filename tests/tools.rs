//! The tests that need outside tools: the sanitizers, strace, perftest and the linters. They all
//! run on sim0.

#[path = "support/mod.rs"]
mod support;

use support::*;

const VALGRIND: &str = "valgrind --quiet --fair-sched=yes --leak-check=full --errors-for-leak-kinds=definite,indirect --error-exitcode=9";

/// Returns the program under AddressSanitizer, and under Valgrind. Either turns a finding into
/// another exit status.
fn sanitized(name: &str) -> [Line; 2] {
    [
        c_program(&format!("asan-{name}"))
            .env("ASAN_OPTIONS", "exitcode=9:verify_asan_link_order=0"),
        c_program(name).under(VALGRIND),
    ]
}

#[test]
fn the_library_is_clean() {
    for case in [
        "bad_arguments",
        "other_struct_sizes",
        "live_fields",
        "connecting",
        "failed_close",
        "resizing",
        "threads",
    ] {
        for line in sanitized("library") {
            line.args("sim0 -1").arg(case).on_sim("").run().passes();
        }
    }
}

#[test]
fn what_forks_use_is_clean() {
    for case in ["own_fields", "sides", "depths", "pieces", "waiting"] {
        for line in sanitized("forks") {
            line.args("sim0 -1").arg(case).on_sim("").run().passes();
        }
    }
}

#[test]
fn a_measurement_with_losses_is_clean_and_has_its_figures() {
    for line in sanitized("measuring") {
        let (_server, port) = serve(tool("ud").on_sim(""));
        let client = line.args(&format!("sim0 -1 2 {port} 1 localhost 0 8")).on_sim("--loss 0.05");
        let result = client.run().passes().json().remove(0);
        assert!(result["status"] == -13 && result["codes"] == "loss_above_limit ", "{result}");
        assert!(result["lost"].as_f64() > Some(0.0), "{result}");
    }
}

#[test]
fn a_sending_thread_does_not_race_with_a_receiving_one() {
    let helgrind = format!(
        "valgrind --tool=helgrind --quiet --fair-sched=yes --error-exitcode=9 --suppressions={ROOT}/tests/c/sim0.supp"
    );
    let run = |case| c_program("forks").args("sim0 -1").arg(case).under(&helgrind).on_sim("").run();
    run("two_threads").passes();
    assert_eq!(run("racing").says(&["data race", "libpingpong.so"]).status, Some(9));
}

#[test]
fn a_qp_that_was_replaced_lasts_as_long_as_its_session() {
    let both = "--adapter mlx5 --link roce";
    for line in sanitized("library") {
        let (_server, port) = serve(ours("rc").args("-e -n 9 -g 2").on_sim(both));
        let case = format!("sim0 -1 early_qp {port}");
        line.args(&case).sabotaged("no-reset").on_sim(both).run().passes();
    }
}

/// Fails each step in turn, until there is none left to fail. Returns how many there were.
fn steps_of(run: impl Fn(&str) -> Run) -> usize {
    let failed_cleanly = |step: &usize| {
        let run = run(&step.to_string());
        assert!(matches!(run.status, Some(0 | 1)), "step {step}: {run}");
        run.status == Some(1)
    };
    (1..).take_while(failed_cleanly).count()
}

#[test]
fn each_step_of_opening_a_session_fails_cleanly() {
    for (transport, steps) in [(0, 7), (3, 10)] {
        for line in sanitized("library") {
            assert_eq!(
                steps_of(|step| line
                    .clone()
                    .args(&format!("sim0 -1 set_up {transport}"))
                    .sabotaged(step)
                    .on_sim("")
                    .run()),
                steps
            );
        }
    }
}

#[test]
fn each_step_of_a_legacy_harness_fails_cleanly() {
    for (transport, steps) in TRANSPORTS.into_iter().zip([9, 9, 10, 70]) {
        // Valgrind is too slow for all of srq's 16 QPs, whose steps a session has covered.
        for line in sanitized(&format!("harness-{transport}"))
            .into_iter()
            .take(if transport == "srq" { 1 } else { 2 })
        {
            let attempt = |step: &str| {
                let (_server, port) = serve(original(transport).args("-e -n 20").on_sim(""));
                line.clone()
                    .args(&format!("sim0 -1 0 {port} 20 localhost"))
                    .sabotaged(step)
                    .on_sim("")
                    .run()
            };
            assert_eq!(steps_of(attempt), steps);
        }
    }
}

#[test]
fn querying_a_cq_does_not_enter_the_kernel() {
    let trace = c_program("library")
        .args("sim0 -1 querying")
        .under("strace")
        .on_sim("")
        .run()
        .passes()
        .stderr;
    let marks: Vec<_> = trace
        .lines()
        .enumerate()
        .filter(|(_, line)| line.contains("MARK"))
        .map(|(number, _)| number)
        .collect();
    assert_eq!(marks[1], marks[0] + 1, "{trace}");
}

/// A busy poller looks at its peer only after 20 ms of silence, and sim0 itself may yield the core.
#[test]
fn a_poller_makes_no_system_call_of_its_own() {
    let side = || ours("rc").args("-n 20000 -s 64");
    let [_, client] =
        both_pass(side().on_sim(""), side().under("strace -e trace=!sched_yield,futex").on_sim(""));
    assert!(client.stderr.lines().count() < 2000, "{} calls", client.stderr.lines().count());
}

#[test]
fn the_examples_build_with_make_and_with_cmake() {
    let sources = shell("cd examples; ls *.c").replace(".c\n", "\n");
    for build in ["make", "cmake . && cmake --build ."] {
        let built = shell(&format!(
            "export PKG_CONFIG_PATH=$PWD/target/stage/lib/pkgconfig MAKEFLAGS=; copy=$(mktemp -d); \
             trap 'rm -r $copy' EXIT; cp -r examples/* $copy; cd $copy; ({build}) >&2; \
             grep -ls libpingpong.so.1 $(find * -maxdepth 0 -type f -executable)"
        ));
        assert_eq!(built, sources);
    }
}

#[test]
fn the_manual_pages_and_the_zsh_completion_are_well_formed() {
    // Whether the pages that ours refer to are installed is this machine's affair.
    let run = Line::shell(&format!(
        "mandoc -T lint {ROOT}/target/stage/share/man/*/* 2>&1 | grep -vE 'referenced manual not found|outdated mandoc.db'"
    ))
    .run();
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("", ""));
    Line::new("zsh")
        .args(&format!("-n {ROOT}/packaging/completions/ibv_pingpong.zsh"))
        .run()
        .passes();
}
