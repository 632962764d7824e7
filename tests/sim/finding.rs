//! Programs that do not ask libibverbs.

use crate::support::*;

#[test]
fn a_programs_own_dlopen_finds_it() {
    for library in ["libibverbs.so", "libibverbs.so.1"] {
        assert_eq!(c_program("lookup").arg(library).on_sim("").run().passes().stdout, "sim0\n");
    }
}

#[test]
fn sysfs_has_it_for_any_tool() {
    let script = "set -e; ls /sys/class/infiniband; test -c /dev/infiniband/sim1; test ! -e /sys/class/infiniband/sim2; \
        cat /sys/class/infiniband/sim1/ports/*/{state,link_layer,gids/3,gid_attrs/types/{2,3}}; \
        cd /sys/class/infiniband/sim0; cat node_guid; ls /sys/class/infiniband_verbs/sim0/../sim1";
    let run = Line::shell(script)
        .on_sim("--devices 2 --host 4 --link roce --port-state init")
        .run()
        .passes();
    let expected = "sim0\nsim1\n2: INIT\nEthernet\n0000:0000:0000:0000:0000:ffff:7f01:0005\nIB/RoCE v1\nRoCE v2\n\
        0273:696d:3000:0401\nabi_version\nibdev\n";
    assert_eq!(run.stdout, expected);
}

#[test]
fn a_port_counts_the_traffic_of_all_its_processes() {
    let on = |host: u8, line: Line| {
        line.on_sim(&format!("--fabric counted-{} --host {host}", std::process::id()))
    };
    for _ in 0..2 {
        let side = |host| on(host, original("rc").args("-n 10 -s 3000 -m 1024"));
        both_pass(side(1), side(2));
    }
    let script =
        "cd /sys/class/infiniband/sim0/ports/1/counters; cat port_{xmit,rcv}_{data,packets}";
    let counted = |host| on(host, Line::shell(script)).run().passes().stdout;
    assert_eq!([counted(1), counted(0)], ["15000\n60\n15000\n60\n", "0\n0\n0\n0\n"]);
}
