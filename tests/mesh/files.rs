//! What becomes of the files that a mesh and the doctor write to.

use crate::support::*;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

const PASS: &str = "\npingpong_mesh_pass 1\n";

/// Runs a shell script, in which `$doctor FILE` writes the doctor's metrics to FILE.
fn with_doctor(folder: &Folder, script: &str) -> Run {
    let doctor = tool("doctor --prometheus").on_sim("").for_shell();
    Line::shell(&format!("cd {}; {script}", folder.path(""))).env("doctor", &doctor).run()
}

#[test]
fn a_file_is_replaced_whole_through_its_link() {
    let folder = Folder::new();
    let target = folder.write("real.prom", "old");
    symlink(&target, folder.path("link.prom")).unwrap();
    let reader = File::open(&target).unwrap();
    mesh_on_sim(2, "").arg("--prometheus").arg(&folder.path("link.prom")).run().passes();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert!(folder.read("real.prom").contains(PASS));
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[test]
fn a_file_stays_as_its_owner_set_it_up() {
    let folder = Folder::new();
    let private = folder.write("private", "old");
    fs::set_permissions(&private, Permissions::from_mode(0o640)).unwrap();
    // Only root may give a file away.
    let _ = std::os::unix::fs::chown(&private, Some(12), Some(34));
    let before = fs::metadata(&private).unwrap();
    fs::hard_link(folder.write("first", "old"), folder.path("second")).unwrap();
    symlink("later", folder.path("dangling")).unwrap();
    with_doctor(&folder, "$doctor private && $doctor first && $doctor dangling").passes();
    let after = fs::metadata(&private).unwrap();
    assert_eq!(
        [after.mode(), after.uid(), after.gid()],
        [before.mode(), before.uid(), before.gid()]
    );
    for name in ["private", "second", "later"] {
        assert!(folder.read(name).contains("pingpong_doctor_pass 1"), "{name}");
    }
}

#[test]
fn a_log_is_added_to() {
    for redirection in ["/dev/stdout >>log", "/dev/stderr 2>>log", "/dev/fd/3 3>>log", "log >>log"]
    {
        let folder = Folder::new();
        folder.write("log", "earlier\n");
        with_doctor(&folder, &format!("$doctor {redirection}")).passes();
        let log = folder.read("log");
        assert!(log.starts_with("earlier\n") && log.contains("doctor_pass 1"), "{log}");
        assert!(!log.contains("unfinished"), "{log}");
    }
}

#[test]
fn a_fifo_needs_a_reader() {
    let folder = Folder::new();
    let read = with_doctor(&folder, "mkfifo fifo; (sleep 0.3; cat fifo) & $doctor fifo; wait");
    read.passes().prints(&["pingpong_doctor_pass 1"]);
    with_doctor(&folder, "$doctor fifo").fails(&["cannot write fifo"]);
}

#[test]
fn an_error_leaves_no_pass_behind() {
    let folder = Folder::new();
    for options in ["-d sim7", "--no-such-option", "--baseline /nowhere", "-s 9G"] {
        let metrics = format!("--prometheus={}", folder.write("mesh.prom", PASS));
        mesh_on_sim(2, "").args(options).arg(&metrics).run().cannot_judge(&[]);
        let left = folder.read("mesh.prom");
        assert!(left.contains("mesh_pass 0\n") && left.contains("mesh_status 2\n"), "{left}");
    }
    folder.write("doctor.prom", "pingpong_doctor_pass 1\n");
    with_doctor(&folder, "$doctor doctor.prom --expect nonsense").fails(&["--expect"]);
    assert!(folder.read("doctor.prom").contains("pingpong_doctor_pass 0\n"));
}

#[test]
fn a_file_that_cannot_grow_keeps_no_pass() {
    let folder = Folder::new();
    folder.write("doctor.prom", "pingpong_doctor_pass 1\n");
    with_doctor(&folder, "trap '' XFSZ; (ulimit -f 0; $doctor doctor.prom) 2>&1 | cat");
    assert_eq!(folder.read("doctor.prom"), "");
}

#[test]
fn a_slip_in_the_arguments_costs_no_other_file() {
    let folder = Folder::new();
    let hosts = folder.write("hosts.txt", "gpu1\n");
    tool("mesh --hostfile --prometheus").arg(&hosts).run().cannot_judge(&[]);
    assert_eq!(folder.read("hosts.txt"), "gpu1\n");
}

#[test]
fn a_run_with_no_verdict_leaves_no_earlier_page() {
    let folder = Folder::new();
    let page = folder.write("mesh.html", "PASS");
    mesh_on_sim(2, "").args("-d sim7 --report").arg(&page).run().cannot_judge(&[]);
    assert!(folder.read("mesh.html").contains("no verdict"));
}

#[test]
fn a_run_that_cannot_start_leaves_no_earlier_page_and_spares_other_files() {
    let folder = Folder::new();
    let page = folder.path("mesh.html");
    mesh_on_sim(2, "").arg("--report").arg(&page).run().passes();
    let passed = folder.read("mesh.html");
    for mistake in ["--hostfile /nowhere", "--prometheus /nowhere/file", "--margin x"] {
        folder.write("mesh.html", &passed);
        mesh_on_sim(2, "").args(mistake).arg("--report").arg(&page).run().cannot_judge(&[]);
        assert!(!folder.read("mesh.html").contains("PASS"), "{mistake}");
    }
    let notes = folder.write("notes", "mine");
    mesh_on_sim(2, "").args("--margin x --report").arg(&notes).run().cannot_judge(&[]);
    assert_eq!(folder.read("notes"), "mine");
}

#[test]
fn a_mesh_that_is_killed_leaves_no_pass_behind() {
    let folder = Folder::new();
    let metrics = folder.write("mesh.prom", PASS);
    let mut head = mesh_on_sim(2, "").args("--duration 1h --prometheus").arg(&metrics).start();
    wait_until("the ranks have started", || head.status("Threads") > 2);
    head.signal(libc::SIGKILL);
    head.finish();
    let left = folder.read("mesh.prom");
    assert!(left.contains("pingpong_mesh_unfinished 1") && !left.contains("mesh_pass"), "{left}");
}
