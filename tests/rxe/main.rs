//! The tests that need the VM of tests/vm, for a real kernel's limits and a cable that can be made
//! to misbehave.

#[path = "../support/mod.rs"]
mod support;

use support::*;

/// A change to the VM's network, which is undone on drop.
struct Changed(&'static str);

impl Changed {
    fn by(change: &str, undo: &'static str) -> Self {
        assert!(
            std::fs::exists("/sys/class/net/wire1").unwrap() && DEVICE.name == "rxe0",
            "this test runs in the VM: `make test-rxe`"
        );
        // The faults are meant for RDMA packets, not for ARP.
        let pin = "for end in 1 2; do ip neighbour replace 203.0.113.$((3 - end)) dev wire$end lladdr $(cat /sys/class/net/wire$((3 - end))/address) || exit; done";
        Line::shell(&format!("{pin}; {change}")).run().passes();
        Self(undo)
    }

    fn netem(faults: &str) -> Self {
        let change = format!(
            "for end in 1 2; do tc qdisc replace dev wire$end root netem {faults} || exit; done"
        );
        Self::by(&change, "for end in 1 2; do tc qdisc del dev wire$end root; done")
    }
}

impl Drop for Changed {
    fn drop(&mut self) {
        Line::shell(self.0).run();
    }
}

fn across(side: Line) -> [Line; 2] {
    ["rxe1", "rxe2"].map(|device| side.clone().args("-e -d").arg(device))
}

fn measure(transport: &str, flags: &str) -> serde_json::Value {
    let [server, client] = across(tool(transport));
    both_pass(server, client.args(flags).arg("--json"))[1].json().remove(0)
}

#[test]
fn huge_pages_are_used_or_asked_for() {
    let [server, client] = across(tool("rc")).map(|side| side.arg("--json"));
    let client = client.args("--hugepages -c -s 8,3M -n 3 --op write");
    calling(client.clone(), free_port()).run().fails(&["too few free huge pages", "nr_hugepages"]);
    let _pool =
        Changed::by("echo 16 >/proc/sys/vm/nr_hugepages", "echo 0 >/proc/sys/vm/nr_hugepages");
    for run in both_pass(server, client) {
        assert_eq!(run.json()[1]["memory"], "huge_pages");
    }
    assert_eq!(shell("cat /sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"), "16\n");
}

#[test]
fn reliable_transports_end_well_at_1_percent_loss() {
    let _lossy = Changed::netem("loss 1%");
    for transport in ["rc"].into_iter().chain((0..runs(4)).map(|_| "srq")) {
        let [server, client] =
            across(ours(transport).args(if transport == "rc" { "-n 100 -c" } else { "" }));
        both_pass(server, client);
    }
}

#[test]
fn a_server_waits_out_a_message_that_takes_longer_than_its_limit() {
    let _slow = Changed::netem("delay 20ms");
    let [server, client] = across(tool("rc"));
    let client = client.args("-s 3M -m 256 -n 1 --timeout 60 --json");
    let row = both_pass(server.args("--timeout 2"), client)[1].json().remove(0);
    assert!(row["seconds"].as_f64() > Some(6.0), "the link was not slow: {row}");
}

#[test]
fn rc_hides_loss_duplication_and_reordering() {
    for (transport, flags) in [("rc", ""), ("srq", "--window 8")] {
        let _bad = Changed::netem("delay 1ms loss 3% duplicate 5% reorder 10%");
        let row = measure(transport, &format!("-c -n 100 {flags}"));
        assert!(row["iters"] == 100 && row["lost"] == 0 && row["duplicates"] == 0, "{row}");
        let cable = Line::shell("tc -s -j qdisc show dev wire2").run().passes().json().remove(0);
        assert!(cable[0]["drops"].as_u64() > Some(0), "{cable}");
    }
}

#[test]
fn a_lost_message_is_named() {
    let _lossy = Changed::netem("loss 2%");
    for transport in ["uc", "ud"] {
        let [server, client] = across(ours(transport).args(ENDLESS).impatient());
        for run in pair(server, client) {
            run.fails(&[&format!("probably lost, and {transport} does not retransmit")]);
        }
    }
}

#[test]
fn a_blocked_path_is_named() {
    let _blocked = Changed::netem("loss 100%");
    for transport in TRANSPORTS {
        let [server, client] = across(ours(transport).impatient());
        for run in pair(server, client) {
            run.fails(&["no RDMA packet arrived", "UDP port 4791"]);
        }
    }
}

#[test]
fn an_mtu_above_the_links_is_named() {
    let _narrow = Changed::by(
        "ip link set wire1 mtu 1500; ip link set wire2 mtu 1500",
        "ip link set wire1 mtu 9000; ip link set wire2 mtu 9000",
    );
    let [server, client] = across(ours("rc").args("-m 4096").impatient());
    for run in pair(server, client) {
        run.fails(&["-m 4096 exceeds the port's active MTU of 1024"]);
    }
}

#[test]
fn a_port_that_goes_down_is_reported() {
    let [server, client] = across(ours("rc").args(ENDLESS).impatient());
    let sides = under_way(server, client);
    let _down = Changed::by("ip link set wire1 down", "ip link set wire1 up; sleep 2");
    let [server, _] = sides.map(Process::finish);
    server.fails(&["event: the port went down", "is DOWN: its interface"]);
    let doctor =
        tool("doctor -d rxe1").run().prints(&["ip link set wire1 up", "No pingpong can run here"]);
    assert_eq!(doctor.status, Some(1));
}

#[test]
fn gid_trouble_is_named() {
    let side = |flags| ours("rc").args("-e -n 20 -d rxe0").args(flags);
    for run in pair(side("-g 0"), side("-g 1")) {
        run.fails(&["fe80::", "::ffff:198.51.100.1", "; -g 1 ", "would match"]);
    }
    let [server, client] = pair(side("-g 77"), side(""));
    server
        .fails(&["1 (RoCE v2, ::ffff:198.51.100.1, lab0)"])
        .ends_with("Failed to modify QP to RTR\nCouldn't connect to remote QP");
    client.fails(&["-g 77 names no GID"]).ends_with("Couldn't read/write remote address");
    let [server, _] = pair(side(""), original("rc").args("-d rxe0"));
    server.fails(&["the peer sent no GID"]);
    let [server, _] = both_pass(side(""), side("-g 0"));
    server.says(&["using GID index 0"]);
}

#[test]
fn the_gid_of_the_tcp_address_is_found_past_a_hole() {
    let _more = Changed::by(
        "ip address add 192.0.2.1/32 dev lab0; ip address add 192.0.2.2/32 dev lab0; sleep 1; ip address del 192.0.2.1/32 dev lab0; sleep 1",
        "ip address del 192.0.2.2/32 dev lab0",
    );
    let (server, port) = serve(ours("rc").args("-e -n 20 -d rxe0"));
    ours("rc")
        .args(&format!("-e -n 20 -d rxe0 -p {port} 192.0.2.2"))
        .run()
        .passes()
        .prints(&["GID ::ffff:192.0.2.2\n"]);
    server.finish().passes().says(&["using GID index 3"]);
}

#[test]
fn a_low_locked_memory_limit_is_named() {
    let limited = |line: Line| {
        line.under("prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock --inh-caps=-ipc_lock")
    };
    limited(ours("rc").on_device().args("-s 1048576"))
        .run()
        .fails(&["limit is 64 KiB", "1024 KiB"])
        .ends_with("Couldn't register MR");
    // A check must fit in the one buffer that the originals need.
    for transport in ["rc", "uc"] {
        let side = || ours(transport).on_device().args("-e -c -n 20 -s 40000");
        both_pass(limited(side()), side());
        both_pass(side(), limited(side()));
    }
    limited(tool("doctor")).run().prints(&["hard limit"]);
    limited(tool("doctor")).env("SLURM_JOB_ID", "7").run().prints(&["systemctl edit slurmd"]);
    let soft = "prlimit --memlock=65536:unlimited setpriv --bounding-set=-ipc_lock";
    tool("doctor").under(soft).run().prints(&["`ulimit -l unlimited`"]);
    let exempt = tool("doctor").under("prlimit --memlock=65536").run();
    assert!(!exempt.stdout.contains("locked-memory limit"), "{exempt}");
}

#[test]
fn the_usual_limit_on_locked_memory_is_too_little_for_an_adapter() {
    let doctor = |mebibytes: u64, how: &str| {
        // Without its folder in sysfs, only the vendor ID shows that a device is Soft-RoCE.
        let line = tool("doctor --strict -d rxe0").sabotaged(how).for_shell();
        let limit =
            format!("prlimit --memlock={} setpriv --bounding-set=-ipc_lock", mebibytes << 20);
        Line::shell(&format!("mount -t tmpfs none /sys/class/infiniband; {limit} env {line}"))
            .under("unshare -m")
            .run()
    };
    doctor(8, "").passes();
    doctor(8, "hardware").fails(&[]).prints(&["only 8192 KiB", "[little_locked_memory]"]);
    doctor(1024, "hardware").passes();
}

fn in_container(set_up: &str, line: Line) -> Run {
    Line::shell(&format!("set -e; {set_up}; exec {}", line.words.join(" ")))
        .under("unshare -m")
        .run()
}

#[test]
fn a_full_dev_shm_is_not_blamed_on_the_fabric() {
    let side = tool("rc -e -p 19999").on_sim("");
    let server = format!("mount -t tmpfs -o size=64k none /dev/shm; ({} &)", side.words.join(" "));
    let both = in_container(&server, side.args("--timeout 9 localhost"));
    let both = both.fails(&["cannot make a link in /dev/shm: No space left"]);
    assert!(!both.stderr.contains("subnet"), "{both}");
}

#[test]
fn what_a_container_lacks_is_named() {
    let only_rxe0 = "cp -a /dev/infiniband/uverbs0 $TMPDIR; mount -t tmpfs none /dev/infiniband; \
        mv $TMPDIR/uverbs0 /dev/infiniband";
    for (set_up, cause) in [
        ("mount -t tmpfs none /dev/infiniband", "--device /dev/infiniband/uverbs1"),
        (only_rxe0, "--device /dev/infiniband/uverbs1"),
        ("mount -t tmpfs none /sys/class; mount -t tmpfs none /dev", "is shown no device"),
        ("mount -o bind,nodev /dev/infiniband /dev/infiniband", "ls -l /dev/infiniband"),
    ] {
        let run = in_container(set_up, ours("rc").args("-d rxe1")).fails(&[cause]);
        assert!(!run.stderr.contains("install") && !run.stderr.contains("modprobe"), "{run}");
    }
    let pod = format!("export KUBERNETES_SERVICE_HOST=10.0.0.1; {only_rxe0}");
    let doctor = in_container(&pod, tool("doctor --strict")).passes();
    doctor.prints(&["rxe1 is left out: this container has no file"]);
    in_container(&pod, tool("doctor -d rxe0,rxe1")).fails(&[]).prints(&["[no_device_file]"]);
    in_container(&pod, tool("doctor --expect devices=3")).fails(&[]);
    in_container(only_rxe0, tool("selftest")).passes().says(&["note: the kernel has rxe1"]);
}

#[test]
fn the_doctor_shows_a_cards_hardware() {
    let tree = "cd $TMPDIR; mkdir -p 0000:5e:00.0; mount -t tmpfs none /sys/class/infiniband; \
        mkdir -p /sys/class/infiniband/rxe0/ports/1/counters; cd 0000:5e:00.0; \
        echo 1 >numa_node; echo 8 >current_link_width; echo 16 >max_link_width; \
        echo 32.0 GT/s PCIe | tee current_link_speed >max_link_speed; \
        ln -s $PWD /sys/class/infiniband/rxe0/device; cd /sys/class/infiniband/rxe0; echo 28.1 >fw_ver; \
        echo '400 Gb/sec (4X NDR)' >ports/1/rate; echo 12 >ports/1/counters/symbol_error";
    in_container(tree, tool("doctor -d lab0 --expect rate=400")).passes().prints(&[
        "firmware: 28.1",
        "8 of the card's 16 lanes, each at 32 of a possible 32 GT/s",
        "NUMA node 1",
        "400 Gbit/s",
        "symbol_error 12: damaged signals",
        "`sudo lspci -vv -s 0000:5e:00.0` [narrow_pcie]",
    ]);
}

#[test]
fn reliable_delivery_survives_a_bad_link() {
    let _bad = Changed::netem("delay 1ms loss 10% duplicate 5% reorder 10%");
    for (transport, flags, count) in [
        ("ud", "--window 64 -s 1000", 10_000),
        ("uc", "--window 16 -s 3000", 500),
        ("ud", "-s 9000", 100),
    ] {
        let row = measure(transport, &format!("--reliable -c -n {count} {flags}"));
        assert!(row["iters"] == count && row["lost"] == 0 && row["checked"] == true, "{row}");
        assert!(
            ["retransmits", "duplicates", "reordered"]
                .iter()
                .all(|name| row[name].as_u64() > Some(0)),
            "{row}"
        );
        println!("{row}");
    }
}

#[test]
fn losses_are_counted_and_do_not_end_the_run() {
    let _lossy = Changed::netem("loss 5%");
    for (transport, flags) in
        [("ud", ""), ("ud", "--window 16"), ("uc", "--op write --window 16"), ("uc", "--op write")]
    {
        let row = measure(transport, &format!("-c -s 500 -n 400 --max-loss 1 {flags}"));
        assert!(row["iters"] == 400 && row["lost"].as_u64() > Some(0), "{row}");
    }
}

/// Only a lower bound is asserted, which no slowness can break.
#[test]
fn a_delay_shows_in_the_median() {
    let _far = Changed::netem("delay 10ms");
    for transport in ["rc", "ud"] {
        let row = measure(transport, "-n 20 -s 64");
        assert!(row["rtt_ns"]["p50"].as_u64() >= Some(20_000_000), "{row}");
        println!("{row}");
    }
}

#[test]
fn the_doctor_reads_pause_frames_from_a_real_driver() {
    let _device = Changed::by("rdma link add rxe9 type rxe netdev eth0", "rdma link del rxe9");
    let ethernet = |device: &str| {
        let report = tool("doctor --json -d").arg(device).run().json().remove(0);
        report["devices"][0]["ports"][0]["ethernet"].clone()
    };
    let expected = |interface: &str, pause| {
        let settings = serde_json::json!({
            "interface": interface, "pause": pause, "pfc": null, "fec": null
        });
        serde_json::json!([settings])
    };
    for (setting, rx, tx) in [("rx on tx off", true, false), ("rx off tx on", false, true)] {
        Line::shell(&format!("ethtool --pause eth0 autoneg off {setting}")).run().passes();
        assert_eq!(ethernet("rxe9"), expected("eth0", serde_json::json!({"rx": rx, "tx": tx})));
    }
    assert_eq!(ethernet("rxe0"), expected("lab0", serde_json::Value::Null));
}

/// Soft-RoCE refuses a dma-buf, and takes a GPU's address for a bad one.
#[test]
fn a_real_kernel_without_gpudirect_names_both_ways() {
    let on_gpu = || tool("rc -e -d rxe0 --gpu auto");
    let run = on_gpu().with_gpu("cuda").run();
    run.fails(&[
        "rxe0 cannot register the memory",
        "rxe0 takes no dma-buf",
        "sudo modprobe nvidia_peermem",
    ]);
    let [_, client] =
        both_pass(tool("rc -e -d rxe0"), on_gpu().args("-c -n 9").with_peermem("cuda"));
    client.prints(&["GPU 0 (fffe:fe:00.0) by peermem here, no GPU on the peer"]);
}
