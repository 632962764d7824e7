//! Whatever two originals do, any pair with one or two of ours does too.

use crate::support::*;

fn all_pairings(transport: &str, flags: &str) {
    let side = |program: fn(&str) -> Line| program(transport).on_device().args(flags);
    let expected = both_pass(side(original), side(original));
    for (server, client) in
        [(side(ours), side(ours)), (side(ours), side(original)), (side(original), side(ours))]
    {
        for (found, expected) in both_pass(server, client).iter().zip(&expected) {
            assert_alike(found, expected);
        }
    }
}

fn spread(transport: &str, cases: &[&str]) {
    for flags in cases {
        all_pairings(transport, flags);
        all_pairings(transport, &format!("{flags} -e"));
    }
}

#[test]
fn rc() {
    spread(
        "rc",
        &[
            "-n 600",
            "-s 1 -n 1 -l 3",
            "-s 200 -r 1 -n 40 -m 256 -N",
            "-s 70001 -m 4096 -r 2 -n 9 -c",
            "-s 9 -N -n 20",
        ],
    );
}

#[test]
fn uc() {
    spread("uc", &["-n 600", "-s 1 -n 1", "-s 64 -r 5 -n 40 -m 512", "-s 20001 -m 2048 -n 9 -c"]);
}

#[test]
fn ud() {
    spread("ud", &["-n 600", "-s 0 -n 1", "-s 64 -r 5 -n 40 -l 1", "-s 1000 -n 9 -c"]);
}

#[test]
fn srq() {
    spread(
        "srq",
        &["-n 600", "-s 1 -q 1 -n 1", "-s 64 -q 255 -n 700", "-s 20001 -q 3 -r 9 -m 4096 -n 20 -c"],
    );
}

#[test]
fn no_exchanges_is_a_pass() {
    for transport in TRANSPORTS {
        all_pairings(transport, "-n 0");
    }
}

#[test]
fn receives_never_run_dry() {
    for (transport, flags) in [
        ("rc", "-r 1"),
        ("uc", "-r 1"),
        ("ud", "-r 1"),
        ("srq", "-r 1 -q 1"),
        ("srq", "-q 255 -r 255 -s 64"),
    ] {
        for mode in ["-n 300", "-n 600 -e", "-n 300 -e -c"] {
            let side = || ours(transport).on_device().args(flags).args(mode);
            both_pass(side(), side());
        }
    }
}

/// Where the originals can use a feature we must too, and where they cannot we refuse as they do.
#[test]
fn optional_features() {
    for (transport, flags) in [
        ("rc", "-o"),
        ("rc", "-O"),
        ("rc", "-o -P"),
        ("rc", "-O -P -N"),
        ("rc", "-t"),
        ("rc", "-j"),
        ("rc", "-j -s 8 -c"),
        ("srq", "-o"),
    ] {
        let flag = flags.split(' ').next().unwrap();
        if DEVICE.report["flags"][flag] == true && flag == "-t" {
            // With -e as well, the original takes an event that finds the CQ empty for a failure.
            all_pairings(transport, "-t -n 30");
            all_pairings(transport, "-t -n 1");
            let side = || ours(transport).on_device().args("-t -e -n 300");
            for run in both_pass(side(), side()) {
                run.prints(&["Average receive completion"]);
            }
        } else if DEVICE.report["flags"][flag] == true {
            spread(transport, &[&format!("{flags} -n 30")]);
        } else {
            assert_ne!(DEVICE.name, "sim0", "sim0 has {flag}");
            fails_alike(transport, flags);
        }
    }
}

#[test]
fn unprotected_memory() {
    let side = || ours("rc").on_device().args("-U -c -e -n 30");
    match (DEVICE.report["flags"]["-U"] == true, original_has_unprotected()) {
        (true, true) => spread("rc", &["-U -n 30 -c"]),
        (true, false) => drop(both_pass(side(), side())),
        (false, _) => {
            assert_ne!(DEVICE.name, "sim0");
            side().run().fails(&["-U"]);
        }
    }
    for (flags, other) in [("-U -j -P", "device memory"), ("-U -O", "ODP")] {
        let line = format!("CoCo unprotected memory cannot be used with {other}");
        ours("rc").args(flags).run().fails(&["-U excludes"]).ends_with(&line);
        if original_has_unprotected() {
            fails_alike("rc", flags);
        }
    }
    if DEVICE.report["flags"]["-U"] == true {
        side().sabotaged("no-pd").run().fails(&[]).ends_with("Couldn't allocate base PD");
    }
}

/// Returns the option column of a usage text, or else all of the output.
fn comparable(run: &Run) -> String {
    let Some(usage) = run.stdout.strip_prefix("Usage:\n") else { return masked(&run.stdout) };
    let options = usage.lines().filter(|line| line.starts_with("  -") && !line.starts_with("  -U"));
    options
        .map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" ") + "\n")
        .collect()
}

fn fails_alike(transport: &str, flags: &str) {
    let [expected, found] = [original, ours].map(|program| {
        let line = program(transport).on_device().args(flags);
        let program = line.words[0].clone();
        let mut run = line.run().fails(&[]);
        run.stderr = run.stderr.replace(&program, "PROGRAM");
        run
    });
    assert_eq!(comparable(&found), comparable(&expected), "{found}");
    let explanation = found
        .stderr
        .strip_suffix(&expected.stderr)
        .unwrap_or_else(|| panic!("{found}\n{expected}"));
    for line in explanation.lines() {
        assert!(
            line.starts_with("pingpong: ")
                && !expected.stderr.lines().any(|theirs| line.contains(theirs)),
            "{found}"
        );
    }
}

#[test]
fn bad_command_lines() {
    let everywhere = [
        "-h",
        "--help",
        "--i 1",
        "-p",
        "--events=1",
        "-p 65536",
        "-p -1",
        "-i 0",
        "a b",
        "-m 1000",
        "-d absent",
        "-i 9",
        "-g 70000",
    ];
    for transport in TRANSPORTS {
        for flags in &everywhere {
            fails_alike(transport, flags);
        }
    }
    let particular = [
        ("rc", "-P"),
        ("rc", "-o -j"),
        ("rc", "-s -1"),
        ("rc", "-q 2"),
        ("rc", "-r 100000000"),
        ("rc", "-p 1 localhost"),
        ("rc", "-s 0"),
        ("uc", "-N"),
        ("ud", "-s 5000"),
        ("ud", "-r -1"),
        ("ud", "-p 1 localhost"),
        ("srq", "-s 0"),
        ("srq", "-q 256"),
        ("srq", "-q 20 -r 10"),
        ("srq", "-q -1"),
        ("srq", "-r 0"),
        ("srq", "-t"),
    ];
    for (transport, flags) in particular {
        fails_alike(transport, flags);
    }
}

#[test]
fn odd_command_lines() {
    for flags in ["--it 0x10 --si=010 --ev", "-en5 -s100 -s 200", "-n +7 -l 256 -s 4k"] {
        let [expected, found] = [original, ours].map(|program| {
            let (server, port) = serve(program("rc").on_device().args(flags));
            let client = program("rc")
                .arg("localhost")
                .on_device()
                .args(flags)
                .args(&format!("-p{port}"))
                .run()
                .passes();
            masked(&(server.finish().passes().stdout + &client.stdout))
        });
        assert_eq!(found, expected, "{flags}");
    }
}

#[test]
fn a_server_checks_an_originals_pages_as_the_originals_do() {
    for transport in ["rc", "ud"] {
        let [expected, found] = [original, ours].map(|program| {
            let [server, _] = both_pass(
                program(transport).on_device().args("-e -n 3 -c"),
                original(transport).on_device().args("-e -n 3"),
            );
            masked(&server.prints(&["invalid data in page 0\n"]).stdout)
        });
        assert_eq!(found, expected);
    }
}
