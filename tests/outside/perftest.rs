use crate::support::*;
use crate::{Fabric, Listens, has_row};

/// Runs a test over TCP and rdma_cm, on RC, XRC and the `others`.
fn every_variant(verb: &str, others: &[&str]) {
    let bytes = if verb == "atomic" { "8" } else { "1024" };
    let size = if verb == "atomic" { "" } else { "-s 1024" };
    for fabric in Fabric::both() {
        for (measure, own) in [("lat", &[][..]), ("bw", &["-b", "-q 4"])] {
            for &variant in [&["", "-R", "-c XRC"], own, others].concat().iter() {
                let (listens, gid) = match variant {
                    "-R" => (Listens::Cm, String::new()),
                    _ => (Listens::Tcp, format!("-x {}", fabric.gid_index)),
                };
                let side =
                    format!("ib_{verb}_{measure} -d sim0 -F -n 20 -p PORT {size} {gid} {variant}");
                has_row(fabric.pair(listens, &side, &format!("{side} 127.0.0.1")), &[bytes]);
            }
        }
    }
}

#[test]
fn sends() {
    every_variant("send", &["-c UC", "-c UD"]);
}

#[test]
fn writes() {
    every_variant("write", &["-c UC"]);
}

#[test]
fn reads() {
    every_variant("read", &[]);
}

#[test]
fn atomics() {
    every_variant("atomic", &[]);
}

#[test]
fn a_read_that_waits_for_another_is_delayed_again() {
    let side = |sim| Line::new("ib_read_bw").args("-d sim0 -F -o 1 -s 1000 -n 50").on_sim(sim);
    let [_, client] = both_pass(side("--host 1 --fault sim0:delay=1ms"), side("--host 2"));
    let row = client.stdout.lines().find(|row| row.starts_with(" 1000 ")).unwrap();
    let millions_a_second: f64 = row.split_whitespace().last().unwrap().parse().unwrap();
    assert!(millions_a_second < 0.0006, "{client}");
}

#[test]
fn qperf() {
    let tests = "rc_lat rc_rdma_write_bw rc_rdma_read_lat rc_compare_swap_mr";
    let [infiniband, roce] = Fabric::both();
    // Without rdma_cm, qperf addresses by LID alone.
    for (fabric, options, count) in
        [(&infiniband, "ud_lat", 5), (&infiniband, "-cm1", 4), (&roce, "-cm1", 4)]
    {
        let client = format!("qperf -lp PORT -t 1 -to 100 127.0.0.1 {options} {tests}");
        let (_server, client) = fabric.call(Listens::Tcp, "qperf -lp PORT", &client);
        assert_eq!(client.stdout.matches(" = ").count(), count, "{client}");
    }
}
