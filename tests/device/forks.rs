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
fn a_harness_reads_and_writes_what_its_peer_has_opened() {
    forks("one_sided");
}

#[test]
fn one_thread_sends_while_another_receives() {
    forks("two_threads");
}

fn meeting(case: &str, port: u16) -> Line {
    c_program("forks").with_device().args(&format!("{case} {port}"))
}

#[test]
fn an_address_carries_a_harnesss_own_bytes_to_one_that_has_as_many() {
    let pair = |client: &str| {
        let port = free_port();
        let server = meeting("dest_fields", port).start().listening(port);
        [meeting(client, port).arg("localhost").run(), server.finish()]
    };
    for run in pair("dest_fields") {
        run.passes();
    }
    let [client, server] = pair("fewer_fields");
    client.fails(&["has 8 bytes here and 300000 at the peer"]);
    server.fails(&["has 300000 bytes here and 8 at the peer"]);
}

#[test]
fn a_peer_without_such_bytes_is_named() {
    let side = || original("rc").on_device().args("-e -s 64");
    let (_server, port) = serve(side());
    meeting("dest_fields", port).arg("localhost").run().fails(&["sent none of the fields"]);
    let port = free_port();
    let server = meeting("dest_fields", port).start().listening(port);
    let _client = calling(side(), port).start();
    server.finish().fails(&["sent none of the fields"]);
}

#[test]
fn the_bytes_have_a_fixed_form_on_the_wire() {
    use std::io::{Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let _client =
        meeting("fewer_fields", listener.local_addr().unwrap().port()).arg("127.0.0.1").start();
    let mut wire = listener.accept().unwrap().0;
    let mut record = [0; 52];
    let mut rest = [0; 33];
    wire.read_exact(&mut record).unwrap();
    // The peer is another QP of the same port.
    record[5] = if record[5] == b'0' { b'1' } else { b'0' };
    wire.write_all(&[&record[..], b"PINGPONG-FIELDS\n\0\0\0\x08"].concat()).unwrap();
    wire.read_exact(&mut rest).unwrap();
    assert_eq!(&rest, b"done\0PINGPONG-FIELDS\n\0\0\0\x08\0\x01\x02\x03\x04\x05\x06\x07");
}

#[test]
fn a_flag_lets_the_peer_make_atomics() {
    forks("atomics");
}

#[test]
fn a_refused_post_allocates_nothing() {
    c_program("refusal").with_device().run().passes();
}
