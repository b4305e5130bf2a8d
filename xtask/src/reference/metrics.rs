//! The metrics, from what the four controllers serve.

use std::{collections::BTreeSet, fs};

use trimtab_lab::{suite, suite::CONTROLLERS, tools};

use super::{GENERATED, code, section};
use crate::generated::File;

const HEADER: [&str; 4] = ["Metric", "Type", "Labels", "Meaning"];

/// Also leaves each controller's `/metrics` in `target/metrics`, for promtool.
pub fn page() -> anyhow::Result<File> {
    let cluster = suite::cluster();
    let served =
        suite::exercise(&cluster, &tools::target_dir().join("debug")).map(|it| it.metrics());
    let folder = tools::target_dir().join("metrics");
    fs::create_dir_all(&folder)?;
    for (controller, text) in CONTROLLERS.iter().zip(&served) {
        fs::write(folder.join(format!("{controller}.prom")), text)?;
    }

    let rows = served.each_ref().map(|text| rows(text));
    let (shared, _): (Vec<_>, Vec<_>) = rows[0]
        .iter()
        .cloned()
        .partition(|row| rows.iter().all(|others| others.contains(row)));
    let mut page = format!(
        "<!-- {GENERATED}. -->\n# Metrics\n\nUpstream's counters whose names lack `_total` keep those names, and \
         are untyped.\n"
    );
    page += &section("Every controller", HEADER, &shared);
    for (controller, mut own) in CONTROLLERS.iter().zip(rows) {
        own.retain(|row| !shared.contains(row));
        page += &section(&format!("`trimtab-{controller}`"), HEADER, &own);
    }
    Ok(("docs/reference/metrics.md".into(), page))
}

/// Each family is a line of help, a line with its type, and its samples.
fn rows(served: &str) -> Vec<[String; 4]> {
    let row = |family: &str| {
        let mut lines = family.lines();
        let (name, help) = lines.next()?.split_once(' ')?;
        let kind = lines.next()?.rsplit(' ').next()?;
        let pairs = lines.next()?.split_once('{').map_or("", |(_, pairs)| pairs);
        let labels = pairs
            .split("\",")
            .filter_map(|pair| Some(pair.split_once('=')?.0));
        let labels: BTreeSet<_> = labels.filter(|label| *label != "le").map(code).collect();
        Some([
            code(name),
            kind.into(),
            Vec::from_iter(labels).join(", "),
            help.into(),
        ])
    };
    served.split("# HELP ").filter_map(row).collect()
}
