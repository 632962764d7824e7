//! The C headers: what compiles against them, and the ABI that they declare.

#[path = "support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs;
use support::*;

const HEADERS: [&str; 5] =
    ["pingpong.h", "pingpong/rc.h", "pingpong/uc.h", "pingpong/ud.h", "pingpong/srq.h"];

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
