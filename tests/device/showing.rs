//! What `ibv_pingpong` shows people on a terminal, and scripts through a pipe.

use crate::support::*;

fn client(words: &str, wrap: fn(Line) -> Line) -> String {
    let (_server, port) = serve(tool(words.split(' ').next().unwrap()).on_device());
    wrap(calling(tool(words).on_device(), port)).run().passes().stdout.replace('\r', "")
}

fn on_terminal(line: Line) -> Line {
    Line::new("script").args("-qe /dev/null -c").arg(&format!("{} 2>/dev/null", line.for_shell()))
}

fn words(line: Option<&str>) -> Vec<&str> {
    line.unwrap().split_whitespace().collect()
}

#[test]
fn a_terminal_gets_80_columns_and_all_the_conditions() {
    for mode in [
        "ud -e -n 9 --reliable --histogram",
        "uc -e --duration 50ms --interval 10ms",
        "rc -e -s 1M -n 2 --window 2",
    ] {
        let shown = client(mode, on_terminal);
        assert!(shown.lines().all(|line| line.len() <= 80) && shown.contains("bit/s"), "{shown}");
    }
    let shown = client("rc -e -n 120 -s 8,4k --retry 5 --tclass 32", on_terminal);
    let flat = shown.replace('\n', " ");
    for phrase in [
        "MTU",
        "1 QP",
        "events",
        "unchecked",
        "5 retries",
        "class 32",
        "12 to warm up",
        "prints half",
    ] {
        assert!(flat.contains(phrase), "{phrase}: {shown}");
    }
    let [large, small, names] = [0, 1, 2].map(|back| words(shown.lines().nth_back(back)));
    assert_eq!([small[0], large[0], names[5], small[5]], ["8*", "4096", "p99.9", "-"]);
    assert!(small[4].parse::<f64>().is_ok(), "{shown}");
}

#[test]
fn a_pipe_gets_the_releases_columns() {
    for (mode, names) in [
        (
            "rc",
            "     bytes     iters       min    median       p99     p99.9       max      mean      Mbit/s",
        ),
        (
            "ud --reliable --window 2",
            "     bytes     iters   messages/s      Mbit/s    lost duplicates reordered retransmits",
        ),
    ] {
        let shown = client(&format!("{mode} -e -n 9"), |line| line);
        assert_eq!((shown.lines().count(), shown.lines().nth(1)), (3, Some(names)));
        assert!(
            words(shown.lines().last()).iter().all(|cell| cell.parse::<f64>().is_ok()),
            "{shown}"
        );
    }
}
