//! No file of the core, the library or the software device uses another that leads back to it, and
//! the layers of the core and of the device point one way.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, slice};
use syn::visit::{self, Visit};

/// The top-level modules of the core. Each module may use only the modules after it.
const CORE_LAYERS: &str = "commands mesh measure session probe run endpoint peer host verbs gpu locked_memory rdma_cgroup os causes facts settings stall_limit diagnosis";
/// The top-level modules of the software device, in the same order.
const SIM_LAYERS: &str = "abi shims cm interfaces sysfs pci driver nic fabric port cable settings address machine notice fork sys";

type Path = Vec<String>;
type Graph = BTreeMap<Path, BTreeSet<Path>>;

/// The modules and paths that one file names, as they are written. Its tests are left out.
#[derive(Default)]
struct Mentions {
    children: Vec<String>,
    used: Vec<Path>,
    reexported: Vec<Path>,
}

fn is_test(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        syn::Meta::List(list) => list.path.is_ident("cfg") && list.tokens.to_string() == "test",
        meta => meta.path().is_ident("test"),
    })
}

fn flatten(tree: &syn::UseTree, prefix: &[String]) -> Vec<Path> {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        syn::UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        syn::UseTree::Name(name) => vec![with(&name.ident)],
        syn::UseTree::Rename(name) => vec![with(&name.ident)],
        syn::UseTree::Glob(_) => vec![prefix.to_vec()],
        syn::UseTree::Group(all) => all.items.iter().flat_map(|one| flatten(one, prefix)).collect(),
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !is_test(&item.attrs) {
            assert!(item.content.is_none(), "{} needs a file of its own", item.ident);
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        if !is_test(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let paths = flatten(&item.tree, &[]);
        match item.vis {
            syn::Visibility::Inherited => self.used.extend(paths),
            _ => self.reexported.extend(paths),
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<Path, Mentions>);

impl Crate {
    /// Reads every module of a crate. `source` returns the text of the module at a path.
    fn read(source: impl Fn(&[String]) -> String) -> Self {
        let mut modules = BTreeMap::new();
        let mut unread = vec![Path::new()];
        while let Some(module) = unread.pop() {
            let mut mentions = Mentions::default();
            mentions.visit_file(&syn::parse_file(&source(&module)).unwrap());
            unread.extend(
                mentions.children.iter().map(|name| [&module, slice::from_ref(name)].concat()),
            );
            modules.insert(module, mentions);
        }
        Self(modules)
    }

    fn in_folder(folder: &str) -> Self {
        Self::read(|module| {
            let stem = format!("{}/{folder}/{}", env!("CARGO_MANIFEST_DIR"), module.join("/"));
            let files = [".rs", "/mod.rs", "/lib.rs"].map(|ending| stem.clone() + ending);
            files.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap()
        })
    }

    /// Returns the module that defines the item that `path` names in the module `from`.
    fn definer(&self, from: &Path, path: &[String]) -> Path {
        let mut module = from.clone();
        for name in path {
            let here = &self.0[&module];
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if here.children.contains(name) => module.push(name.clone()),
                _ => {
                    let onward = here.reexported.iter().find(|path| path[1..].last() == Some(name));
                    return onward.map_or(module.clone(), |onward| self.definer(&module, onward));
                }
            }
        }
        module
    }

    fn graph(&self) -> Graph {
        let uses = |(module, mentions): (&Path, &Mentions)| {
            // After `use crate::a`, the path `a::B` goes on from there.
            let in_full = |path: &Path| {
                let import = mentions.used.iter().find_map(|import| {
                    let import = import.strip_suffix(&["self".to_owned()]).unwrap_or(import);
                    let ours = ["crate", "super"].contains(&import[0].as_str());
                    (ours && import.last() == path.first()).then_some(import)
                });
                import.map_or(path.clone(), |import| [import, &path[1..]].concat())
            };
            let used = mentions.used.iter().map(|path| self.definer(module, &in_full(path)));
            (module.clone(), used.filter(|used| used != module).collect())
        };
        self.0.iter().map(uses).collect()
    }
}

/// Returns the modules in or between cycles. They are the modules that remain after repeatedly
/// removing every module that uses no other, or that no other uses.
fn modules_in_cycles(mut graph: Graph) -> Vec<String> {
    let is_loose = |graph: &Graph, module: &Path| {
        !graph[module].iter().any(|used| graph.contains_key(used))
            || !graph.values().any(|uses| uses.contains(module))
    };
    while let Some(loose) = graph.keys().find(|module| is_loose(&graph, module)) {
        graph.remove(&loose.clone());
    }
    graph.keys().map(|module| module.join("::")).collect()
}

#[test]
fn no_module_leads_back_to_itself() {
    for folder in ["pingpong/src", "capi", "sim/src", "sim/adapters"] {
        let graph = Crate::in_folder(folder).graph();
        // A graph with hardly any edges would mean that the paths were not understood.
        let edges = graph.values().flatten().count();
        let least_edges = if folder == "sim/adapters" { 2 } else { graph.len() + 1 };
        assert!(edges >= least_edges, "{graph:?}");
        assert_eq!(modules_in_cycles(graph), [""; 0], "in {folder}");
    }
}

/// Returns how far down a module is. A crate's root defines only what all layers share, so it is
/// below them all.
fn depth(layers: &str, module: &Path) -> usize {
    let Some(top) = module.first() else { return usize::MAX };
    let depth = layers.split(' ').position(|layer| layer == top);
    depth.unwrap_or_else(|| panic!("{top} is missing from the list of layers"))
}

#[test]
fn the_layers_point_one_way() {
    for (folder, layers) in [("pingpong/src", CORE_LAYERS), ("sim/src", SIM_LAYERS)] {
        for (module, uses) in Crate::in_folder(folder).graph() {
            for used in uses {
                let points_down = depth(layers, &module) <= depth(layers, &used);
                assert!(points_down, "in {folder}, {module:?} uses {used:?}");
            }
        }
    }
}

#[test]
fn a_cycle_is_found_however_it_is_spelt() {
    for (back, cyclic) in [
        ("use crate::a::Other;", false),
        ("use crate::a::Inner;", true),
        ("use super::a::{inner::Inner as Renamed};", true),
        ("fn f() { crate::a::inner::g() }", true),
        ("use crate::a::{self}; fn f(_: Vec<a::Inner>) {}", true),
    ] {
        let source = |module: &[String]| match module.join("::").as_str() {
            "" => "mod a; mod b;",
            "a" => "mod inner; pub use inner::Inner; pub struct Other;",
            "a::inner" => "use crate::b::Thing;",
            _ => back,
        };
        let found = modules_in_cycles(Crate::read(|module| source(module).into()).graph());
        assert_eq!(found, if cyclic { vec!["a::inner", "b"] } else { vec![] }, "{back}");
    }
}
