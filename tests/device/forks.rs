//! What libpingpong has for harnesses that have grown away from the originals.

use crate::support::*;

fn forks(case: &str) -> Run {
    c_program("forks").with_device().arg(case).run().passes()
}

#[test]
fn a_context_has_room_for_a_harnesss_own_fields() {
    forks("own_fields");
}

#[test]
fn each_form_of_init_means_what_it_did() {
    forks("sides");
    forks("depths");
}

#[test]
fn a_default_send_queue_says_once_that_it_is_full() {
    assert_eq!(forks("full_queue").stderr.matches("PINGPONG_TX_DEPTH").count(), 1);
}

#[test]
fn a_request_has_its_own_id_and_part_of_the_buffer() {
    forks("pieces");
}

#[test]
fn a_wait_takes_its_count_and_keeps_receives_posted() {
    forks("waiting");
}

#[test]
fn one_thread_sends_while_another_receives() {
    forks("two_threads");
}
