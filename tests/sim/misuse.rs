use crate::support::*;

fn misuse(case: &str) -> Run {
    c_program("misuse").args("sim0 -1").arg(case).on_sim("").run().passes()
}

#[test]
fn a_bad_handle_is_an_error() {
    misuse("bad_handles").says(&["sim0: a qp handle was destroyed"]);
}

#[test]
fn calls_out_of_turn_are_errors() {
    misuse("unpaired_calls");
}

#[test]
fn the_limits_are_those_that_it_reports() {
    misuse("limits");
}

#[test]
fn what_it_lacks_is_refused_and_named_once() {
    let run = misuse("lacking").says(&["sim0: not supported: ibv_alloc_td\n", "ibv_import_pd"]);
    assert_eq!(run.stderr.lines().count(), 5, "{run}");
}

#[test]
fn a_forked_child_cannot_touch_its_parents_device() {
    misuse("forking").says(&["inherited through fork"]);
}

#[test]
fn device_memory_is_copied_in_words() {
    misuse("device_words");
}
