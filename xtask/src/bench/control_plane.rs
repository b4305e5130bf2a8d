//! What a whole control plane saves. Nobody can turn kube-controller-manager off, and its other controllers still
//! cache every Pod.

use std::time::Duration;

use trimtab_lab::{fixtures::*, *};

use super::{Args, population::Population, stage::*};
use crate::report::*;

/// No kubelet runs, and the Node controller would mark every Pod unready.
const PATIENT: [&str; 2] = [
    "--node-monitor-grace-period=24h",
    "--node-startup-grace-period=24h",
];
const CHANGES: usize = 600;

struct Figures {
    memory: Vec<f64>,
    /// For each change.
    cpu: Vec<f64>,
    delay: f64,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut table = Runs::default();
    for &pods in &args.pods {
        let mut stage = Stage::new(Population {
            has_owners: false,
            ..Population::typical(pods as usize)
        })?;
        // Its other controllers have work to do in a new cluster, and do it here without their limit.
        let first = stage
            .cluster
            .controller_manager("*", &[&PATIENT, NO_RATE_LIMIT].concat());
        stage.await_publishing(&first);
        drop(first);
        let column = format!("{pods} Pods");
        for _ in 0..args.runs {
            let whole = stage.cluster.controller_manager("*", &PATIENT);
            let before = measure(&mut stage, vec![whole]);
            let without = format!("*,-{}", ENDPOINT_CONTROLLERS.replace(',', ",-"));
            let rest = stage.cluster.controller_manager(&without, &PATIENT);
            rest.wait_for_log("Caches are synced");
            let trimtab = Contender::Trimtab.spawn(&stage.cluster, false);
            let after = measure(&mut stage, vec![rest, trimtab]);

            let mut add = |name: &str, value| table.add(name, &column, value);
            add("Median delay, ms: stock KCM", before.delay);
            add("Median delay, ms: Trimtab", after.delay);
            for (name, before, after) in [
                ("Peak memory, MiB", before.memory, after.memory),
                ("CPU per change, ms", before.cpu, after.cpu),
            ] {
                add(&format!("{name}: stock KCM, whole"), before[0]);
                add(&format!("{name}: KCM without the three"), after[0]);
                add(&format!("{name}: Trimtab"), after[1]);
                add(
                    &format!("{name}: those two / whole"),
                    (after[0] + after[1]) / before[0],
                );
            }
        }
    }
    table.print(&format!(
        "The whole control plane: {CHANGES} readiness changes at {CHANGES_PER_SECOND} a second"
    ));
    Ok(())
}

fn measure(stage: &mut Stage, processes: Vec<Child>) -> Figures {
    eprintln!("Measuring {} processes...", processes.len());
    processes.iter().for_each(|it| stage.await_publishing(it));
    let spent = || -> Vec<Duration> { processes.iter().map(Child::cpu_time).collect() };
    let before = spent();
    let pods = stage.pick(CHANGES);
    let delays = stage.churn(pods, CHANGES_PER_SECOND, Stage::flip);
    processes.iter().for_each(|it| stage.wait_quiet(it));
    let cpu = spent()
        .into_iter()
        .zip(before)
        .map(|(after, before)| millis(after.saturating_sub(before)) / CHANGES as f64);
    Figures {
        cpu: cpu.collect(),
        memory: processes
            .into_iter()
            .map(|it| mebibytes(it.peak_memory()))
            .collect(),
        delay: millis(median(&delays)),
    }
}
