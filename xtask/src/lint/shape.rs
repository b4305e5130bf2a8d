//! Keeps the shape that `docs/architecture.md` describes.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, ensure};
use petgraph::{algo::tarjan_scc, graphmap::DiGraphMap};
use trimtab_lab::suite::CONTROLLERS;

use super::modules::{Crate, ModulePath};

/// The top-level modules of a controller's crate. Each may use only itself and those of a lower rank.
const LAYERS: [(&str, u8); 5] = [
    ("cli", 3),
    ("commands", 2),
    ("controller", 2),
    ("plan", 1),
    ("model", 0),
];

pub fn check(crates: &Path) -> anyhow::Result<()> {
    let mut found = Vec::new();
    for name in CONTROLLERS
        .into_iter()
        .chain(["common", "cluster-api", "safeguards"])
    {
        let source = Crate::read(&crates.join(name).join("src"))
            .with_context(|| format!("crates/{name}"))?;
        let mut problems = [circles(&source), misplaced_code(&source)].concat();
        if CONTROLLERS.contains(&name) {
            problems.extend(missing_layers(&source));
        }
        if CONTROLLERS.contains(&name) || name == "safeguards" {
            problems.extend(layering(&source));
        }
        found.extend(
            problems
                .iter()
                .map(|problem| format!("crates/{name}: {problem}")),
        );
    }
    ensure!(
        found.is_empty(),
        "the code has lost its shape:\n{}",
        found.join("\n")
    );
    Ok(())
}

/// Each pair of a file and one that it uses.
fn uses(source: &Crate) -> Vec<(ModulePath, ModulePath)> {
    let pairs = source.modules.keys().flat_map(|user| {
        source
            .used_by(user)
            .into_iter()
            .map(|used| (user.clone(), used))
    });
    pairs
        .filter(|(user, used)| !user.is_empty() && !used.is_empty())
        .collect()
}

/// A use counts between the two modules at which the paths part, so that folders cannot form a circle either.
fn circles(source: &Crate) -> Vec<String> {
    let uses = uses(source);
    let mut graph = DiGraphMap::<&[String], ()>::new();
    for (user, used) in &uses {
        if let Some(depth) = user.iter().zip(used).position(|(one, other)| one != other) {
            graph.add_edge(&user[..=depth], &used[..=depth], ());
        }
    }
    let describe = |circle: Vec<&[String]>| {
        let mut names: Vec<_> = circle.iter().map(|path| path.join("::")).collect();
        names.sort();
        format!("these use each other in a circle: {}", names.join(", "))
    };
    tarjan_scc(&graph)
        .into_iter()
        .filter(|group| group.len() > 1)
        .map(describe)
        .collect()
}

fn missing_layers(source: &Crate) -> Vec<String> {
    LAYERS
        .iter()
        .filter(|(layer, _)| !source.modules.contains_key(&vec![(*layer).to_owned()]))
        .map(|(layer, _)| format!("it has no module {layer}"))
        .collect()
}

fn layering(source: &Crate) -> Vec<String> {
    let ranks = BTreeMap::from(LAYERS);
    let mut problems = Vec::new();
    for path in source.modules.keys() {
        if let [top] = &path[..]
            && !ranks.contains_key(&**top)
        {
            problems.push(format!(
                "{top} belongs inside cli, commands, controller, plan or model"
            ));
        }
    }
    for (user, used) in uses(source) {
        if user[0] != used[0] && ranks.get(&*user[0]) <= ranks.get(&*used[0]) {
            problems.push(format!(
                "{} may not use {}",
                user.join("::"),
                used.join("::")
            ));
        }
    }
    problems
}

fn misplaced_code(source: &Crate) -> Vec<String> {
    let mut problems = Vec::new();
    for (path, module) in &source.modules {
        let name = path.join("::");
        if module.is_index && module.has_code {
            problems.push(format!(
                "the mod.rs or lib.rs of crate::{name} has code: give that a file of its own"
            ));
        }
        // A method call needs no import, so it could close a circle unseen.
        for target in &module.foreign_impls {
            problems.push(format!(
                "{name} adds methods to {target}: put them beside the type, or make them functions"
            ));
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(files: &[(&str, &str)]) -> Crate {
        let files: BTreeMap<_, _> = files.iter().copied().collect();
        Crate::parse(&|name| files.get(name).map(|text| (*text).to_owned())).unwrap()
    }

    #[test]
    fn a_circle_is_found_through_a_re_export() {
        let source = parse(&[
            ("lib.rs", "mod a; mod b; pub use a::*; pub use b::B;"),
            ("a.rs", "use crate::B; pub struct A(B);"),
            ("b.rs", "pub struct B(Box<crate::A>);"),
        ]);
        assert_eq!(circles(&source), ["these use each other in a circle: a, b"]);
    }

    #[test]
    fn two_folders_form_a_circle_even_if_no_two_files_do() {
        let source = parse(&[
            ("lib.rs", "mod a; mod b;"),
            ("a/mod.rs", "pub mod high; pub mod low;"),
            ("a/high.rs", "use crate::b; fn f() { b::g() }"),
            ("a/low.rs", "pub fn h() {}"),
            ("b.rs", "pub fn g() { crate::a::low::h() }"),
        ]);
        assert_eq!(circles(&source), ["these use each other in a circle: a, b"]);
    }

    #[test]
    fn a_test_may_use_anything() {
        let source = parse(&[
            ("lib.rs", "mod a; mod b;"),
            ("a.rs", "pub struct A(crate::b::B);"),
            (
                "b.rs",
                "pub struct B; #[cfg(test)] mod tests { use crate::a::A; }",
            ),
        ]);
        assert!(circles(&source).is_empty());
    }

    #[test]
    fn a_command_may_use_a_planner_but_not_the_controller() {
        let source = parse(&[
            (
                "lib.rs",
                "mod cli; mod commands; mod controller; mod model; mod plan;",
            ),
            ("cli.rs", ""),
            ("commands.rs", "use crate::{controller::C, plan::P};"),
            ("controller.rs", "pub struct C;"),
            ("model.rs", ""),
            ("plan.rs", "pub struct P;"),
        ]);
        assert_eq!(layering(&source), ["commands may not use controller"]);
    }

    #[test]
    fn code_in_an_index_file_is_refused() {
        assert_eq!(misplaced_code(&parse(&[("lib.rs", "fn f() {}")])).len(), 1);
    }

    #[test]
    fn methods_away_from_their_type_are_refused() {
        let source = parse(&[
            ("lib.rs", "mod a; mod b;"),
            ("a.rs", "pub struct A; impl A {}"),
            ("b.rs", "impl crate::a::A {}"),
        ]);
        assert_eq!(
            misplaced_code(&source),
            ["b adds methods to A: put them beside the type, or make them functions"]
        );
    }
}
