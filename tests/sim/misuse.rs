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

#[test]
fn a_cancelled_thread_leaves_the_device_usable() {
    misuse("cancelling");
}

#[test]
fn a_dead_peer_is_dead_whatever_it_has_left_behind() {
    misuse("zombie_peer");
}

#[test]
fn a_program_that_never_closes_its_device_is_counted() {
    misuse("never_closing");
    let counter =
        Line::new("cat").arg("/sys/class/infiniband/sim0/ports/1/counters/port_xmit_data");
    assert_eq!(counter.on_sim("").run().passes().stdout, "100\n");
}

#[test]
fn a_forked_child_does_not_keep_its_parents_port() {
    c_program("cm").args("sim0 -1 forked_listener").on_sim("").run().passes();
}

#[test]
fn rdma_cm_says_when_descriptors_have_run_out() {
    c_program("cm").args("sim0 -1 no_descriptors").on_sim("").run().passes().says(&["ulimit -n"]);
}

#[test]
fn a_wait_for_an_rdma_cm_event_outlasts_the_closing_of_its_channel() {
    c_program("cm").args("sim0 -1 closed_meanwhile").on_sim("").run().passes();
}
