//! Tests of `ibv_pingpong serve`.

use crate::support::*;

fn server(options: &str) -> (Process, u16) {
    serve(tool("serve -d").arg(&DEVICE.name).args(options))
}

fn client(words: &str, port: u16) -> Line {
    calling(tool(words).on_device().arg("-e"), port)
}

#[test]
fn one_port_serves_every_mode() {
    let (mut server, port) = server("--json");
    let one_sided = ONE_SIDED.map(|(transport, op)| format!("{transport} --op {op}"));
    let modes = MODES.map(|(transport, mode)| format!("{transport} {mode}"));
    let mut asked = Vec::new();
    for mode in modes.iter().chain(&one_sided) {
        let row = client(&format!("{mode} -c -n 20 --json"), port).run().passes().json().remove(0);
        assert_eq!((&row["iters"], &row["checked"]), (&20.into(), &true.into()), "{row}");
        asked.push(format!("{} {}", row["transport"], row["op"]));
    }
    wait_until("the server has a row for each", || server.peek().json().len() == asked.len());
    let served = server.peek().json().into_iter();
    let mut both =
        [asked, served.map(|row| format!("{} {}", row["transport"], row["op"])).collect()];
    for modes in &mut both {
        modes.sort();
    }
    assert_eq!(both[0], both[1]);
}

#[test]
fn clients_are_served_side_by_side_up_to_the_limit() {
    let (mut server, port) = server("--max-clients 2");
    let idle = server.status("Threads");
    let endless = |words| client(words, port).args("--duration 1h --timeout 100").start();
    let mut first = endless("rc --bind 127.0.0.1");
    wait_until("the first is served", || server.status("Threads") > idle);
    client("uc -n 5", port).run().passes();
    wait_until("the log has it", || server.peek().stdout.contains("served uc send on"));
    let _second = endless("ud");
    let is_busy = |run: Run| run.json()[0]["kind"] == "busy";
    wait_until("a third is turned away", || {
        is_busy(client("rc -n 5 --timeout 1 --json", port).run())
    });
    let patient = client("srq -n 5 --timeout 100", port).start();
    first.signal(libc::SIGKILL);
    patient.finish().passes();
    server.peek().says(&["pingpong: 127.0.0.1: ", "the peer left"]);
}

#[test]
fn a_second_device_is_refused_and_not_dropped() {
    tool("serve -d other -d").arg(&DEVICE.name).run().fails(&["other not found"]);
}

#[test]
fn only_the_allowed_addresses_are_served() {
    let (mut server, port) =
        server("--bind 127.0.0.1 --allow 127.0.1.0/24,::1 --allow ::ffff:127.0.0.9");
    for transport in ["rc", "srq"] {
        let from = |address| client(&format!("{transport} -n 5 --bind {address}"), port).run();
        from("127.0.0.8").fails(&["the server's --allow leaves out 127.0.0.8"]);
        from("127.0.0.9").passes();
        from("127.0.1.77").passes();
    }
    server.peek().says(&["leaves out 127.0.0.8"]);
}

#[test]
fn a_client_that_cannot_choose_is_turned_away_and_the_next_is_served() {
    let (mut server, port) = server("");
    for transport in TRANSPORTS {
        calling(ours(transport).on_device(), port)
            .run()
            .fails(&["start a server of its transport"]);
        // The original srq may still be writing its addresses when the server hangs up.
        let run = calling(original(transport).on_device(), port).run();
        assert!([Some(1), Some(-libc::SIGPIPE)].contains(&run.status), "{run}");
    }
    client("rc -n 5", port).run().passes();
    wait_until("the log has them all", || {
        server.peek().stderr.matches("answers only").count() == 8
    });
}

#[test]
fn a_server_that_cannot_choose_does_not_pass_for_the_named_device() {
    for server in [ours("rc"), original("rc")] {
        let (_server, port) = serve(server.on_device());
        let named = format!("rc -p {port} localhost/{}", DEVICE.name);
        tool(&named).on_device().run().fails(&["HOST/DEVICE needs"]);
    }
}

/// A stopped client's device goes on acknowledging the server's writes.
#[test]
fn a_client_that_was_stopped_loses_its_seat_in_a_run_both_ways() {
    let (_server, port) = server("--timeout 2 --max-clients 1");
    let words = "rc --bidirectional --op write --window 4 --duration 1h --interval 50ms";
    let mut stopped = client(words, port).start();
    wait_until("it runs", || !stopped.peek().stdout.is_empty());
    stopped.signal(libc::SIGSTOP);
    client("rc -n 10 --timeout 40", port).run().passes();
}
