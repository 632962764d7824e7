//! Hosts that ssh reaches and that lack the program.

use crate::support::*;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

/// Returns a mesh of three hosts that have the `folder` for programs and temporary files. On those
/// that match `lacking`, the head's own path is that folder's `ibv_pingpong`.
fn mesh_with(folder: &Folder, lacking: &str) -> Line {
    let own = folder.path("");
    let before = format!(
        r#"export PATH={own}:/usr/bin:/bin XDG_RUNTIME_DIR={own}
        case $host in {lacking}) set -- "$1" "$2" "$(echo "$3" | sed 's|{TOOL}|{own}/ibv_pingpong|')" ;; esac"#
    );
    mesh_on_sim(3, "").env("MESH_BEFORE", &before)
}

fn add_script(folder: &Folder, name: &str, text: &str) {
    let path = folder.write(name, &format!("#!/bin/sh\n{text}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Has `head` note each call, which shows how many hosts have received the program.
fn count_copies(folder: &Folder) {
    add_script(
        folder,
        "head",
        &format!(r#"echo >>{}; exec /usr/bin/head "$@""#, folder.path("copies")),
    );
}

#[test]
fn only_a_host_that_lacks_the_program_gets_it_and_keeps_nothing() {
    let folder = Folder::new();
    count_copies(&folder);
    mesh_with(&folder, "gpu2|gpu3").run().passes().prints(&["3 of 3 links"]);
    assert_eq!(folder.read("copies").len(), 2);
    for entry in fs::read_dir(folder.path("")).unwrap() {
        let name = entry.unwrap().file_name();
        assert!(!name.to_string_lossy().starts_with("pingpong."), "{name:?}");
    }
}

#[test]
fn another_release_is_passed_over() {
    let folder = Folder::new();
    count_copies(&folder);
    add_script(
        &folder,
        "ibv_pingpong",
        r#"echo '{"join":{"version":1,"job":""}}'; cat >/dev/null"#,
    );
    mesh_with(&folder, "*").run().passes();
    assert_eq!(folder.read("copies").len(), 3);
}

#[test]
fn a_program_in_another_users_folder_is_not_run() {
    let folder = Folder::new();
    add_script(&folder, "ibv_pingpong", &format!("touch {}", folder.path("ran")));
    // Only root can give a folder away, so `find` says that this one is not ours.
    let own = folder.path("");
    let find = format!(r#"[ "$1/" = {own} ] || exec /usr/bin/find "$@""#);
    add_script(&folder, "find", &find);
    mesh_with(&folder, "*").run().passes();
    assert!(!fs::exists(folder.path("ran")).unwrap());
}

#[test]
fn a_program_that_anyone_may_change_is_not_run() {
    let is_run = |mode: u32, is_linked: bool| {
        let folder = Folder::new();
        let name = if is_linked { "target" } else { "ibv_pingpong" };
        add_script(&folder, name, &format!("touch {}", folder.path("ran")));
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(mode)).unwrap();
        if is_linked {
            symlink(name, folder.path("ibv_pingpong")).unwrap();
        }
        mesh_with(&folder, "gpu1").run().passes();
        fs::exists(folder.path("ran")).unwrap()
    };
    for is_linked in [false, true] {
        assert_eq!([0o755, 0o757].map(|mode| is_run(mode, is_linked)), [true, false]);
    }
}

/// Has each copy fail as the loader of an older system would.
fn spoil_copies(folder: &Folder) {
    let program = "#!/bin/sh\necho GLIBC_2.34 not found >&2; exit 1\n#";
    let script = format!(
        r#"echo >>{}; /usr/bin/head "$@" >/dev/null; yes '{program}' | /usr/bin/head "$@""#,
        folder.path("copies")
    );
    add_script(folder, "head", &script);
}

#[test]
fn a_copy_that_does_not_start_has_its_cause() {
    let folder = Folder::new();
    let absent_for = |cause: &str| {
        let run = mesh_with(&folder, "gpu2").args("--start-timeout 8").run();
        let run = run.fails(&[]).prints(&["gpu2: absent", cause]);
        assert_eq!(run.stdout.contains("portable"), cause.contains("GLIBC"), "{run}");
    };
    spoil_copies(&folder);
    absent_for("GLIBC_2.34 not found");
    add_script(&folder, "head", "echo No space left >&2; exit 1");
    absent_for("No space left");
    add_script(&folder, "head", "echo only this");
    absent_for("the copy was cut short");
    add_script(&folder, "head", "exec cat >/dev/null");
    absent_for("asked for a copy");
}

#[test]
fn a_soak_does_not_keep_sending_a_copy_that_cannot_start() {
    let folder = Folder::new();
    spoil_copies(&folder);
    mesh_with(&folder, "gpu2").args("--soak 8s").run().fails(&[]).prints(&["gpu2: absent"]);
    assert_eq!(folder.read("copies").len(), 1);
}

#[test]
fn a_copy_that_arrives_slowly_is_whole() {
    let folder = Folder::new();
    add_script(&folder, "head", r#"sleep 3; exec /usr/bin/head "$@""#);
    mesh_with(&folder, "gpu1").run().passes();
}

#[test]
fn a_host_of_another_architecture_needs_its_own_program() {
    let folder = Folder::new();
    add_script(&folder, "uname", "echo vax");
    let run = mesh_with(&folder, "gpu2").run();
    run.fails(&[]).prints(&["gpu2: absent", "this host is vax and the head is", "1 of 3 links"]);
}

#[test]
fn a_host_with_no_room_says_so() {
    let folder = Folder::new();
    add_script(&folder, "mktemp", "exit 1");
    mesh_with(&folder, "gpu2").run().fails(&[]).prints(&["gpu2: absent", "no temporary folder"]);
}
