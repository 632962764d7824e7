//! Everything that can happen on the TCP connection.

use crate::support::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, sleep};
use std::time::Duration;

const GREETING: &[u8] = b"PINGPONG-CONTROL\n";

fn quick(transport: &str) -> Line {
    ours(transport).on_device().args("-e -n 20")
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

fn read(stream: &mut TcpStream, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

fn rest(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Starts a client that calls us, and takes its record.
fn posing_as_server(client: Line) -> (Process, TcpStream, Vec<u8>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client =
        client.args(&format!("-p {} 127.0.0.1", listener.local_addr().unwrap().port())).start();
    let mut stream = listener.accept().unwrap().0;
    let record = read(&mut stream, 52);
    (client, stream, record)
}

/// Returns the record of a real QP, which exists for as long as the process lives.
fn anothers_record() -> ((Process, TcpStream), Vec<u8>) {
    let (other, stream, record) = posing_as_server(quick("rc"));
    ((other, stream), record)
}

/// Removes the mark from a record's PSN, so that the record looks like another program's.
fn unmarked(mut record: Vec<u8>) -> Vec<u8> {
    record[17] = if record[17] == b'0' { b'1' } else { b'0' };
    record
}

#[test]
fn a_gid_is_chosen_where_one_is_needed() {
    for transport in TRANSPORTS {
        let side = || ours(transport).args(&format!("-e -n 20 -d {}", DEVICE.name));
        let [server, _] = both_pass(side(), side());
        assert_eq!(server.stdout.contains("GID ::\n"), DEVICE.gid_index < 0, "{server}");
        both_pass(side(), original(transport).on_device().args("-e -n 20"));
    }
}

#[test]
fn one_listener_serves_both_families() {
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for host in ["127.0.0.1", if has_ipv6 { "::1" } else { "localhost" }] {
        let (server, port) = serve(quick("rc"));
        quick("rc").args(&format!("-p {port} {host}")).run().passes();
        server.finish().passes();
    }
    both_pass(quick("rc").sabotaged("no-ipv6"), quick("rc").sabotaged("no-ipv6"));
}

#[test]
fn a_client_may_start_first() {
    for (late, limit) in [("0.4", ""), ("4", "60")] {
        let port = free_port();
        let script = format!("sleep {late}; exec {} -p {port}", quick("rc").words.join(" "));
        let client = calling(quick("rc"), port).env("PINGPONG_TIMEOUT", limit);
        let client = client.start();
        let server = Line::shell(&script).start();
        client.finish().passes();
        server.finish().passes();
    }
}

#[test]
fn strays_do_not_disturb_a_server() {
    for transport in TRANSPORTS {
        let (server, port) = serve(quick(transport));
        drop(connect(port));
        for bytes in [&b"GET / HTTP/1.0\r\n\r\n"[..], b"0000:0000", &[b'f'; 100_000]] {
            let _ = connect(port).write_all(bytes);
        }
        let _idle = connect(port);
        calling(original(transport).on_device().args("-e -n 20"), port).run().passes();
        server.finish().passes().says(&["dropped a connection from 127.0.0.1"]);
    }
}

#[test]
fn a_forever_server_keeps_a_caller_that_another_has_overtaken() {
    let (_client, _, record) = posing_as_server(quick("rc"));
    let (_server, port) = serve(tool("rc --forever").on_device());
    let mut overtaken = connect(port);
    calling(tool("rc -e -n 9").on_device(), port).run().passes();
    overtaken.write_all(&record).unwrap();
    assert_eq!(read(&mut overtaken, 52)[51], 0);
}

#[test]
fn a_flood_of_idle_connections_is_held_to_64() {
    let (server, port) = serve(quick("srq").env("PINGPONG_TIMEOUT", "0"));
    let before = server.status("RssAnon");
    let mut flood: Vec<_> = (0..600).map(|_| connect(port)).collect();
    assert_eq!(flood[600 - 65].read(&mut [0]).unwrap(), 0);
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap().count();
    assert!(
        descriptors < 64 + 16 && server.status("RssAnon") < before + 1024,
        "{descriptors} descriptors"
    );
    calling(quick("srq"), port).run().passes();
    server.finish().passes();
}

#[test]
fn records_may_arrive_in_pieces() {
    let (server, port) = serve(quick("rc"));
    let (client, from_client, record) = posing_as_server(quick("rc"));
    let mut to_server = connect(port);
    to_server.write_all(&record[..23]).unwrap();
    sleep(Duration::from_millis(100));
    to_server.write_all(&record[23..]).unwrap();
    for (mut from, mut to) in [
        (from_client.try_clone().unwrap(), to_server.try_clone().unwrap()),
        (to_server, from_client),
    ] {
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let mut piece = [0; 7];
            while let Ok(length @ 1..) = from.read(&mut piece) {
                let _ = to.write_all(&piece[..length]);
                sleep(Duration::from_millis(1));
            }
        });
    }
    client.finish().passes();
    server.finish().passes();
}

#[test]
fn other_programs_see_nothing_of_the_control_channel() {
    let (_other, record) = anothers_record();
    let (client, mut stream, _) = posing_as_server(quick("rc").args("-n 0"));
    stream.write_all(&unmarked(record.clone())).unwrap();
    assert_eq!(rest(stream), b"done\0");
    client.finish().passes();

    let (server, port) = serve(quick("rc").args("-n 0"));
    let mut stream = connect(port);
    stream.write_all(&unmarked(record)).unwrap();
    read(&mut stream, 52);
    stream.write_all(b"done\0").unwrap();
    assert_eq!(rest(stream), b"");
    server.finish().passes();
}

#[test]
fn a_silent_or_foreign_server_is_named() {
    let (client, _silent, _) = posing_as_server(quick("rc").impatient());
    client
        .finish()
        .fails(&["said nothing for 2 s"])
        .ends_with("Couldn't read/write remote address");
    let (client, mut stream, _) = posing_as_server(quick("ud"));
    stream.write_all(b"SSH-2.0-\x1b[2J\r\n").unwrap();
    client.finish().fails(&["another service"]);
}

#[test]
fn a_client_that_stops_after_its_record_ends_the_server() {
    let (_client, _, record) = posing_as_server(quick("rc"));
    let (server, port) = serve(quick("rc").impatient());
    let mut stream = connect(port);
    stream.write_all(&unmarked(record)).unwrap();
    server.finish().fails(&["said nothing"]).ends_with("Couldn't send/recv local address");
}

#[test]
fn a_bad_control_message_ends_the_run_safely() {
    let hostile = br#"{"failed":{"kind":"device","lines":["\u001b[2Jgone"],"diagnoses":[]}}"#;
    let (_other, record) = anothers_record();
    for (message, phrase) in [
        (&[b'x'; 1 << 20][..], "longer than the limit"),
        (b"[]", "not a JSON object"),
        (hostile, r"\u{1b}[2Jgone"),
    ] {
        let (client, mut stream, _) = posing_as_server(quick("rc"));
        stream.write_all(&record).unwrap();
        read(&mut stream, 5);
        let _ = stream.write_all(&[GREETING, message, b"\n"].concat());
        assert!(!client.finish().fails(&[phrase]).stderr.contains('\x1b'));
    }
}

#[test]
fn a_taken_port_and_port_0_are_named() {
    let (_first, port) = serve(quick("rc"));
    quick("uc")
        .args(&format!("-p {port}"))
        .run()
        .fails(&["is taken"])
        .ends_with(&format!("Couldn't listen to port {port}"));

    let mut server = quick("rc").args("-p 0").start();
    wait_until("the server shows its address", || server.peek().stdout.contains("local address"));
    let port = server.peek().stderr.trim_end().rsplit(' ').next().unwrap().parse().unwrap();
    calling(quick("rc"), port).run().passes();
    server.finish().passes();
}

#[test]
fn a_closed_pipe_disturbs_neither_side() {
    for (reader, status) in [("head -1 >/dev/null", 0), ("true", 128 + libc::SIGPIPE)] {
        let (server, port) = serve(quick("rc"));
        let client = calling(quick("rc"), port).words.join(" ");
        let run =
            Line::shell(&format!("set -o pipefail; (sleep 0.3; exec {client}) | {reader}")).run();
        assert_eq!((run.status, run.stderr.as_str()), (Some(status), ""));
        server.finish().passes();
    }
}
