//! `pp_measure`, against itself and the commands.

use crate::support::*;
use serde_json::Value;

fn side(transport: u32, port: u16, rest: &str) -> Line {
    c_program("measuring").with_device().args(&format!("{transport} {port} {rest}"))
}

fn figures<const N: usize>(result: &Value, names: [&str; N]) -> [f64; N] {
    names.map(|name| result[name].as_f64().unwrap_or_else(|| panic!("no {name} in {result}")))
}

#[test]
fn a_session_measures_again_and_again_and_its_server_follows() {
    for transport in 0..4 {
        let port = free_port();
        let server = side(transport, port, "3").start().listening(port);
        for result in side(transport, port, "2 localhost 0 1").run().passes().json() {
            let counts = figures(&result, ["status", "exchanges", "bytes", "checked", "lost"]);
            assert_eq!(counts, [0.0, 200.0, 240_000.0, 1.0, 0.0]);
            let times = figures(
                &result,
                ["min_ns", "p50_ns", "p99_ns", "p999_ns", "max_ns", "nanoseconds"],
            );
            assert!(times.is_sorted() && 0.0 < times[0] && times[0] < times[4], "{result}");
        }
        let result = side(transport, port, "1 localhost 0 8").run().passes().json().remove(0);
        let [bytes, nanoseconds, rate] = figures(&result, ["bytes", "nanoseconds", "mbit_per_s"]);
        assert!(bytes == 120_000.0 && result["p50_ns"].is_null(), "{result}");
        assert!((rate * nanoseconds / (bytes * 8e3) - 1.0).abs() < 1e-3, "{result}");
        let served = server.finish().passes().json();
        let unmeasured = |one: &Value| one["status"] == 0 && one["mbit_per_s"].is_null();
        assert!(served.len() == 3 && served.iter().all(unmeasured), "{served:?}");
    }
}

#[test]
fn it_meets_the_commands_in_each_operation() {
    for (number, op) in ["send", "write", "read"].into_iter().enumerate() {
        let (server, port) = serve(tool("rc --json").on_device());
        let result =
            side(0, port, &format!("1 localhost {number} 4")).run().passes().json().remove(0);
        let row = server.finish().passes().json().remove(0);
        assert!(result["status"] == 0 && row["op"] == op && row["window"] == 4, "{result} {row}");
    }
    let port = free_port();
    let server = side(0, port, "1").start().listening(port);
    calling(tool("rc -n 50 --window 4").on_device(), port).run().passes();
    assert_eq!(server.finish().passes().json()[0]["checked"], 1.0);

    let (server, port) = serve(original("rc").on_device().args("-e -n 200 -s 600"));
    figures(&side(0, port, "1 localhost 0 1").run().passes().json()[0], ["p99_ns"]);
    server.finish().passes();
}

#[test]
fn a_failure_has_its_codes_and_no_figures() {
    let taken =
        std::net::TcpListener::bind("[::]:0").or(std::net::TcpListener::bind("0.0.0.0:0")).unwrap();
    for (transport, rest, status, codes) in [
        (0, "1", -5, "port_taken "),
        (0, "1 localhost 3 1", -1, "rule "),
        (0, "1 localhost 0 0", -1, "range "),
        (0, "1 localhost 0 4097", -1, "over_limit "),
        (2, "1 localhost 1 1", -1, "rule "),
    ] {
        let result =
            side(transport, taken.local_addr().unwrap().port(), rest).run().passes().json();
        assert_eq!(result, [serde_json::json!({"status": status, "codes": codes})]);
    }
}
