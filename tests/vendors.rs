//! Our declarations of CUDA and ROCm, against the vendors' own headers and libraries.
//!
//! `make test-vendors` fetches those, and names their folder in PINGPONG_TEST_VENDORS.

#[path = "support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use support::*;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, Ident, Item, Lit, Token, Type};

/// Two types fit if a call passes them alike. Our `void *` stands for a pointer to anything.
const FITS: &str = "
    #include <cstddef>
    #include <cstdint>
    #include <type_traits>
    using namespace std;
    template <class Ours, class Theirs> constexpr bool fits() {
        if constexpr (is_pointer_v<Ours> && is_pointer_v<Theirs>) {
            using Own = remove_pointer_t<Ours>;
            using Their = remove_pointer_t<Theirs>;
            if constexpr (is_const_v<Own> != is_const_v<Their>) return false;
            else if constexpr (is_void_v<Own>) return true;
            else return fits<Own, Their>();
        } else {
            return is_integral_v<Ours> && (is_integral_v<Theirs> || is_enum_v<Theirs>)
                && sizeof(Ours) == sizeof(Theirs);
        }
    }
    template <class OurResult, class... Ours> struct ours {
        template <class Result, class... Theirs> static constexpr bool fit(Result (*)(Theirs...)) {
            return fits<OurResult, Result>() && (fits<Ours, Theirs>() && ...);
        }
    };
";

struct Vendor {
    source: &'static str,
    includes: &'static str,
    libraries: &'static str,
}

const CUDA: Vendor = Vendor {
    source: "pingpong/src/gpu/cuda.rs",
    includes: "#include <cuda.h>",
    libraries: "targets/*/lib/stubs/libcuda.so",
};
const ROCM: Vendor = Vendor {
    source: "pingpong/src/gpu/rocm.rs",
    includes: "#include <hip/hip_runtime_api.h>\n#include <hsa/hsa_ext_amd.h>",
    libraries: "lib/libamdhip64.so lib/libhsa-runtime64.so",
};

struct Function {
    name: String,
    /// The result is first, and the arguments follow. They are written as C++.
    types: Vec<String>,
}

fn vendors() -> String {
    std::env::var("PINGPONG_TEST_VENDORS").expect("`make test-vendors` runs this suite")
}

fn in_cpp(rust: &Type) -> String {
    match rust {
        Type::Ptr(pointer) if pointer.mutability.is_some() => {
            format!("{} *", in_cpp(&pointer.elem))
        }
        Type::Ptr(pointer) => format!("{} const *", in_cpp(&pointer.elem)),
        Type::Path(path) => match &*path.path.require_ident().unwrap().to_string() {
            "c_uint" => "unsigned".into(),
            "u64" => "uint64_t".into(),
            "usize" => "size_t".into(),
            other => other.strip_prefix("c_").unwrap().into(),
        },
        _ => panic!("a C function takes only numbers and pointers"),
    }
}

/// Reads the argument of the macro `functions`.
fn table(input: ParseStream) -> syn::Result<Vec<Function>> {
    input.parse::<Token![struct]>()?;
    input.parse::<Ident>()?;
    let body;
    syn::braced!(body in input);
    let mut functions = Vec::new();
    while !body.is_empty() {
        body.parse::<Token![fn]>()?;
        let name = body.parse::<Ident>()?.to_string();
        let list;
        syn::parenthesized!(list in body);
        let arguments = Punctuated::<Type, Token![,]>::parse_terminated(&list)?;
        body.parse::<Token![->]>()?;
        let result: Type = body.parse()?;
        body.parse::<Token![;]>()?;
        let types = [&result].into_iter().chain(&arguments).map(in_cpp).collect();
        functions.push(Function { name, types });
    }
    Ok(functions)
}

fn functions(source: &str) -> Vec<Function> {
    let mut functions = Vec::new();
    for item in syn::parse_file(source).unwrap().items {
        match item {
            Item::Macro(item) if item.mac.path.is_ident("functions") => {
                functions.extend(table.parse2(item.mac.tokens).unwrap());
            }
            _ => {}
        }
    }
    assert!(functions.len() >= 10);
    functions
}

/// Compiles an assertion about each function and each number that the source declares.
fn compare(vendor: &Vendor, source: &str) -> Run {
    let mut program = format!("{}\n{FITS}", vendor.includes);
    for Function { name, types } in functions(source) {
        let types = types.join(", ");
        program += &format!("static_assert(ours<{types}>::fit({name}));\n");
    }
    for item in syn::parse_file(source).unwrap().items {
        let Item::Const(constant) = item else { continue };
        if let Expr::Lit(syn::ExprLit { lit: Lit::Int(value), .. }) = &*constant.expr {
            program += &format!("static_assert({} == {value});\n", constant.ident);
        }
    }
    let folder = Folder::new();
    let file = folder.write("bindings.cpp", &program);
    let script = format!(
        "cd '{}'; c++ -std=c++17 -fsyntax-only -D__HIP_PLATFORM_AMD__ -D__HIP_DISABLE_CPP_FUNCTIONS__ \
         -Iinclude -Iusr/include -I targets/*/include '{file}'",
        vendors()
    );
    Line::shell(&script).run()
}

#[test]
fn each_signature_and_number_is_that_of_the_header() {
    for vendor in [CUDA, ROCM] {
        compare(&vendor, &text(vendor.source)).passes();
    }
}

#[test]
fn the_comparison_notices_each_kind_of_mistake() {
    for (right, wrong) in [
        ("c_int = 124;", "c_int = 123;"),
        ("cuMemFree_v2(u64)", "cuMemFree_v2(c_uint)"),
        ("cuMemAlloc_v2(*mut u64", "cuMemAlloc_v2(*mut c_int"),
        ("usize, c_int, u64)", "usize, c_int)"),
        ("cuMemcpyDtoH_v2(*mut c_void, u64", "cuMemcpyDtoH_v2(u64, *mut c_void"),
        ("cuInit(c_uint) -> c_int", "cuInit(c_uint) -> u64"),
    ] {
        let mistaken = text(CUDA.source).replace(right, wrong);
        compare(&CUDA, &mistaken).fails(&["error"]);
    }
}

#[test]
fn each_function_is_exported_under_that_name() {
    for vendor in [CUDA, ROCM] {
        let symbols =
            shell(&format!("cd '{}'; nm -Dj --defined-only {}", vendors(), vendor.libraries));
        let exported: BTreeSet<_> =
            symbols.lines().filter_map(|symbol| symbol.split('@').next()).collect();
        for Function { name, .. } in functions(&text(vendor.source)) {
            assert!(exported.contains(&*name), "{name}");
        }
    }
}

/// A container that was built with CUDA, and started without its GPUs, may have only this library.
#[test]
fn nvidia_s_stub_is_no_driver() {
    let folder = Folder::new();
    shell(&format!("cp '{}'/{} '{}'", vendors(), CUDA.libraries, folder.path("libcuda.so.1")));
    let run = tool("rc --gpu 0").on_sim("").env("LD_LIBRARY_PATH", &folder.path("")).run();
    run.fails(&["no GPU driver is installed"]);
}
