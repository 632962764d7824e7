//! What is shipped beside the programs must agree with them.

#[path = "support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use support::*;

fn flags_in_help(help: &str) -> BTreeSet<String> {
    let lines = help.lines().filter(|line| {
        line.starts_with(' ') && line.trim_start().starts_with('-') && line.find('-') < Some(10)
    });
    let flags = lines.flat_map(|line| {
        line.split([' ', ',', '='])
            .filter(|word| !word.is_empty())
            .take_while(|word| word.starts_with('-'))
    });
    flags.map(String::from).collect()
}

fn flags_in_page(page: &str) -> BTreeSet<String> {
    let items = page.lines().filter(|line| line.starts_with(".It Fl"));
    items
        .flat_map(|line| {
            line.split("Fl ").skip(1).map(|rest| format!("-{}", rest.split(' ').next().unwrap()))
        })
        .collect()
}

#[test]
fn the_manual_pages_and_the_parsers_list_the_same_flags() {
    let mut of_the_tool = flags_in_help(&tool("--help").run().stdout);
    for transport in DROP_INS {
        let page = text(&format!("target/man/ibv_{transport}_pingpong.1"));
        assert_eq!(flags_in_page(&page), flags_in_help(&ours(transport).arg("-h").run().stdout));
        assert!(flags_in_page(&page).len() >= 20);
    }
    for command in
        TRANSPORTS.iter().chain(&["xrc", "doctor", "mesh", "report", "selftest", "serve", "sim"])
    {
        of_the_tool.extend(flags_in_help(&tool(command).arg("--help").run().passes().stdout));
    }
    assert_eq!(flags_in_page(&text("man/ibv_pingpong.1")), of_the_tool);
}

#[test]
fn the_packages_have_the_programs_version_and_no_newer_symbols() {
    let version = env!("CARGO_PKG_VERSION");
    assert!(text("packaging/debian/changelog").starts_with(&format!("pingpong ({version}-")));
    assert!(text("packaging/pingpong.spec").contains(&format!(" {version}\nRelease:")));
    let numbers = |version: &str| -> Vec<u32> {
        version.split('.').map(|number| number.parse().unwrap()).collect()
    };
    let symbols = text("packaging/debian/libpingpong1.symbols");
    let exported = text("capi/libpingpong.map");
    for release in exported.lines().filter_map(|line| line.strip_prefix("PINGPONG_")) {
        let release = release.trim_end_matches([' ', '{']);
        assert!(symbols.contains(&format!("PINGPONG_{release} {release}.0\n")), "{release}");
        assert!(numbers(release) <= numbers(version), "{release}");
    }
}

#[test]
fn bash_completes_commands_flags_and_devices() {
    let complete = |words: &str| {
        shell(&format!(
            "PATH=$PWD/target/stage/bin:$PATH; set +eo pipefail; . target/stage/share/bash-completion/completions/ibv_rc_pingpong; COMP_WORDS=({words}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _ibv_pingpong; echo \"${{COMPREPLY[*]}}\""
        ))
    };
    assert_eq!(complete("ibv_pingpong s"), "srq srd serve selftest sim\n");
    assert_eq!(complete("ibv_pingpong ud --rel"), "--reliable\n");
    assert_eq!(complete("ibv_pingpong selftest -d sim"), "sim0\n");
    assert_eq!(complete("ibv_pingpong rc --op fe"), "fetch-add\n");
    assert_eq!(complete("ibv_pingpong serve --cpu ''"), "auto\n");
    assert_eq!(complete("ibv_pingpong sim --link r"), "roce\n");
    assert_eq!(complete("ibv_pingpong mesh --hostfile Makef"), "Makefile\n");
    assert_eq!(complete("ibv_pingpong sim -- ibv_pingpong rc --op w"), "write\n");
    assert_eq!(complete("ibv_rc_pingpong -m 2"), "256 2048\n");
    assert_eq!(complete("ibv_srq_pingpong --num"), "--num-qp\n");
}

#[test]
fn uninstall_removes_what_install_put_there_without_cargo() {
    let make = "env -u MAKEFLAGS make --silent CARGO=false DESTDIR=\"$root\" PREFIX=/opt/x LIBDIR=/opt/x/lib64 BINDIR=/opt/x/bin DROPINDIR=/opt/x/bin";
    let listed = shell(&format!(
        "root=$(mktemp -d); {make} install; grep libdir= $root/opt/x/lib64/pkgconfig/pingpong.pc; ls $root/opt/x/bin; \
         {make} uninstall; find $root ! -type d; rm -r $root"
    ));
    assert_eq!(
        listed,
        "libdir=/opt/x/lib64\nibv_pingpong\nibv_rc_pingpong\nibv_srq_pingpong\nibv_uc_pingpong\nibv_ud_pingpong\nibv_xsrq_pingpong\n"
    );
}

#[test]
fn a_suite_that_does_not_build_does_not_pass() {
    let make = Line::new("env").args(&format!("-u MAKEFLAGS make -s -C {ROOT} CARGO=false"));
    let run = make.arg("--eval=run: ; $(call on_sim,device,ib)").arg("run").run();
    assert!(run.status == Some(2) && run.stderr.contains("Error 1"), "{run}");
}
