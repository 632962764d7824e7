//! Several hosts, each with several devices.

use crate::support::*;

fn host(number: u8, line: Line, options: &str) -> Line {
    line.on_sim(&format!("--devices 3 --host {number} {options}"))
}

#[test]
fn each_port_has_addresses_of_its_own() {
    let info =
        |options| host(2, Line::new("ibv_devinfo").args("-v -d sim1"), options).run().passes();
    info("").prints(&[
        "port_lid:\t\t34\n",
        "0273:696d:3100:0201",
        "fe80:0000:0000:0001:0273:696d:3100:0201",
    ]);
    info("--link roce").prints(&["::ffff:127.1.0.3, RoCE v2", "fe80::273:696d:3100:201, RoCE v2"]);
    let listed = host(0, Line::new("ibv_devices"), "").run().passes().prints(&["sim2"]);
    assert_eq!(listed.stdout.matches(" sim").count(), 3, "{listed}");
}

#[test]
fn the_originals_meet_along_a_rail() {
    for (link, gid) in [("ib", -1), ("ib", 0), ("roce", 1), ("roce", 3)] {
        for transport in TRANSPORTS {
            let side = |number| {
                let line = original(transport).args(&format!("-d sim2 -n 20 -s 600 -g {gid}"));
                host(number, line, &format!("--link {link}"))
            };
            both_pass(side(7), side(253));
        }
    }
}

#[test]
fn no_packet_crosses_between_rails() {
    for link in ["--link ib", "--link roce"] {
        let side = |number, device| host(number, ours("rc").args(device).impatient(), link);
        for run in pair(side(3, "-d sim0"), side(1, "-d sim1")) {
            run.fails(&["no probe passes", "use -d sim0"]);
        }
    }
}

#[test]
fn the_measuring_tool_takes_the_rail_that_it_is_called_on() {
    for caller in [0, 2] {
        let (server, port) = serve(host(1, tool("rc --json"), "--link roce"));
        let client =
            host(caller, tool(&format!("rc -c -n 20 --json -p {port} 127.2.0.2")), "--link roce");
        let row = client.run().passes().json().remove(0);
        assert!(row["device"] == "sim2" && row["remote"]["gid"] == "::ffff:127.2.0.2", "{row}");
        server.finish().passes();
    }
}

#[test]
fn a_call_comes_from_the_callers_own_port() {
    let listener = std::net::TcpListener::bind("127.2.0.1:0").unwrap();
    for address in ["127.2.0.1", "::ffff:127.2.0.1"] {
        let script = format!(": >/dev/tcp/{address}/{}", listener.local_addr().unwrap().port());
        host(3, Line::shell(&script), "").run().passes();
        assert_eq!(listener.accept().unwrap().1.ip().to_string(), "127.2.0.4");
    }
}
