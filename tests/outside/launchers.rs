//! The mesh under the real mpirun and srun. Each rank is a host of the software fabric.

use crate::support::*;

/// A script for a launcher to start in place of `ibv_pingpong`. Rank 2 has a lossy cable.
fn rank(folder: &Folder, variable: &str) -> String {
    rank_on("--devices 2", "sim1", folder, variable)
}

fn rank_on(machine: &str, lossy: &str, folder: &Folder, variable: &str) -> String {
    let fabric = format!("launched-{}-{}", std::process::id(), unique());
    let script = format!(
        "#!/bin/sh\n[ ${variable} != 2 ] || fault='--fault {lossy}:loss=10%'\n\
         exec {TOOL} sim --fabric {fabric} {machine} --host ${variable} $fault -- \
         {TOOL} \"$@\" {LIGHT} --json $NAMED${{NAMED:+${variable}}}\n"
    );
    shell(&format!("chmod +x {0}; printf {0}", folder.write("ibv_pingpong", &script)))
}

#[test]
fn under_mpirun() {
    let folder = Folder::new();
    let run = Line::new("mpirun.openmpi")
        .args("--allow-run-as-root --oversubscribe --bind-to none -H localhost:4 -n 4")
        .args("--mca oob_tcp_if_include lo")
        .arg(&rank(&folder, "OMPI_COMM_WORLD_RANK"))
        .args(&format!("mesh --head localhost --bind 127.0.0.1 -p {}", free_port()))
        .env("NAMED", "--name gpu")
        .env("HOME", &folder.path(""))
        .run();
    assert_eq!(suspects(&run.fails(&[])), ["loss gpu2 sim1", "errors gpu2 sim1"]);
}

#[test]
fn under_srun_as_the_example_has_it() {
    let folder = Folder::new();
    rank(&folder, "SLURM_PROCID");
    let job = format!("salloc -N 4 --ntasks-per-node=1 {ROOT}/examples/cluster/mesh.sbatch");
    let run = on_four_nodes(&folder, &job).fails(&[]);
    assert_eq!(suspects(&run), ["loss gpu3 sim1", "errors gpu3 sim1"], "{run}");
    assert_eq!(verdict(&run)["good"], 9);
    assert!(folder.read("fabric-1.html").contains("gpu3 sim1"));
}

#[test]
fn under_srun_whatever_the_order_of_its_tasks() {
    let folder = Folder::new();
    let program = rank(&folder, "SLURM_PROCID");
    let order = folder.write("order", "gpu4\ngpu3\ngpu2\ngpu1\n");
    // Slurm 26.05 and later keep the list of nodes sorted, and number the tasks by the topology.
    let task = format!(
        "SLURM_STEP_NODELIST='gpu[1-4]' exec {program} mesh --start-timeout 20s \
         --bind 192.0.2.${{SLURMD_NODENAME#gpu}}"
    );
    let run = Line::new(format!("{ROOT}/tests/outside/slurm"))
        .arg(&folder.path(""))
        .args(&format!("srun -n 4 --distribution=arbitrary --nodelist={order} sh -c"))
        .arg(&task)
        .env("HOME", &folder.path(""))
        .run()
        .fails(&[]);
    assert_eq!(suspects(&run), ["loss gpu2 sim1", "errors gpu2 sim1"], "{run}");
}

/// Returns the command of the manual that begins so, for a cluster of four hosts.
fn as_printed(manual: &str, beginning: &str) -> String {
    let text = std::fs::read_to_string(format!("{ROOT}/{manual}")).unwrap();
    let command = text[text.find(beginning).unwrap()..].split(['`', '\n']).next().unwrap();
    command.replace("-N 64", "-N 4")
}

fn on_four_nodes(folder: &Folder, command: &str) -> Run {
    Line::new(format!("{ROOT}/tests/outside/slurm"))
        .arg(&folder.path(""))
        .args(command)
        .env("PATH", &format!("{}:{}", folder.path(""), std::env::var("PATH").unwrap()))
        .env("HOME", &folder.path(""))
        .run()
}

#[test]
fn under_srun_as_the_readme_has_it() {
    let folder = Folder::new();
    // A share of the link's rate needs cables that have one.
    rank_on("--machine azure-ndv5 --speed 0.01%", "mlx5_ib1", &folder, "SLURM_PROCID");
    let run = on_four_nodes(&folder, &as_printed("README.md", "srun -N")).fails(&[]);
    assert!(suspects(&run).contains(&"loss gpu3 mlx5_ib1".into()), "{run}");
    assert!(folder.read("fabric.html").contains("gpu3 mlx5_ib1"));
}

#[test]
fn under_mpirun_as_the_manual_has_it() {
    let folder = Folder::new();
    rank(&folder, "OMPI_COMM_WORLD_RANK");
    let mpirun = as_printed("docs/mesh-running.md", "mpirun -npernode");
    let site = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
                OMPI_MCA_oob_tcp_if_include=lo NAMED=--name=gpu";
    let run = on_four_nodes(&folder, &format!("salloc -N 4 env {site} {mpirun}")).fails(&[]);
    assert_eq!(suspects(&run), ["loss gpu2 sim1", "errors gpu2 sim1"], "{run}");
}

#[test]
fn the_health_check_drains_only_the_faulty_nodes() {
    let folder = Folder::new();
    let program =
        |name, text: &str| shell(&format!("chmod +x {0}; printf {0}", folder.write(name, text)));
    program(
        "ibv_pingpong",
        &format!(
            "#!/bin/sh\ncase $SLURMD_NODENAME in gpu2) fault='--fault sim1:down';; gpu4) exit 127;; esac\n\
             exec {TOOL} sim --fabric health-{}-$SLURMD_NODENAME --devices 2 $fault -- {TOOL} \"$@\"\n",
            std::process::id()
        ),
    );
    let list =
        folder.write("list", "gpu3\tgpu3 sim0 (rail 0): loses 5% of packets\ngpu11\tanother\n");
    let home = folder.path("");
    let check = program(
        "check",
        &format!(
            "#!/bin/sh\nexport PATH={home} SLURM_CONF={home}/slurm.conf PINGPONG_DRAIN_LIST={list}\n\
             {ROOT}/examples/cluster/health-check\n: >{home}/checked-$SLURMD_NODENAME\n"
        ),
    );
    let run = Line::new(format!("{ROOT}/tests/outside/slurm"))
        .env("MORE_SLURM_CONF", &format!("HealthCheckProgram={check}\nHealthCheckInterval=2"))
        .args(&format!("{home} sh -c"))
        .arg(
            "rm -f checked-*; until [ $(ls | grep -c checked-) = 4 ]; do sleep 0.2; done; \
              sinfo --noheader --Node --format='%N %T %E'",
        )
        .run()
        .passes();
    run.prints(&[
        "gpu1 idle none",
        "gpu2 drained pingpong: port 1 of sim1 is DOWN",
        "gpu3 drained pingpong: gpu3 sim0 (rail 0): loses 5% of packets\n",
        "gpu4 idle none",
    ]);
}
