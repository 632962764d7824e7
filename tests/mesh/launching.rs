//! How the ranks find each other.

use crate::support::*;

#[test]
fn each_launchers_variables_make_a_job() {
    for (variables, head) in [
        ("OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK", "--head localhost"),
        ("PMI_SIZE=3 PMI_RANK", "--head ::1"),
        ("SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=127.0.0.[1-3] SLURM_PROCID", ""),
        ("WORLD_SIZE=3 MASTER_ADDR=localhost RANK", ""),
    ] {
        let port = free_port();
        let home = Folder::new();
        let rank = |rank| {
            let line = tool(&format!("mesh {LIGHT} -p {port} {head} --name n{rank}"));
            let line = line.env("HOME", &home.path(""));
            line.on_sim(&format!("--host {rank}")).under(&format!("env {variables}={rank}"))
        };
        run_job((0..3).map(rank).collect()).passes().prints(&["3 of 3 links", "from n0 to n2"]);
    }
}

#[test]
fn a_rank_that_never_comes_is_absent() {
    let mut ranks = job(&["a", "b", "c"], "--start-timeout 5");
    ranks.remove(1);
    run_job(ranks).fails(&[]).prints(&["rank 1: absent", "1 of 3 links are good"]);
}

#[test]
fn a_head_that_gives_up_dismisses_its_ranks() {
    let [head, rank] = job(&["a", "b"], "--report /nowhere/a.html").try_into().ok().unwrap();
    let rank = rank.start();
    rank.finish_after(&head.run().cannot_judge(&["write /nowhere/a.html"])).passes();
}

#[test]
fn two_ranks_on_one_host_are_refused() {
    let mut ranks: Vec<_> = job(&["a", "a"], "").into_iter().map(Line::start).collect();
    let head = ranks.remove(0);
    head.finish().cannot_judge(&["two ranks are on a; start one on each host"]);
}

#[test]
fn what_cannot_work_is_refused_before_any_host_is_called() {
    let folder = Folder::new();
    let utf16 = folder.write("utf16", "g\0p\0u\0\n\0");
    for (options, cause) in [
        ("", "start mesh with srun or mpirun"),
        ("--hosts a", "two hosts or more"),
        ("--hosts a,-oProxyCommand=x", "-oProxyCommand=x"),
        ("--hosts a,$(id)", "$(id)"),
        ("--hosts n[1-99999]", "the number of hosts"),
        ("--hostfile /nowhere", "read /nowhere"),
        ("--hostfile /dev/zero", "the bytes of a host file"),
        (&format!("--hostfile {utf16}"), "save it as UTF-8"),
        ("--hosts a,b --report /nowhere/a.html", "write /nowhere/a.html"),
        ("--hosts a,b --prometheus /", "write /"),
        ("--hosts a,b --baseline /etc/passwd", "is not what `mesh --json` prints, at line 1"),
        ("--hosts a,b --head a", "are for a launcher's jobs"),
        ("--hosts a,b -s 9G", "size"),
        ("--hosts a,b --timeout 0", "--timeout"),
        ("--hosts a,b --margin 0.5", "a percentage such as 7%"),
        ("--hosts a,b --margin 100%", "a percentage such as 7%"),
        ("--hosts a,b --min-bw 0.9", "a share such as 92%"),
        ("--hosts a,b --rank-port 0", "--rank-port"),
        ("--no-such-option", "no-such-option'; see `ibv_pingpong mesh --help`"),
    ] {
        let ssh = if options.is_empty() { "" } else { "--ssh /nowhere/ssh" };
        tool(&format!("mesh {options} {ssh}"))
            .run()
            .cannot_judge(&[cause])
            .prints(&["INCONCLUSIVE: nothing was tested\n"]);
    }
    tool("mesh").env("PMI_RANK", "0").env("PMI_SIZE", "2").run().cannot_judge(&["give --head"]);
}

#[test]
fn one_host_under_two_names_is_refused() {
    let run = mesh_on_sim(2, "").args("--hosts gpu02").run();
    run.cannot_judge(&["gpu2 and gpu02 are one host, with the same sim0"]);
}

#[test]
fn the_ranks_listen_on_the_ports_that_they_are_given() {
    let port = free_port();
    // Each rank listens at the address where ssh has reached it.
    let mesh = mesh_on_sim(3, "").args(&format!("--rank-port {port}"));
    let mesh = mesh.env("MESH_BEFORE", "export SSH_CONNECTION=\"- - 127.0.9.$number -\"");
    mesh.clone().run().passes();
    let _taken = std::net::TcpListener::bind(("127.0.9.2", port)).unwrap();
    let taken = format!("listen on TCP port {port} of --rank-port");
    mesh.run().fails(&[]).prints(&["gpu2: absent", &taken]);
}

#[test]
fn only_the_hosts_of_an_inventory_are_called() {
    let folder = Folder::new();
    let mesh = |text: &str| {
        let file = folder.write("hosts", text);
        let mut mesh = mesh_on_sim(1, "").arg("--hostfile").arg(&file);
        mesh.words.drain(2..4);
        mesh.env("MESH_BEFORE", &format!("echo $host >>{}", folder.path("called"))).run()
    };
    mesh("gpu1,r1,192.0.2.1\ngpu2,r1,192.0.2.2\n").cannot_judge(&["hosts, line 1: 'r1' may be"]);
    assert_eq!(folder.read("called"), "");
    mesh("rack,hostname,bmc\r\nr1,gpu1,192.0.2.1\r\nr1,gpu2,192.0.2.2\r\n").passes();
    assert_eq!(folder.read("called").lines().count(), 2);
}
