//! What a caller can make `serve` do. The callers here are relays, which change what a real client
//! says.

use crate::support::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

const SERVER: &str = "--link roce --host 1";
const CLIENT: &str = "--link roce --host 2";
/// The client's GIDs, and those of host 9, which has no part in the run.
const LIES: [(&str, &str); 2] =
    [("::ffff:127.0.0.3", "::ffff:127.0.0.10"), (":3000:201", ":3000:901")];

/// Returns the port to call. `edit` sees each message of the client, and may write to the server
/// itself.
fn relay(server_port: u16, mut edit: impl FnMut(&mut Value, &TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = std::io::copy(&mut &server, &mut &client);
                let _ = client.shutdown(Shutdown::Both);
            });
            let mut input = BufReader::new(&client);
            std::io::copy(&mut input.by_ref().take(52), &mut &server).unwrap();
            for mut line in input.lines().map_while(Result::ok) {
                if let Ok(mut message) = serde_json::from_str(&line) {
                    edit(&mut message, &server);
                    line = message.to_string();
                }
                let _ = (&server).write_all(format!("{line}\n").as_bytes());
            }
            let _ = server.shutdown(Shutdown::Both);
        });
    });
    port
}

fn counted_by_server(counter: &str) -> u64 {
    let file = format!("/sys/class/infiniband/sim0/ports/1/counters/{counter}");
    let count = Line::new("cat").arg(&file).on_sim(SERVER).run().passes().stdout;
    count.trim().parse().unwrap()
}

#[test]
fn no_load_goes_to_an_address_that_the_caller_has_not_proven() {
    let _bystander = serve(tool("ud").on_sim("--link roce --host 9"));
    let (mut server, port) = serve(tool("serve --timeout 1").on_sim(SERVER));
    // The first addresses are those of the proof.
    for (transport, honest_addresses) in [("ud", 0), ("ud", 1), ("uc", 0), ("uc", 1), ("rc", 1)] {
        let mut seen = 0;
        let port = relay(port, move |message, _| {
            let is_lying = seen >= honest_addresses;
            seen += u32::from(message.get("addresses").is_some());
            if is_lying {
                for (own, bystanders) in LIES {
                    let lie = message.to_string().replace(own, bystanders);
                    *message = serde_json::from_str(&lie).unwrap();
                }
            }
        });
        let words = format!("{transport} -e --bidirectional --window 64 -n 9000 --timeout 1");
        calling(tool(&words), port).on_sim(CLIENT).run().fails(&[]);
    }
    wait_until("the server has ended them all", || server.peek().stderr.lines().count() == 5);
    let [packets, words] = ["port_xmit_packets", "port_xmit_data"].map(counted_by_server);
    assert!((1..200).contains(&packets) && words < 1000, "{packets}, {words}: {}", server.peek());
}

#[test]
fn a_group_is_no_callers_address() {
    let (mut server, port) = serve(tool("serve").on_sim(SERVER));
    for group in ["::ffff:239.1.1.1", "::ffff:255.255.255.255", "::ffff:127.0.0.255"] {
        let port = relay(port, move |message, _| {
            if let Some(record) = message.pointer_mut("/addresses/records/0") {
                record["gid"] = json!(group);
            }
        });
        calling(tool("ud -e"), port).on_sim(CLIENT).run().fails(&["impossible value"]);
    }
    assert_eq!(counted_by_server("port_xmit_packets"), 0, "{}", server.peek());
}

/// The caller says only `alive` once it has said `ready` that often.
fn is_dropped_after(readies: u32, words: &str) {
    is_dropped_by(SERVER, readies, words);
}

fn is_dropped_by(server: &str, readies: u32, words: &str) {
    let (_server, port) = serve(tool("serve --timeout 1 --max-clients 1").on_sim(server));
    let (seated, is_seated) = std::sync::mpsc::channel();
    let mut seen = 0;
    let relayed = relay(port, move |message, mut server| {
        seen += u32::from(message.get("ready").is_some());
        if seen == readies {
            seated.send(()).unwrap();
            let mut line = message.clone();
            while server.write_all(format!("{line}\n").as_bytes()).is_ok() {
                line = json!({"alive": {}});
                thread::sleep(Duration::from_millis(100));
            }
        }
    });
    let mut caller = calling(tool(words).args("-e --duration 1h"), relayed).on_sim(CLIENT).start();
    is_seated.recv().unwrap();
    caller.signal(libc::SIGKILL);
    calling(tool("rc -e -n 10 --timeout 60"), port).on_sim(CLIENT).run().passes();
}

#[test]
fn words_alone_keep_no_seat() {
    is_dropped_after(1, "rc --op write --window 2");
    is_dropped_after(2, "rc --op write --window 2");
    is_dropped_after(2, "rc");
    is_dropped_after(3, "rc --op write --window 2 --cm");
    is_dropped_after(5, "rc --op write --window 2 --cm");
}

#[test]
fn a_server_that_sees_no_psns_keeps_a_seat_only_for_traffic() {
    let server = format!("{SERVER} --adapter mana");
    is_dropped_by(&server, 2, "rc --op write --window 2");
    let (_server, port) = serve(tool("serve --timeout 0.5").on_sim(&server));
    for words in ["--op write --window 2", "--op read", "--op read --window 4 -q 2"] {
        calling(tool("rc -e --duration 1.5s").args(words), port).on_sim(CLIENT).run().passes();
    }
}

#[test]
fn a_caller_cannot_skip_the_proof_by_claiming_iwarp() {
    let (_server, port) = serve(tool("serve").on_sim(SERVER));
    let port = relay(port, |message, _| {
        if let Some(iwarp) = message.pointer_mut("/port/iwarp") {
            *iwarp = json!(true);
        }
    });
    calling(tool("rc -e --cm"), port).on_sim(CLIENT).run().fails(&["is an iWARP device and"]);
}

#[test]
fn the_clients_share_one_limit_of_memory() {
    let (_server, port) = serve(tool("serve --max-memory 50M").on_sim(SERVER));
    let client = |words: &str| calling(tool("rc -e").args(words), port).on_sim(CLIENT);
    client("-s 64M -n 1").run().fails(&["--max-memory"]);
    let mut first = client("-s 30M --duration 1h --interval 50ms").start();
    wait_until("it runs", || !first.peek().stdout.is_empty());
    let second = client("-s 30M -n 1 --json").run().fails(&["other clients leave"]);
    assert_eq!(second.json()[0]["kind"], "busy");
    first.signal(libc::SIGKILL);
    wait_until("its memory is free", || client("-s 30M -n 1").run().status == Some(0));
}

#[test]
fn only_the_offered_device_is_told_of_and_probed() {
    let server = tool("serve -d sim0 --timeout 1");
    let (_server, port) =
        serve(server.on_sim(&format!("{SERVER} --devices 2 --fault sim0:loss=100%")));
    let client =
        tool(&format!("rc -e -p {port} 127.0.0.2")).on_sim(&format!("{CLIENT} --devices 2"));
    let run = client.run().fails(&["no probe passes"]);
    assert!(!run.stderr.contains("127.1.0.2"), "{run}");
}
