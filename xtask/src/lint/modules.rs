//! Reads a crate's source, and finds out which file uses which.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::Context;
use syn::{Item, UseTree, visit::Visit};

/// The names from the crate's root down to a module or an item.
pub type ModulePath = Vec<String>;

/// One file. Its tests are left out.
#[derive(Default)]
pub struct Module {
    /// It is a `mod.rs` or `lib.rs`.
    pub is_index: bool,
    /// It defines a function, a type or a trait.
    pub has_code: bool,
    /// The types that it gives inherent methods to, but does not define.
    pub foreign_impls: Vec<String>,
    defined: BTreeSet<String>,
    /// By the name that each brings in.
    imports: BTreeMap<String, ModulePath>,
    globs: Vec<ModulePath>,
    /// As they are written in the code.
    paths: Vec<ModulePath>,
}

pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
}

impl Crate {
    /// `read` gives the text of a file below `src/`.
    pub fn parse(read: &impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let mut modules = BTreeMap::new();
        let mut waiting = vec![ModulePath::new()];
        while let Some(path) = waiting.pop() {
            let name = path.join("/");
            let index = if path.is_empty() {
                read("lib.rs")
            } else {
                read(&format!("{name}/mod.rs"))
            };
            let mut module = Module {
                is_index: index.is_some(),
                ..Module::default()
            };
            let text = index
                .or_else(|| read(&format!("{name}.rs")))
                .with_context(|| format!("the module {name} has no file"))?;
            for item in syn::parse_file(&text).with_context(|| name.clone())?.items {
                match &item {
                    Item::Mod(child) if is_for_tests(&child.attrs) => {}
                    Item::Mod(child) if child.content.is_none() => {
                        waiting.push(joined(&path, &[child.ident.to_string()]));
                    }
                    _ => module.take_in(&item),
                }
            }
            module
                .foreign_impls
                .retain(|name| !module.defined.contains(name));
            modules.insert(path, module);
        }
        Ok(Self { modules })
    }

    pub fn read(source: &Path) -> anyhow::Result<Self> {
        Self::parse(&|file| fs::read_to_string(source.join(file)).ok())
    }

    /// The files that define what the file `user` names, through any re-exports.
    pub fn used_by(&self, user: &ModulePath) -> BTreeSet<ModulePath> {
        let module = &self.modules[user];
        // What an index file imports, it only passes on.
        if module.is_index {
            return BTreeSet::new();
        }
        let named = module
            .paths
            .iter()
            .chain(module.imports.values())
            .chain(&module.globs);
        named
            .filter_map(|path| self.resolve(user, path))
            .filter(|used| used != user)
            .collect()
    }

    /// None for what is not of this crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ModulePath> {
        let Some((first, rest)) = path.split_first() else {
            return Some(from.to_vec());
        };
        let module = &self.modules[from];
        let child = joined(from, &path[..1]);
        match &**first {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(from, rest),
            "super" => self.resolve(from.split_last()?.1, rest),
            _ if self.modules.contains_key(&child) => self.resolve(&child, rest),
            _ if module.defined.contains(first) => Some(from.to_vec()),
            _ => match module.imports.get(first) {
                // As in `use anyhow::anyhow`, the first name may be another crate's.
                Some(import) if import.first() == Some(first) => None,
                Some(import) => self.resolve(from, &joined(import, rest)),
                None if module.is_index => module
                    .globs
                    .iter()
                    // A glob that begins with this very name is of another crate.
                    .filter(|glob| glob.first() != Some(first))
                    .filter_map(|glob| self.resolve(from, glob))
                    .find(|source| self.modules[source].defined.contains(first)),
                None => None,
            },
        }
    }
}

fn joined(start: &[String], end: &[String]) -> ModulePath {
    [start, end].concat()
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes.iter().any(|it| {
        it.path().is_ident("cfg")
            && it
                .parse_args::<syn::Ident>()
                .is_ok_and(|name| name == "test")
    })
}

impl Module {
    fn take_in(&mut self, item: &Item) {
        let (name, is_code) = match item {
            Item::Const(it) => (Some(&it.ident), false),
            Item::Static(it) => (Some(&it.ident), false),
            Item::Type(it) => (Some(&it.ident), false),
            Item::Enum(it) => (Some(&it.ident), true),
            Item::Fn(it) => (Some(&it.sig.ident), true),
            Item::Struct(it) => (Some(&it.ident), true),
            Item::Trait(it) => (Some(&it.ident), true),
            _ => (None, false),
        };
        self.defined.extend(name.map(ToString::to_string));
        self.has_code |= is_code;
        self.visit_item(item);
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let below = |name: &syn::Ident| {
            if name == "self" {
                prefix.to_vec()
            } else {
                joined(prefix, &[name.to_string()])
            }
        };
        match tree {
            UseTree::Path(it) => self.import(&joined(prefix, &[it.ident.to_string()]), &it.tree),
            UseTree::Group(it) => it.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Glob(_) => self.globs.push(prefix.to_vec()),
            UseTree::Rename(it) => {
                self.paths.push(below(&it.ident));
                self.imports.insert(it.rename.to_string(), below(&it.ident));
            }
            UseTree::Name(it) => {
                let path = below(&it.ident);
                self.imports
                    .insert(path.last().cloned().unwrap_or_default(), path);
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree);
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if item.trait_.is_none()
            && let syn::Type::Path(target) = &*item.self_ty
        {
            self.foreign_impls
                .extend(target.path.segments.last().map(|it| it.ident.to_string()));
        }
        syn::visit::visit_item_impl(self, item);
    }

    /// `#[derive(CustomResource)]` defines a type that is named only in `#[kube(kind = "…")]`.
    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        let tokens = list.tokens.to_string();
        if list.path.is_ident("kube")
            && let Some((_, rest)) = tokens.split_once("kind = \"")
        {
            self.defined
                .extend(rest.split('"').next().map(String::from));
        }
    }

    /// `pub(super)` names a module, but uses nothing of it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is local, or has been counted with its import.
        if path.segments.len() > 1 {
            self.paths.push(
                path.segments
                    .iter()
                    .map(|it| it.ident.to_string())
                    .collect(),
            );
        }
        syn::visit::visit_path(self, path);
    }
}
