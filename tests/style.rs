//! The habits of CONTRIBUTING.md that Clippy has no lint for.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use syn::visit::{self, Visit};
use syn::{Expr, Pat};

const CRATES: [&str; 3] = ["pingpong/src", "capi", "sim/src"];
const OTHER_CODE: [&str; 4] = ["pingpong/tests", "pingpong/benches", "sim/adapters", "tests"];

#[derive(Default)]
struct Findings {
    /// The function that is being read.
    function: String,
    habits: Vec<String>,
    types: Vec<String>,
}

impl Findings {
    fn of(source: &str) -> Self {
        let mut findings = Self::default();
        findings.visit_file(&syn::parse_file(source).unwrap());
        findings
    }

    fn add(&mut self, habit: &str) {
        self.habits.push(format!("{habit} in {}", self.function));
    }
}

impl Visit<'_> for Findings {
    fn visit_signature(&mut self, signature: &syn::Signature) {
        self.function = signature.ident.to_string();
    }

    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Struct(item) => self.types.push(item.ident.to_string()),
            syn::Item::Enum(item) => self.types.push(item.ident.to_string()),
            syn::Item::Trait(item) => self.types.push(item.ident.to_string()),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_local(&mut self, local: &syn::Local) {
        if let Some(syn::LocalInit { expr, diverge: None, .. }) = &local.init {
            if matches!((&local.pat, &**expr), (Pat::Tuple(_), Expr::Tuple(_))) {
                self.add("a tuple of values in one let");
            }
        }
        visit::visit_local(self, local);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        let ignores_its_item = matches!(
            call.args.first(),
            Some(Expr::Closure(closure)) if matches!(closure.inputs.first(), Some(Pat::Wild(_)))
        );
        match call.method.to_string().as_str() {
            "filter" | "take_while" if ignores_its_item => self.add("a filter in place of if"),
            "for_each" | "try_for_each" => self.add("for_each in place of for"),
            _ => {}
        }
        visit::visit_expr_method_call(self, call);
    }
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

fn findings_in(folder: &str) -> Vec<(PathBuf, Findings)> {
    let files = rust_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    assert!(!files.is_empty(), "{folder} has no source");
    let read = |path: PathBuf| {
        let findings = Findings::of(&fs::read_to_string(&path).unwrap());
        (path, findings)
    };
    files.into_iter().map(read).collect()
}

#[test]
fn no_code_is_shaped_to_save_lines() {
    let mut found = Vec::new();
    for (path, findings) in CRATES.into_iter().chain(OTHER_CODE).flat_map(findings_in) {
        found.extend(findings.habits.iter().map(|habit| format!("{}: {habit}", path.display())));
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn one_name_names_one_type_in_a_crate() {
    for folder in CRATES {
        let mut places = BTreeMap::<String, Vec<PathBuf>>::new();
        for (path, findings) in findings_in(folder) {
            for name in findings.types {
                places.entry(name).or_default().push(path.clone());
            }
        }
        places.retain(|_, files| files.len() > 1);
        assert!(places.is_empty(), "{places:#?}");
    }
}

#[test]
fn each_habit_is_noticed() {
    for (body, count) in [
        ("let (a, b) = (1, 2);", 1),
        ("x.filter(|_| y);", 1),
        ("x.iter().try_for_each(g);", 1),
        ("let (a, b) = g(); let (Some(a), 0) = (x, y) else { return }; x.filter(|a| a);", 0),
    ] {
        assert_eq!(Findings::of(&format!("fn f() {{ {body} }}")).habits.len(), count, "{body}");
    }
}
