//! How long other Services wait while one hand-made Endpoints needs thousands of slices.

use std::time::Duration;

use trimtab_lab::{kinds::*, *};

use super::{population::Population, stage::*};
use crate::report::*;

const SUBSETS: u16 = 5000;
const CHANGES: usize = 300;

pub fn run() -> anyhow::Result<()> {
    let mut stage = Stage::new(Population::typical(3000))?;
    let trimtab = Contender::Trimtab.spawn(&stage.cluster, false);
    trimtab.wait_for_log("caches are filled");
    stage.wait_quiet(&trimtab);
    let pods = stage.pick(CHANGES);
    let alone = stage.churn(pods, CHANGES_PER_SECOND, Stage::flip);

    let subset = |port| json!({ "addresses": [{ "ip": format!("10.9.{}.{}", port / 250, port % 250 + 1) }], "ports": [{ "port": port }] });
    let endpoints = json!({ "metadata": { "name": "db" }, "subsets": (1..=SUBSETS).map(subset).collect::<Vec<_>>() });
    let wide = stage.cluster.new_namespace("wide");
    wide.create(
        SERVICE,
        merged(
            fixtures::service("db"),
            json!({ "spec": { "selector": null } }),
        ),
    );
    let pods = stage.pick(CHANGES);
    let beside = std::thread::scope(|scope| {
        // In the middle of the changes, so that some meet the planning as well as the writes.
        scope.spawn(|| {
            std::thread::sleep(Duration::from_secs(1));
            wide.create(ENDPOINTS, endpoints);
        });
        stage.churn(pods, CHANGES_PER_SECOND, Stage::flip)
    });

    let row = |name: &str, delays: &[Duration]| {
        let figures = [0.5, 0.99, 1.0].map(|share| figure(millis(percentile(delays, share))));
        [name.to_owned()].into_iter().chain(figures).collect()
    };
    let header = [
        "Pod change to slice, ms",
        "Median",
        "99th percentile",
        "Worst",
    ]
    .map(String::from)
    .to_vec();
    let rows = [
        header,
        row("Alone", &alone),
        row("Beside the wide Endpoints", &beside),
    ];
    table(&format!("An Endpoints with {SUBSETS} subsets"), &rows);
    Ok(())
}
