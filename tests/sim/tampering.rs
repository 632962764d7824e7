//! A peer whose control messages hold values that it has no right to.

use crate::support::*;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

/// Runs a pair through a relay, which changes the first `from` to `to` in each message that starts
/// with `kind`.
fn tampered(server: Line, client: Line, [kind, from, to]: [&'static str; 3]) -> [Run; 2] {
    let (server, port) = serve(server);
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let client =
        client.args(&format!("-p {} 127.0.0.1", relay.local_addr().unwrap().port())).start();
    let ends = [relay.accept().unwrap().0, TcpStream::connect(("127.0.0.1", port)).unwrap()];
    for side in 0..2 {
        let [mut source, mut sink] = [side, 1 - side].map(|end| ends[end].try_clone().unwrap());
        thread::spawn(move || {
            let mut piece = vec![0; 1 << 16];
            while let Ok(length @ 1..) = source.read(&mut piece) {
                for line in String::from_utf8_lossy(&piece[..length]).split_inclusive('\n') {
                    let meant = line.trim_start_matches("{\"").starts_with(kind);
                    let _ = sink.write_all(line.replacen(from, to, meant.into()).as_bytes());
                }
            }
            sink.shutdown(Shutdown::Write)
        });
    }
    [server.finish(), client.finish()]
}

#[test]
fn an_impossible_mtu_port_or_transport_is_refused() {
    let side = || tool("rc -e -n 9").on_sim("");
    for (refuser, change) in [
        (1, ["port", "\"active_mtu\":4096", "\"active_mtu\":7"]),
        (0, ["survey", "\"mtu\":2048", "\"mtu\":0"]),
        (0, ["test", "\"transport\":\"rc\"", "\"transport\":\"uc\""]),
        (0, ["path", "\"port\":1,\"gid_index\":null}]", "\"port\":2,\"gid_index\":null}]"]),
    ] {
        let run =
            tampered(side(), side().args("-m 2048"), change).into_iter().nth(refuser).unwrap();
        run.fails(&[
            "pingpong: the peer sent a control message that has a missing or impossible value",
        ]);
    }
}

#[test]
fn a_probe_goes_only_to_an_address_that_the_peer_has_listed() {
    let side = |faults| ours("ud").arg("-e").impatient().on_sim(faults);
    for (lid, probed) in [("\"lid\":1", true), ("\"lid\":9", false)] {
        for run in tampered(side(""), side("--loss 1"), ["addresses", "\"lid\":1", lid]) {
            assert_eq!(run.stderr.contains("probe"), probed, "{run}");
        }
    }
}

#[test]
fn a_second_choice_survives_qps_that_have_connected_already() {
    let side = || ours("srq").args("-e -q 2 -n 9").on_sim("--link roce");
    let first_gid = ["", "00000000000000000000ffff7f000001", "fe800000000000000273696d30000001"];
    for run in tampered(side().args("-g 1"), side(), first_gid) {
        run.passes();
    }
}

#[test]
fn a_second_choice_needs_no_reset_that_the_adapter_lacks() {
    for adapter in ["mlx5", "qedr", "irdma"] {
        let side =
            || ours("rc").args("-e -c -n 9").on_sim(&format!("--adapter {adapter} --link roce"));
        for run in tampered(side(), side(), ["hello", "RoCE v2", "RoCE v1"]) {
            let addresses = run.passes().stdout.matches("remote address").count();
            assert_eq!(addresses, if adapter == "irdma" { 2 } else { 1 });
        }
    }
}
