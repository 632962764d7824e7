//! The imitations themselves, as a C program and the originals find them.

use crate::support::*;

#[test]
fn each_answers_as_its_provider_does() {
    let expected = "\
mlx5: link 1, LID 1, flags 0; 30 SGEs; inline 60 124 (depth 8) EINVAL; uc 60; atomics windows rereg xrc multicast
mlx5-vf: link 1, LID 1, flags 1; 30 SGEs; inline 60 124 (depth 8) EINVAL; uc 60; atomics windows rereg xrc multicast
mlx4: link 1, LID 1, flags 0; 32 SGEs; inline 28 88 (depth 5) EINVAL; uc 28; atomics windows rereg xrc multicast
efa: link 0, LID 0, flags 0; 2 SGEs; inline 0 EINVAL EINVAL; uc EOPNOTSUPP;
efa-1: link 0, LID 0, flags 0; 2 SGEs; inline 0 EINVAL EINVAL; uc EOPNOTSUPP;
irdma: link 2, LID 0, flags 0; 13 SGEs; inline 0 64 (depth 5) EINVAL; uc EOPNOTSUPP; windows rereg multicast
bnxt_re: link 2, LID 0, flags 0; 6 SGEs; inline 0 64 (depth 5) stale; uc stale; atomics
bnxt_re-p7: link 2, LID 0, flags 0; 13 SGEs; inline 0 64 (depth 5) stale; uc stale; atomics
hns: link 2, LID 0, flags 0; 16 SGEs; inline 0 64 (depth 64) 1024; uc EOPNOTSUPP; atomics rereg xrc
qedr: link 2, LID 0, flags 0; 4 SGEs; inline 0/256 64/256 (depth 5) EINVAL; uc EOPNOTSUPP; atomics xrc
mana: link 2, LID 0, flags 0; 16 SGEs; inline 0/? 64/? (depth 5) 2000/?; uc EOPNOTSUPP; windows
ionic: link 2, LID 0, flags 0; 16 SGEs; inline 32 96 (depth 5) EINVAL; uc EOPNOTSUPP; atomics windows
hfi1: link 1, LID 1, flags 0; 96 SGEs; inline 0 0 (depth 5) 0; uc 0; atomics multicast
";
    let list =
        tool("sim --adapter list").run().passes().prints(&["imitations", "P/efa/verbs.c"]).stdout;
    let names =
        list.lines().filter(|line| !line.starts_with(' ')).filter_map(|line| line.split_once(": "));
    let found = names.map(|(name, _)| {
        let run = c_program("adapter").on_sim(&format!("--adapter {name}")).run().passes();
        format!("{name}: {}\n", run.stdout)
    });
    assert_eq!(found.collect::<String>(), expected);
}

#[test]
fn the_originals_fail_where_the_provider_would_fail_them() {
    for (adapter, transport, flags, line) in [
        ("mlx5", "rc", "-j -s 1001", "Copy to dm buffer failed"),
        ("mlx5", "rc", "-j -s 32", "MLX5_SCATTER_TO_CQE=0"),
        ("mlx5-vf", "rc", "", "Failed to modify QP to RTR"),
        ("mlx4", "rc", "-N", "Couldn't create QP"),
        ("efa", "ud", "", "Failed to create AH"),
        ("irdma", "srq", "-g 1", "Couldn't create SRQ"),
        ("bnxt_re", "rc", "-g 3 -t", "isn't completion timestamp capable"),
        ("hfi1", "rc", "-r 16384", "Couldn't create QP"),
    ] {
        let side =
            || original(transport).arg("-e").args(flags).on_sim(&format!("--adapter {adapter}"));
        let (mut server, port) = try_serve(side());
        let mut client = calling(side(), port).start();
        wait_until("one says why", || {
            (server.peek().stderr + &client.peek().stderr).contains(line)
        });
    }
}

#[test]
fn two_versions_of_roce_do_not_talk() {
    let rc = |index: &str| original("rc").args("-e -n 3 -g").arg(index).on_sim("--link roce");
    for [server, client] in [["0", "1"], ["3", "2"]] {
        both_pass(rc(client), rc(client));
        let (_server, port) = serve(rc(server));
        calling(rc(client), port).run().fails(&["transport retry counter exceeded"]);
    }
}

#[test]
fn an_adapter_or_a_link_that_does_not_exist_is_refused() {
    Line::new("true").on_sim("--adapter mlx9").run().fails(&["--adapter list"]);
    Line::new("true").on_sim("--adapter efa --link roce").run().fails(&["efa has no --link roce"]);
}

#[test]
fn as_mlx5_a_receive_keeps_its_entry_until_it_is_polled() {
    c_program("verbs").args("sim0 -1 freed_by_polling").on_sim("--adapter mlx5").run().passes();
}

#[test]
fn on_mlx5_the_room_for_inline_data_depends_on_the_qps_operations() {
    let on_mlx5 = |line: Line| line.on_sim("--adapter mlx5");
    for (op, most) in [("send", 1004), ("write", 988)] {
        let client =
            |inline: u32| tool("rc -e -N -n 9 --op").args(&format!("{op} --inline {inline}"));
        both_pass(on_mlx5(tool("rc")), on_mlx5(client(most)));
        let refused = try_pair(on_mlx5(tool("rc")), on_mlx5(client(most + 1))).err().unwrap();
        refused.fails(&["inline"]);
    }
}

#[test]
fn manas_memory_cannot_be_checked_because_nothing_can_copy_it() {
    let rc = |flags: &str| ours("rc").args("-e -n 3").args(flags).on_sim("--adapter mana");
    rc("-j -c").run().fails(&["lacks a way to copy its own memory"]);
    for run in pair(rc("-j"), rc("-c")) {
        run.fails(&[]);
    }
}
