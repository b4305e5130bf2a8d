//! How long other Services wait while one hand-made Endpoints needs thousands of slices.

use std::time::Duration;

use trimtab_lab::{kinds::*, *};

use super::{population::Population, stage::*};
use crate::report::*;

const SUBSETS: u16 = 5000;
const CHANGES: usize = 300;

pub fn run(runs: u32) -> anyhow::Result<()> {
    let mut table = Runs::default();
    for _ in 0..runs {
        measure(&mut table)?;
    }
    table.print(&format!(
        "An Endpoints with {SUBSETS} subsets: Pod change to slice, ms"
    ));
    Ok(())
}

fn measure(table: &mut Runs) -> anyhow::Result<()> {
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

    for (row, delays) in [("Alone", alone), ("Beside the wide Endpoints", beside)] {
        for (column, share) in [("Median", 0.5), ("99th percentile", 0.99), ("Worst", 1.0)] {
            table.add(row, column, millis(percentile(&delays, share)));
        }
    }
    Ok(())
}
