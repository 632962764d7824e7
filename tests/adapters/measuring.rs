//! Each mode works, or is refused with its reason before anything is measured.

use crate::Port;
use crate::support::*;

pub fn every_mode(port: Port) {
    let doctor = port.run(tool("doctor --json")).run().passes().json().remove(0);
    let transports = &doctor["devices"][0]["transports"];
    let flags = &doctor["devices"][0]["flags"];
    let deep = [
        ("rc", "-N --window 64"),
        ("ud", "--window 64"),
        ("ud", "--window 4096"),
        ("rc", "-j -s 8..64"),
        ("rc", "-t"),
        ("rc", "-U"),
    ];
    let one_sided = ONE_SIDED.map(|(transport, op)| (transport, format!("--op {op}")));
    let sends = MODES.iter().chain(&deep).map(|(transport, mode)| (*transport, mode.to_string()));
    for (transport, mode) in sends.chain(one_sided) {
        let has_flags = mode.split(' ').all(|word| flags[word] != false);
        let works = transports.as_array().unwrap().contains(&transport.into()) && has_flags;
        for size in ["-s 20", "-s 64", "-s 1001"] {
            let client = tool(transport).args("-e -c -n 70 --json").args(size).args(&mode);
            match try_pair(port.run(tool(transport)), port.run(client)) {
                Ok([_, client]) => assert!(works && client.json()[0]["lost"] == 0, "{client}"),
                Err(run) => {
                    assert!(!works && !run.stdout.contains("\"iters\""), "{run}");
                    run.fails(&["lack"]);
                    break;
                }
            }
        }
    }
    for mode in EXTENDED_MODES.iter().filter(|mode| mode.contains("-e")) {
        let [server, client] = [mode.split(' ').next().unwrap(), mode].map(tool);
        match try_pair(port.run(server), port.run(client.args("-c -n 70 --json"))) {
            Ok([_, client]) => assert!(client.json()[0]["lost"] == 0, "{client}"),
            Err(run) => drop(run.fails(&["lack"])),
        }
    }
    port.run(tool("selftest")).run().passes();
}
