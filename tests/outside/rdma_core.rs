//! The examples of librdmacm and libibverbs.

use crate::support::*;
use crate::{Fabric, Listens, has_row, has_thread};

#[test]
fn the_examples_of_rdma_cm() {
    for fabric in Fabric::both() {
        for (program, server, client, line) in [
            ("rping -a 127.0.0.1 -p PORT -C 3 -V", "-s", "-c -v", "rdma-ping-2"),
            ("ucmatose -p PORT", "-b 127.0.0.1", "-s 127.0.0.1", "return status 0"),
            ("udaddy", "-b 127.0.0.1", "-s 127.0.0.1", "return status 0"),
            ("", "rdma_server -s 127.0.0.1 -p PORT", "rdma_client -s 127.0.0.1 -p PORT", "end 0"),
        ] {
            let [server, client] = [server, client].map(|side| format!("{program} {side}"));
            fabric.pair(Listens::Cm, &server, &client).prints(&[line]);
        }
    }
}

#[test]
fn rsockets() {
    let side =
        |address| format!("rstream -p PORT -S 1024 -C 10 -I 2 -T b -T v {address} 127.0.0.1");
    for fabric in Fabric::both() {
        has_row(fabric.pair(Listens::Cm, &side("-b"), &side("-s")), &["custom", "1k"]);
    }
}

#[test]
fn multicast() {
    for fabric in Fabric::both() {
        let side = || fabric.command("stdbuf -oL mckey -m 239.1.2.3 -b 127.0.0.1");
        let mut receiver = side().start();
        wait_until("it has joined", || {
            receiver.has_ended() || receiver.peek().stdout.contains("joined")
        });
        let sender = side().arg("-s").run().passes();
        receiver.finish_after(&sender).passes().prints(&["data transfers complete"]);
    }
}

#[test]
fn xrc() {
    for fabric in Fabric::both() {
        let side = format!("ibv_xsrq_pingpong -d sim0 -p PORT -m 1024 -g {}", fabric.gid_index);
        fabric.pair(Listens::Tcp, &side, &format!("{side} 127.0.0.1")).prints(&["success"]);
    }
}

#[test]
fn a_pulled_cable_is_seen_by_a_watcher() {
    let mut watcher = Line::new("ibv_asyncwatch").on_sim("--fault sim0:down@2s").start();
    wait_until("it tells", || watcher.has_ended() || watcher.peek().stdout.contains("event_type"));
    watcher.peek().prints(&["IBV_EVENT_PORT_ERR (10), port 1"]);
}

#[test]
fn rdma_cm_leads_to_a_host_along_the_rail_of_its_address() {
    for fabric in Fabric::both() {
        let rping = |host: u8, options: &str, role: &str| {
            let line = Line::new("rping").args("-C 3 -V").args(role);
            fabric.run(line.under(&format!("{TOOL} sim --host {host} {options} --")))
        };
        let server = rping(4, "--devices 2", "-s -a 127.1.0.5").start();
        wait_until("the server listens", || has_thread(&server, "sim0-cm\n"));
        // The clients are another host, the same host's other rail, and one that is not on the
        // rail.
        for (options, address) in
            [("--devices 2", "127.1.0.4"), ("--devices 2", "127.0.0.5"), ("", "127.1.0.5")]
        {
            let refused = rping(1, options, "-c -a").arg(address).run();
            assert!(refused.status > Some(0), "{refused}");
        }
        let client = rping(1, "--devices 2 --fault sim0:down", "-c -v -a 127.1.0.5").run().passes();
        server.finish_after(&client.prints(&["rdma-ping-2"])).passes();
    }
}
