//! Each kind of fault is named, and nothing else.

use crate::support::*;

#[test]
fn a_sound_fabric_passes_with_every_figure_of_every_link() {
    for link in ["ib", "roce"] {
        let run =
            mesh_on_sim(5, &format!("--devices 2 --link {link}")).args("-c --json").run().passes();
        let links: Vec<_> = run.json().into_iter().filter(|line| line["type"] == "link").collect();
        for link in &links {
            let figures = ["rtt_ns", "mbit_per_s", "remote_mbit_per_s"];
            assert!(figures.iter().all(|name| link[name].as_f64() > Some(0.0)), "{link}");
            let count = |name: &str| link[name].as_array().map_or(0, Vec::len);
            assert_eq!(link["sent"], 400 * count("tests") + 96 * count("probes"), "{link}");
            assert!(link["lost"] == 0 && link["path_mtu"] == 4096, "{link}");
            assert!(link["device"] == link["remote_device"] && link["host"] != link["remote_host"]);
        }
        assert!(links.len() == 20 && verdict(&run)["links"] == 20 && verdict(&run)["pass"] == true);
    }
}

fn is_named(fault: &str, code: &str, words: &str) {
    let mesh = mesh_on_sim(5, "--devices 2").with_fault("gpu3", &format!("sim1:{fault}"));
    // Hundreds of full probes take long through a slow cable.
    let mesh = mesh.args(if code == "slow" { "-n 20" } else { "" });
    let run = mesh.args("--json -s 4k").run().fails(&[]).prints(&["gpu3 sim1 (rail 1): ", words]);
    // The software device counts what its cable loses as physical errors.
    let mut expected = vec![format!("{code} gpu3 sim1")];
    if fault.starts_with("loss") {
        expected.push("errors gpu3 sim1".into());
    }
    assert_eq!(suspects(&run), expected, "{run}");
    assert_eq!(verdict(&run)["good"], 16, "{run}");
}

/// Makes a separate test for each fault, so that their timeouts overlap.
macro_rules! bad_ports {
    ($($code:ident: $fault:literal, $words:literal;)*) => {
        mod a_bad_port_is_named {
            $(#[test] fn $code() { super::is_named($fault, stringify!($code), $words) })*
        }
    };
}

bad_ports! {
    loss: "loss=5%", "of packets to and from all 4 peers; check its cable";
    unreachable: "loss=100%", "no packet passes to all 4 peers";
    path_mtu: "path-mtu=1024", "packets above 1024 bytes are dropped";
    corrupt: "corrupt=0.2", "data is corrupted";
    slow: "rate=20M", "but similar links reach";
    miscabled: "rail=0", "reaches rail 0 and not its own";
    down: "down", "port 1 of sim1 is DOWN";
}

/// Runs a mesh of four hosts, in which gpu2's device misbehaves.
fn sabotaged(how: &str) -> Run {
    let preload = format!("LD_PRELOAD={}:\\$LD_PRELOAD", c_program("sabotage.so").words[0]);
    let before = format!("[ $host != gpu2 ] || set -- - - \"export SABOTAGE={how} {preload}; $3\"");
    mesh_on_sim(4, "").env("MESH_BEFORE", &before).args("--timeout 2 --json").run()
}

#[test]
fn a_device_that_cannot_probe_is_not_taken_for_a_dead_link() {
    let run = sabotaged("only-sends").cannot_judge(&[]).prints(&["ibv_post_send"]);
    assert!(suspects(&run).is_empty() && verdict(&run)["untested"] == 3, "{run}");
}

#[test]
fn traffic_that_stops_after_the_probes_is_told_from_silence() {
    let run = sabotaged("mute-rc")
        .fails(&[])
        .prints(&["probes pass, and then the traffic stops to all 3"]);
    assert_eq!(suspects(&run), ["unreachable gpu2 sim0"], "{run}");
}

#[test]
fn a_quick_run_finds_a_port_among_many() {
    let run = mesh_on_sim(12, "").with_fault("gpu9", "sim0:loss=5%").args("--quick --json").run();
    assert_eq!(suspects(&run), ["loss gpu9 sim0", "errors gpu9 sim0"], "{run}");
    // On a busy machine, retests add links to those of the four quick rounds.
    let links = run.json().into_iter().filter(|line| line["type"] == "link");
    let scheduled = links.filter(|link| matches!(link["tests"][0]["round"].as_u64(), Some(0..4)));
    assert_eq!(scheduled.count(), 24, "{run}");
}

#[test]
fn rails_that_do_not_meet_fail_only_when_they_are_asked_to() {
    let run = mesh_on_sim(3, "--devices 2").arg("--cross-rail").run().fails(&[]);
    run.prints(&["between rails 0 and 1: no packet passes", "6 of 9 links are good"]);
}

#[test]
fn a_loss_within_the_limit_is_no_fault() {
    mesh_on_sim(2, "").with_fault("gpu1", "sim0:loss=2%").args("--max-loss 20%").run().passes();
}

#[test]
fn only_the_named_devices_are_tested() {
    let mesh = mesh_on_sim(3, "--devices 3").with_fault("gpu1", "sim1:down");
    mesh.args("-d sim0,sim2").run().passes().prints(&["6 of 6 links", "rail 2 (sim2)"]);
    mesh_on_sim(2, "--devices 2").args("-d sim0,sim_1").run().cannot_judge(&["-d", "sim_1"]);
    mesh_on_sim(2, "")
        .args("-g 9")
        .run()
        .cannot_judge(&[])
        .prints(&["sim0 has no GID with index 9"]);
}

#[test]
fn a_long_count_ends_at_once_on_a_lossy_link_and_in_full_on_a_sound_one() {
    let mesh = || mesh_on_sim(2, "").arg("--json");
    let lossy = mesh().with_fault("gpu1", "sim0:loss=3%").args("-n 1000000").run().fails(&[]);
    let sound = mesh().args("-n 4500").run().passes();
    let sent = |run: &Run| {
        run.json().iter().find_map(|line| line["tests"][0]["samples"][0]["sent"].as_u64())
    };
    assert_eq!([sent(&lossy), sent(&sound)], [Some(1000), Some(4500)]);
}

#[test]
fn a_host_that_lacks_an_adapter_is_named() {
    let run = mesh_on_sim(4, "--devices 2").env("MESH_gpu2", "--devices 1").run().fails(&[]);
    run.prints(&[
        "gpu2 (rail 1): absent: sim1 is missing; the other 3 hosts have it",
        "9 of 12 links are good",
    ]);
    let few = mesh_on_sim(5, "").env("MESH_gpu1", "--devices 2").env("MESH_gpu2", "--devices 2");
    let missing = "gpu3, gpu4 and gpu5: sim1 is missing; only gpu1 and 1 more have it";
    few.clone().run().fails(&[]).prints(&[missing, "--ignore rare_rail"]);
    few.args("--ignore rare_rail").run().passes().prints(&["ignored (--ignore): rare_rail"]);
    let one = mesh_on_sim(3, "").env("MESH_gpu1", "--devices 2").run().fails(&[]);
    one.prints(&["gpu2 and gpu3: sim1 is missing; only gpu1 has it"]);
}

#[test]
fn a_named_device_is_missed_even_where_most_hosts_lack_it() {
    let mesh = |first: &str| mesh_on_sim(5, "").env("MESH_gpu1", first).args("-d sim0,sim1");
    for first in ["--devices 2", "--devices 2 --fault sim1:down"] {
        mesh(first)
            .run()
            .fails(&[])
            .prints(&["gpu5 (rail 1): absent: sim1 is missing; gpu1 has it"]);
    }
    let run = mesh("--devices 2").env("MESH_gpu2", "--devices 2").arg("--json").run().fails(&[]);
    assert_eq!(suspects(&run), ["absent gpu3", "absent gpu4", "absent gpu5"], "{run}");
}

#[test]
fn a_port_on_another_kind_of_link_is_told_from_none() {
    let mesh = || mesh_on_sim(4, "").env("MESH_gpu1", "--link roce");
    let run = mesh().run().fails(&[]);
    run.prints(&["gpu1: absent: its sim0 is on Ethernet, but the other 3 hosts have InfiniBand"]);
    mesh().env("MESH_gpu2", "--link roce").run().fails(&[]).prints(&[
        "its sim0 is on Ethernet, but gpu3 and gpu4 have InfiniBand",
        "its sim0 is on InfiniBand, but gpu1 and gpu2 have Ethernet",
    ]);
}

#[test]
fn every_adapter_can_be_a_mesh() {
    let list = tool("sim --adapter list").run().stdout;
    let names =
        list.lines().filter(|line| !line.starts_with(' ')).filter_map(|line| line.split_once(": "));
    let names: Vec<_> = names.map(|(name, _)| name).collect();
    assert_eq!(names.len(), 13, "{list}");
    for name in names {
        mesh_on_sim(2, &format!("--adapter {name}")).run().passes().prints(&["1 of 1 link"]);
    }
}

#[test]
fn a_port_with_another_mtu_fails_though_its_links_work() {
    let run = mesh_on_sim(3, "").env("MESH_gpu2", "--mtu 1024").arg("--json").run().fails(&[]);
    assert_eq!(suspects(&run), ["misconfigured gpu2 sim0"], "{run}");
    assert_eq!(verdict(&run)["suspects"][0]["causes"][0]["code"], "odd_mtu", "{run}");
}

#[test]
fn a_rail_without_a_subnet_manager_has_the_doctors_cause() {
    mesh_on_sim(3, "--port-state init").run().fails(&[]).prints(&["rail 0", "no subnet manager"]);
}

#[test]
fn a_silent_port_has_the_cause_that_a_pair_would_find() {
    let mesh = mesh_on_sim(4, "").with_fault("gpu2", "sim0:rail=3");
    let run = mesh.arg("--json").run().fails(&[]);
    assert_eq!(verdict(&run)["suspects"][0]["causes"][0]["code"], "nothing_arrived", "{run}");
}

#[test]
fn corruption_that_strikes_few_writes_is_found() {
    // The datagrams and pings alone would show this corruption in only one run of six.
    let mesh = mesh_on_sim(2, "").with_fault("gpu2", "sim0:corrupt=0.0015");
    let run = mesh.args("-n 1 -s 16k --duration 4s --json").run().fails(&[]);
    assert_eq!(verdict(&run)["suspects"][0]["code"], "corrupt", "{run}");
}

#[test]
fn threads_verify_the_timed_writes_on_contexts_of_their_own() {
    let folder = Folder::new();
    let contexts = |threads: u32| {
        let name = threads.to_string();
        let mesh = mesh_on_sim(2, &format!("--report {}", folder.path(&name)));
        mesh.args(&format!("--threads {threads}")).run().passes();
        folder.read(&name).lines().count()
    };
    // Both ends open one more in each direction.
    assert!(contexts(2) >= contexts(1) + 4);

    let mesh = mesh_on_sim(2, "").with_fault("gpu2", "sim0:corrupt=0.0015");
    let run = mesh.args("--threads 2 -n 1 -s 16k --duration 4s --json").run().fails(&[]);
    assert_eq!(verdict(&run)["suspects"][0]["code"], "corrupt", "{run}");
    mesh_on_sim(2, "").args("--threads 4 -q 2").run().cannot_judge(&["each thread needs a QP"]);
    mesh_on_sim(2, "").args("--threads 2 --min-share 90%").run().cannot_judge(&["without -c"]);
    let loaded = mesh_on_sim(2, "").args("--threads 2 --duration 5ms -n 2 --load bisection");
    loaded.run().passes().prints(&["only estimates"]);
}

#[test]
fn threads_that_share_a_core_do_not_poll() {
    let one_core = r#"MESH_SIM="taskset -c $(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status) $MESH_SIM""#;
    let note = |threads: u32| {
        let options = format!("--duration 5ms -n 2 --json --threads {threads}");
        let run = through_ssh(2, "").env("MESH_BEFORE", one_core).args(&options).run().passes();
        run.json().into_iter().find(|line| line["code"] == "few_cores").map(|line| line.to_string())
    };
    assert_eq!(note(1), None);
    assert!(note(2).unwrap().contains("the threads of its writes wait"));
}
