//! Messages are inline wherever the originals' are, and stay so when a post falls back.

use crate::support::*;

#[test]
fn the_library_inlines_what_the_device_has_room_for() {
    for (adapter, size, expected) in [
        ("qedr", 256, "inline\n"),
        ("qedr", 257, "fetched\n"),
        ("mlx5", 60, "inline\n"),
        ("mana", 1, "fetched\n"),
    ] {
        let line = c_program("library").args(&format!("sim0 -1 inlining {size}"));
        assert_eq!(
            line.on_sim(&format!("--adapter {adapter}")).run().passes().stdout,
            expected,
            "{adapter}"
        );
    }
}

#[test]
fn a_post_gives_up_only_what_was_refused() {
    for (adapter, client, expected) in [
        ("efa", "ud -s 16", "inline"),
        ("hns", "rc -s 32", "inline"),
        ("hns", "rc -s 33", "fetched"),
    ] {
        let on = |line: Line| line.on_sim(&format!("--adapter {adapter}"));
        let [_, client] = both_pass(
            on(tool(&client[..2])),
            on(tool(client).args("-e --window 64").sabotaged("tell-posts")),
        );
        assert_eq!(client.stderr.lines().last(), Some(expected), "{client}");
    }
}
