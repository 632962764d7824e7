//! The modes that the first release lacks.

use crate::support::*;
use serde_json::Value;

fn side(words: &str) -> Line {
    tool(words).on_device().arg("--json")
}

/// The server takes only the first word, which is the transport.
fn sides(words: &str) -> (Line, Line) {
    (side(words.split(' ').next().unwrap()), side(words))
}

fn measure(words: &str) -> Value {
    let (server, client) = sides(words);
    both_pass(server, client)[1].json().pop().unwrap()
}

#[test]
fn each_passes_with_and_without_checking() {
    for mode in extended_modes() {
        for style in ["-c", ""] {
            let row = measure(&format!("{mode} -n 53 {style}"));
            assert!(row["iters"] == 53 && row["lost"] == 0, "{mode}: {row}");
            assert!(
                row["checked"] == (style == "-c") && row["mbit_per_s"].is_f64(),
                "{mode}: {row}"
            );
        }
    }
}

#[test]
fn each_finds_corruption() {
    // The fault is made in `ibv_post_send`, which -N does not call.
    for mode in extended_modes().filter(|mode| !mode.contains("-N")) {
        let (server, client) = sides(&format!("{mode} -n 100 -c"));
        for run in pair(server, client.sabotaged("corrupt")) {
            run.fails(&["corrupt data"]);
        }
    }
}
