//! Meshes of the imitated machines.

use crate::support::*;

fn mesh_of(machine: &str) -> Line {
    mesh_on_sim(3, &format!("--machine {machine}")).args("-n 20 -s 4k")
}

#[test]
fn a_healthy_cluster_is_signed_off_with_one_command() {
    for (machine, compute, rails, left_out) in [
        ("dgx-h100", 8, 10, "mlx5_8 is left out: it has no cable"),
        ("dgx-b200", 8, 10, "mlx5_0 is left out: it manages"),
        ("roce-routed", 8, 8, "mlx5_7 is left out: it is on the front end"),
        ("azure-ndv5", 8, 8, "mlx5_an0 is left out: it is on the front end"),
        ("pod", 2, 2, "mlx5_0 is left out: this container"),
    ] {
        let expect = format!("--strict --expect devices={compute},rate=400,mtu=4096");
        let links = format!("PASS: {0} of {0} links", 3 * rails);
        mesh_of(machine).args(&expect).run().passes().prints(&[&links, left_out]);
    }
}

#[test]
fn each_planted_fault_is_named_by_the_machines_device() {
    for (machine, fault, suspect) in [
        ("dgx-h100", "mlx5_9:down", "down gpu2 mlx5_9"),
        ("dgx-h100", "mlx5_7:path-mtu=1024", "path_mtu gpu2 mlx5_7"),
        ("dgx-h100", "mlx5_4:rail=mlx5_1", "miscabled gpu2 mlx5_4"),
        ("dgx-h100", "mlx5_3:pcie-lanes=8", "misconfigured gpu2 mlx5_3"),
        ("roce-routed", "mlx5_10:pfc=5", "misconfigured gpu2 mlx5_10"),
        ("azure-ndv5", "mlx5_ib6:corrupt=1", "corrupt gpu2 mlx5_ib6"),
        ("pod", "mlx5_5:down", "down gpu2 mlx5_5"),
    ] {
        let run = mesh_of(machine).args("--json").with_fault("gpu2", fault).run().fails(&[]);
        assert_eq!(suspects(&run), [suspect], "{run}");
    }
}

#[test]
fn a_dead_leaf_is_not_taken_for_uncabled_ports() {
    for device in ["mlx5_5", "mlx5_7"] {
        let dead_leaf = || mesh_of(&format!("dgx-h100 --fault {device}:down"));
        let option = format!("--exclude {device}");
        dead_leaf().run().fails(&[]).prints(&["no port is active", &option]);
        dead_leaf().args(&option).run().passes().prints(&["27 of 27 links"]);
    }
}

#[test]
fn spines_join_the_compute_rails_and_no_others() {
    let run = mesh_on_sim(2, "--machine dgx-h100").args("-n 20 -s 4k --cross-rail").run();
    run.passes().prints(&["66 of 66 links"]);
}

#[test]
fn devices_are_chosen_by_list_pattern_and_interface() {
    for (words, links) in
        [("-d mlx5_[3-5]", 9), ("-d rdma* --exclude rdma[1-7]", 3), ("-d eth0", 3)]
    {
        let links = format!("{links} of {links} links");
        mesh_of("roce-routed").args(words).run().passes().prints(&[&links]);
    }
    mesh_of("roce-routed")
        .args("-d mlx4*")
        .run()
        .cannot_judge(&["a device that some host can open"]);
}

#[test]
fn a_host_that_is_not_as_expected_fails() {
    let run = mesh_of("pod").args("--expect devices=8").run();
    run.fails(&[]).prints(&["--expect has devices=8, and there are 2"]);
}

#[test]
fn a_setting_that_may_differ_by_design_fails_only_a_strict_run() {
    // The imitation uses pause frames wherever it has no PFC.
    let mesh = || {
        mesh_of("roce-routed")
            .args("-d mlx5_0 --ignore odd_pfc")
            .with_fault("gpu3", "mlx5_0:pfc=off")
    };
    let said = "mlx5_0 has pause frames both ways, where 2 other hosts have no pause frames";
    mesh().run().passes().prints(&[said]);
    mesh().args("--strict").run().fails(&[]).prints(&[said, "--ignore odd_pause"]);
}

#[test]
fn each_kind_of_port_is_judged_against_its_own_rate() {
    let mesh = || {
        let words = format!("{FEW_BYTES} --min-bw 80% --exclude mlx5_[4-11] --json");
        mesh_on_sim(3, "--machine dgx-h100 --speed 0.001%").args(&words)
    };
    mesh().run().passes();
    let run = mesh().with_fault("gpu2", "mlx5_3:rate=2M").run().fails(&[]);
    assert_eq!(suspects(&run), ["slow gpu2 mlx5_3"]);
}

#[test]
fn a_baseline_may_have_ports_that_are_now_left_out() {
    let folder = Folder::new();
    let saved = mesh_of("roce-routed").args("-d mlx5_[0,1,3] --json").run().passes().stdout;
    let words =
        format!("--margin 99% --exclude mlx5_[3-11] --baseline {}", folder.write("all", &saved));
    let run = mesh_of("roce-routed").args(&words).run().prints(&["mlx5_1 is left out"]);
    assert!(!run.stdout.contains("is in the baseline"), "{run}");
}
