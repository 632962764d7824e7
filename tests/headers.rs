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

const COMPILERS: [&str; 2] = ["cc -x c -std=c99", "c++ -x c++ -std=c++11"];

/// Builds a program of these lines and runs it. It is not optimised, so nothing is inlined unasked.
fn program(compiler: &str, lines: &[&str]) -> Run {
    program_line(compiler, lines).run()
}

fn program_line(compiler: &str, lines: &[&str]) -> Line {
    let script = format!(
        "cd '{ROOT}'; built=$(mktemp); trap 'rm -f $built' EXIT; printf '%s\\n' \"$SOURCE\" | \
         {compiler} -pedantic -Wall -Wextra -Werror -Iinclude - -Ltarget/stage/lib -lpingpong \
         -libverbs -o $built && LD_LIBRARY_PATH=target/stage/lib $built"
    );
    Line::shell(&script).env("SOURCE", &lines.join("\n"))
}

#[test]
fn the_headers_are_clean_c99_and_cpp() {
    let choices = ["", "#define PINGPONG_GLOBALS\n#define PINGPONG_CONTEXT_FIELDS int own;"];
    for header in HEADERS {
        for (compiler, choice) in
            COMPILERS.iter().flat_map(|one| choices.map(|choice| (one, choice)))
        {
            program(
                compiler,
                &[choice, &format!("#include <{header}>"), "int main(void) { return 0; }"],
            )
            .passes();
        }
    }
}

/// Returns the arguments after `ib_dev` that a call of `pp_init_ctx` passes on.
fn passed_on(transport: &str, before: &str, after: &str, arguments: &str) -> String {
    let (num_qp, format) = if transport == "srq" { ("int q,", "q, ") } else { ("", "") };
    let spy = format!(
        "struct pingpong_context *pp_{transport}_init_ctx_ex(struct ibv_device *dev, int s, {num_qp} \
         int rx, int tx, int p, int e, int is, unsigned flags, size_t bytes) {{ \
         int all[] = {{ s, {format} rx, tx, p, e, is, (int)flags }}; unsigned i; \
         for (i = 0; i < sizeof all / sizeof *all; i++) printf(\"%d \", all[i]); \
         exit(dev || bytes != sizeof(struct pingpong_context)); }}"
    );
    let include =
        format!("#include <stdio.h>\n#include <stdlib.h>\n#include <pingpong/{transport}.h>");
    let main = format!("int main(void) {{ return !pp_init_ctx(NULL, {arguments}); }}");
    program(COMPILERS[0], &[before, &include, after, &spy, &main]).passes().stdout.trim().into()
}

#[test]
fn each_form_of_init_passes_its_arguments_on() {
    let choices = "#define PINGPONG_TX_DEPTH 9\n#define PINGPONG_FLAGS PP_ODP";
    for (transport, first) in [("rc", "2"), ("uc", "2"), ("ud", "2"), ("srq", "2 8")] {
        for (before, arguments, expected) in [
            ("", "3, 5, 6, 7", "3 0 5 6 7 0"),
            ("", "3, 4, 5, 6, 7", "3 4 5 6 7 6144"),
            ("#define PINGPONG_CONTEXT_FIELDS int own;", "3, 5, 6", "3 0 5 6 0 0"),
            (choices, "3, 5, 6", "3 9 5 6 0 4"),
            (choices, "3, 4, 5, 6, 7", "3 4 5 6 7 6148"),
        ] {
            let arguments = format!("{}, {arguments}", first.replace(' ', ", "));
            assert_eq!(passed_on(transport, before, "", &arguments), format!("{first} {expected}"));
        }
    }
}

#[test]
fn each_generations_globals_become_flags() {
    let any = "#define PINGPONG_GLOBALS";
    let listed = "#define PINGPONG_FLAGS PP_RC_GLOBALS";
    let six =
        "static int use_odp, implicit_odp, prefetch_mr, use_ts = 1, use_dm, use_new_send = 1;";
    let seven = format!("{six} static int allow_cc_unprotected = 1;");
    for (before, globals, flags) in [
        (any, "", 0),
        (any, "static int use_odp = 1, use_ts;", 4),
        (any, "static int use_odp, prefetch_mr = 1, use_ts, use_dm = 1;", 16 + 64),
        (any, "static int implicit_odp = 1;", 8),
        (any, &seven, 32 + 128 + 256),
        (listed, six, 32 + 128),
        (listed, &seven, 32 + 128 + 256),
        (listed, &format!("{six} char allow_cc_unprotected = 1;"), 32 + 128 + 256),
        (listed, &six.replace("static int", "char"), 32 + 128),
        (listed, &format!("{six} int allow_cc_unprotected;"), 32 + 128),
    ] {
        assert_eq!(passed_on("rc", before, globals, "1, 1, 1, 0"), format!("1 1 0 1 0 0 {flags}"));
    }
    for (before, globals, flags) in [
        (any, "", 0),
        (any, "static int use_odp = 1;", 4),
        ("#define PINGPONG_FLAGS PP_SRQ_GLOBALS", "int use_odp = 1;", 4),
    ] {
        assert!(passed_on("srq", before, globals, "1, 1, 1, 1, 0").ends_with(&format!(" {flags}")));
    }
}

#[test]
fn a_global_of_another_file_is_never_read_as_zero() {
    for (transport, name, arguments) in [("rc", "use_ts", "1, 1"), ("srq", "use_odp", "1, 1, 1")] {
        let init = |value: u8| {
            let other_file = format!(
                "__asm__(\".pushsection .data; .globl {name}; .balign 4; {name}: .long {value}; \
                 .popsection\");"
            );
            let main = format!(
                "extern int {name}; int main(void) {{ \
                 return !pp_init_ctx(*ibv_get_device_list(NULL), {arguments}, 1, 0); }}"
            );
            let include = format!("#include <pingpong/{transport}.h>");
            program_line(COMPILERS[0], &["#define PINGPONG_GLOBALS", &include, &other_file, &main])
                .on_sim("")
                .run()
        };
        init(0).passes();
        init(1).fails(&[&format!("{name} is defined in another file")]);
    }
}

#[test]
fn a_harness_keeps_its_own_definitions() {
    let pasted = "int pp_get_port_info(struct ibv_context *context, int port, struct ibv_port_attr *attr) \
        { return context || attr ? 0 : port; }";
    let own = "#undef pp_init_ctx\nstatic int pp_init_ctx(int one) { return one; }\n\
        static int pp_wait_completions(void) { return 1; }";
    for compiler in COMPILERS {
        for (definitions, truth) in [
            (pasted, "pp_get_port_info(NULL, 77, NULL) == 77"),
            (own, "pp_init_ctx(1) && pp_wait_completions()"),
            ("", "!(*&pp_init_ctx)(NULL, 1, 1, 1, 0) && !pp_init_ctx(NULL, 1, 1, 1, 0)"),
            (
                "static struct { int (*pp_init_ctx)(int); } ops = { abs };",
                "ops.pp_init_ctx(-7) == 7",
            ),
            (
                "int pp_get_port_info_sized(struct ibv_context *c, int p, struct ibv_port_attr *a, size_t size) \
                 { return c || a ? p : (int)size; }",
                "pp_get_port_info(NULL, 1, NULL) == sizeof(struct ibv_port_attr)",
            ),
        ] {
            let main = format!("int main(void) {{ return !({truth}); }}");
            let includes = "#include <stdlib.h>\n#include <pingpong/rc.h>";
            program(compiler, &[includes, definitions, &main]).passes();
        }
    }
}

#[test]
fn in_cpp_init_is_a_plain_function() {
    let sum = "template <int a, int b> int sum() { return a + b; }";
    let main = "int main() { auto init = &pp_init_ctx; \
        return init(nullptr, 1, 1, 1, 0) || ::pp_init_ctx(nullptr, sum<1, 2>(), 1, 1, 0); }";
    program(COMPILERS[1], &["#include <pingpong/rc.h>", sum, main]).passes();
}

#[test]
fn a_pointer_to_an_exchange_knows_of_an_addresss_own_fields() {
    let spies = "struct pp_dest *pp_rc_client_exch_dest_sized(const char *h, int p, const struct pp_dest *d, size_t size) \
        { return h || p || size != sizeof *d ? NULL : (struct pp_dest *)d; } \
        struct pp_dest *pp_rc_server_exch_dest_sized(struct pp_rc_context *c, int i, enum ibv_mtu m, int p, int s, \
        const struct pp_dest *d, int g, size_t size) \
        { return c || i + m + p + s + g != 1 || size != sizeof *d ? NULL : (struct pp_dest *)d; }";
    let main = "int main(void) { static struct pp_dest mine; return !(*&pp_client_exch_dest)(NULL, 0, &mine) || \
        !(*&pp_server_exch_dest)(NULL, 0, IBV_MTU_256, 0, 0, &mine, 0); }";
    for compiler in COMPILERS {
        let include = "#define PINGPONG_DEST_FIELDS int own;\n#include <pingpong/rc.h>";
        program(compiler, &[include, spies, main]).passes();
    }
}

#[test]
fn no_context_is_made_without_room_for_its_fields() {
    let main = "int main(void) { return !!pp_rc_init_ctx(NULL, 1, 1, 1, 0); }";
    let lines = ["#define PINGPONG_CONTEXT_FIELDS int own;", "#include <pingpong/rc.h>", main];
    program(COMPILERS[0], &lines[1..]).passes();
    program(COMPILERS[0], &lines).fails(&["poisoned"]);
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
    assert_eq!(exported.lines().map(String::from).collect::<BTreeSet<_>>(), released.collect());
    let declared = shell("cat capi/*.rs | grep -c 'extern \"C\" fn'");
    assert_eq!(declared.trim().parse(), Ok(exported.lines().count()));
    assert!(shell("readelf -d target/stage/lib/libpingpong.so").contains("[libpingpong.so.1]"));
    let manual = text("man/libpingpong.3");
    let names = exported.lines().map(|symbol| symbol.split('@').next().unwrap());
    for name in names {
        let legacy =
            TRANSPORTS.iter().find_map(|transport| name.strip_prefix(&format!("pp_{transport}_")));
        assert!(manual.contains(legacy.unwrap_or(name)), "the manual lacks {name}");
    }
}

/// Providers read the environment on other threads, so one run's `-j` must not change it.
#[test]
fn nothing_changes_the_environment() {
    let imported =
        shell("nm -D --undefined-only target/stage/bin/* target/stage/lib/libpingpong.so");
    assert!(imported.contains(" getenv@"));
    for function in ["setenv", "unsetenv", "putenv"] {
        assert!(!imported.contains(&format!(" {function}@")), "{function}");
    }
}

/// The originals include ccan's minmax.h, which refuses to compile without these two macros.
#[test]
fn the_manuals_config_h_has_what_the_originals_need() {
    let manual = text("docs/c-api.md");
    let (_, after) = manual.split_once("a `config.h` with these lines:\n\n").unwrap();
    let (config, _) = after.split_once("\n\n").unwrap();
    let main = "int main(void) { return !(HAVE_STATEMENT_EXPR && HAVE_TYPEOF); }";
    program(COMPILERS[0], &[config, "#include <pingpong/rc.h>", main]).passes();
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

#[path = "../capi/sized.rs"]
mod sized;

#[test]
fn a_struct_of_another_version_is_read_and_written_only_within_its_size() {
    let callers = [1_u32, 2, 3, 0, 5];
    for (words, expected, is_understood) in
        [(2, [1, 2, 9], true), (4, [1, 2, 3], true), (5, [1, 2, 3], false)]
    {
        let mut ours = [9_u32; 3];
        // SAFETY: `callers` has five words.
        let understood = unsafe { sized::copy_in(callers.as_ptr().cast(), 4 * words, &mut ours) };
        assert_eq!((ours, understood), (expected, is_understood));
    }
    let mut older = callers;
    // SAFETY: `older` has five words.
    unsafe { sized::copy_out(&[9_u32; 3], older.as_mut_ptr().cast(), 8) };
    assert_eq!(older, [9, 9, 3, 0, 5]);
}
