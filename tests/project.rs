//! What is shipped beside the programs must agree with them.

#[path = "support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs;
use support::*;

const HEADERS: [&str; 5] =
    ["pingpong.h", "pingpong/rc.h", "pingpong/uc.h", "pingpong/ud.h", "pingpong/srq.h"];

fn text(path: &str) -> String {
    fs::read_to_string(format!("{ROOT}/{path}")).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn shell(script: &str) -> String {
    Line::shell(&format!("set -eo pipefail; cd '{ROOT}'; {script}")).run().passes().stdout
}

#[test]
fn the_committed_headers_are_the_generated_ones() {
    for header in HEADERS {
        let generated =
            fs::read_to_string(format!("{}/{header}", env!("GENERATED_HEADERS"))).unwrap();
        assert!(
            text(&format!("include/{header}")) == generated,
            "include/{header} is stale: run `make headers`"
        );
    }
}

#[test]
fn the_headers_are_clean_c99_and_cpp() {
    for header in HEADERS {
        for compiler in ["cc -x c -std=c99", "c++ -x c++ -std=c++11"] {
            shell(&format!(
                "echo '#include <{header}>' | {compiler} -pedantic -Wall -Wextra -Werror -Iinclude -fsyntax-only -"
            ));
        }
    }
}

#[test]
fn the_originals_globals_become_flags() {
    let globals =
        "static int use_odp, implicit_odp, prefetch_mr, use_ts = 1, use_dm, use_new_send = 1;";
    for (transport, arguments, flags) in
        [("rc", "1, 1, 1, 0", "(PP_TIMESTAMPS | PP_NEW_SEND)"), ("srq", "1, 1, 1, 1, 0", "0")]
    {
        let upper = transport.to_uppercase();
        shell(&format!(
            "printf '%s\\n' '#define PINGPONG_FLAGS PP_{upper}_GLOBALS' '#include <pingpong/{transport}.h>' '{globals}' \
 'int main(void) {{ return pp_init_ctx(NULL, {arguments}) || PINGPONG_FLAGS != {flags}; }}' | \
 cc -x c - -Iinclude -Ltarget/stage/lib -lpingpong -o target/c-tests/globals; \
 LD_LIBRARY_PATH=target/stage/lib target/c-tests/globals"
        ));
    }
}

/// The baseline has already had to compile and link.
#[test]
fn the_library_exports_its_baseline_and_nothing_else() {
    c_program("abi").run().passes();
    let exported = shell(
        "nm -D --defined-only --with-symbol-versions target/stage/lib/libpingpong.so | awk '$2 != \"A\" { print $3 }'",
    );
    let baseline = text("tests/c/abi.c");
    let released =
        baseline.lines().filter_map(|line| line.strip_prefix("FUNCTION(\"")).map(|line| {
            format!(
                "{}@@PINGPONG_{}",
                line.split(", ").nth(2).unwrap(),
                line.split('"').next().unwrap()
            )
        });
    assert_eq!(BTreeSet::from_iter(exported.lines().map(String::from)), released.collect());
    let declared = shell("cat capi/*.rs | grep -c 'extern \"C\" fn'");
    assert_eq!(declared.trim().parse(), Ok(exported.lines().count()));
    assert!(shell("readelf -d target/stage/lib/libpingpong.so").contains("[libpingpong.so.1]"));
    let (manual, names) = (
        text("man/libpingpong.3"),
        exported.lines().map(|symbol| symbol.split('@').next().unwrap()),
    );
    for name in names {
        let legacy =
            TRANSPORTS.iter().find_map(|transport| name.strip_prefix(&format!("pp_{transport}_")));
        assert!(manual.contains(legacy.unwrap_or(name)), "the manual lacks {name}");
    }
}

#[test]
fn the_baseline_notices_each_kind_of_break() {
    let compiles = |edit: &str| {
        let script = format!(
            "cd '{ROOT}'; copy=$(mktemp -d); trap 'rm -r $copy' EXIT; cp -R include/. $copy; \
             sed -i '{edit}' $copy/pingpong.h $copy/pingpong/*.h; \
             cc -Wall -Wextra -Werror -I$copy -fsyntax-only tests/c/abi.c"
        );
        Line::shell(&script).run().status == Some(0)
    };
    assert!(compiles(""));
    for edit in [
        "s/PP_ERR_TIMEOUT = -9/PP_ERR_TIMEOUT = -19/",
        "s/^  int rx_depth;/  int added; &/",
        "s/^  int send_flags;/  unsigned send_flags;/",
        "s/int64_t exchanges)/int exchanges)/",
        "s/pp_cq_size(/pp_cq_depth(/",
    ] {
        assert!(!compiles(edit), "{edit}");
    }
}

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
    for transport in TRANSPORTS {
        let page = text(&format!("target/man/ibv_{transport}_pingpong.1"));
        assert_eq!(flags_in_page(&page), flags_in_help(&ours(transport).arg("-h").run().stdout));
        assert!(flags_in_page(&page).len() >= 20);
    }
    for command in TRANSPORTS.iter().chain(&["doctor", "selftest", "sim"]) {
        of_the_tool.extend(flags_in_help(&tool(command).arg("--help").run().passes().stdout));
    }
    assert_eq!(flags_in_page(&text("man/ibv_pingpong.1")), of_the_tool);
}

#[test]
fn bash_completes_commands_flags_and_devices() {
    let complete = |words: &str| {
        shell(&format!(
            "PATH=$PWD/target/stage/bin:$PATH; set +eo pipefail; . target/stage/share/bash-completion/completions/ibv_rc_pingpong; COMP_WORDS=({words}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _ibv_pingpong; echo \"${{COMPREPLY[*]}}\""
        ))
    };
    assert_eq!(complete("ibv_pingpong s"), "srq selftest sim\n");
    assert_eq!(complete("ibv_pingpong ud --rel"), "--reliable\n");
    assert_eq!(complete("ibv_pingpong selftest -d sim"), "sim0\n");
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
        "libdir=/opt/x/lib64\nibv_pingpong\nibv_rc_pingpong\nibv_srq_pingpong\nibv_uc_pingpong\nibv_ud_pingpong\n"
    );
}
