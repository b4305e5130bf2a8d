//! Churn without faults, to see that all which the controllers remember of an object goes with it.

use std::time::Duration;

use anyhow::ensure;

use super::{observer::Observer, site::Site};
use crate::report::{figure, mebibytes, table};

const PERIODS: u32 = 6;
const SAMPLES_PER_PERIOD: u32 = 20;
/// What allocator noise may add between the second period and the last. The first is for warming up.
const TOLERANCE_MIB: f64 = 0.5;
/// The pool's blocks come and go, with three series each.
const TOLERANCE_SERIES: usize = 15;

pub fn run(site: &Site, observer: &Observer, duration: Duration) -> anyhow::Result<()> {
    let mut memory = vec![Vec::new(); site.replicas.len()];
    let mut series = vec![Vec::new(); site.replicas.len()];
    for period in 1..=PERIODS {
        let mut sums = vec![0.0; site.replicas.len()];
        for _ in 0..SAMPLES_PER_PERIOD {
            std::thread::sleep(duration / PERIODS / SAMPLES_PER_PERIOD);
            sums.iter_mut()
                .zip(&site.replicas)
                .for_each(|(sum, it)| *sum += mebibytes(it.process.heap()));
        }
        for (position, replica) in site.replicas.iter().enumerate() {
            memory[position].push(sums[position] / f64::from(SAMPLES_PER_PERIOD));
            // The client's series appear as each verb and status is first met, and are bounded by those.
            let page = replica.process.metrics();
            series[position].push(
                page.lines()
                    .filter(|it| !it.starts_with('#') && !it.starts_with("trimtab_api_"))
                    .count(),
            );
        }
        observer.verdict()?;
        println!("{period} of {PERIODS} periods have passed.");
    }

    let header = ["Replica".into()]
        .into_iter()
        .chain((1..=PERIODS).map(|it| it.to_string()))
        .chain(["Series".into()]);
    let mut rows = vec![header.collect::<Vec<String>>()];
    let mut growing = Vec::new();
    for ((replica, memory), series) in site.replicas.iter().zip(memory).zip(series) {
        let last = memory.len() - 1;
        let label = format!(
            "{}{}",
            replica.name(),
            if replica.process.leads() {
                ", leading"
            } else {
                ""
            }
        );
        let figures = memory.iter().copied().map(figure);
        rows.push(
            [label]
                .into_iter()
                .chain(figures)
                .chain([format!("{} to {}", series[1], series[last])])
                .collect(),
        );
        if memory[last] > memory[1] + TOLERANCE_MIB || series[last] > series[1] + TOLERANCE_SERIES {
            growing.push(replica.name());
        }
    }
    table("Mean anonymous memory in each period, MiB", &rows);
    ensure!(growing.is_empty(), "these grow: {growing:?}");
    Ok(())
}
