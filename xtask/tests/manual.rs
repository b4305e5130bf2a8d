//! The manual's pages are short, their links lead somewhere, and the table of labels and annotations is whole.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use trimtab_lab::tools::workspace;

const MOST_WORDS: usize = 2000;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    paths
        .flat_map(|it| if it.is_dir() { files_in(&it) } else { vec![it] })
        .collect()
}

fn pages() -> Vec<PathBuf> {
    let mut pages = files_in(&workspace().join("docs"));
    pages.retain(|it| it.extension().is_some_and(|it| it == "md"));
    let others = [
        "README.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "SECURITY.md",
    ];
    pages.extend(others.map(|it| workspace().join(it)));
    pages
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
fn no_page_outside_the_reference_is_long() {
    let reference = workspace().join("docs/reference");
    for page in pages().iter().filter(|it| !it.starts_with(&reference)) {
        let words = read(page).split_whitespace().count();
        assert!(words <= MOST_WORDS, "{} has {words} words", page.display());
    }
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let lower = heading
        .trim_start_matches('#')
        .trim()
        .to_lowercase()
        .replace(' ', "-");
    lower
        .chars()
        .filter(|it| it.is_alphanumeric() || "-_".contains(*it))
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = read(&page);
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|it| it.split(')').next());
        for link in links.filter(|it| !it.starts_with("https://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_heading = || {
                read(&target)
                    .lines()
                    .any(|it| it.starts_with('#') && anchor(it) == fragment)
            };
            if !(target.exists() && (fragment.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_reference_lists_every_name_that_the_code_defines() {
    let sources = files_in(&workspace().join("crates"));
    let mut names = BTreeSet::new();
    for source in sources
        .iter()
        .filter(|it| it.iter().any(|part| part == "src"))
    {
        let text = read(source);
        let constants = text
            .split(": &str = \"")
            .skip(1)
            .filter_map(|it| it.split('"').next());
        names.extend(
            constants
                .filter(|it| it.starts_with("trimtab.dev/") && *it != "trimtab.dev/v1alpha1")
                .map(String::from),
        );
    }
    assert!(names.len() > 40);
    let table = read(&workspace().join("docs/reference/labels-and-annotations.md"));
    names.retain(|name| !table.contains(&format!("| `{name}` |")));
    assert_eq!(names, BTreeSet::new());
}
