//! The safeguards alone, over 1,000 deployments under one RolloutPolicy.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use trimtab_lab::{kinds::*, provider::*, *};

use crate::{cargo, report::*};

const DEPLOYMENTS: usize = 1000;
const REPLICAS: usize = 3;
const IDLE: Duration = Duration::from_secs(10);
const UNPAUSES: usize = 20;
const PATIENCE: Duration = Duration::from_mins(30);

const COLUMN: &str = "Trimtab";

pub fn run(runs: u32) {
    let cluster = Cluster::start_with(Options {
        realistic: true,
        ..Options::default()
    });
    install(&cluster, "crds/cluster-api");
    cluster.install_crds("crds");
    let fleet = cluster.new_namespace("fleet");
    let start = |controllers: &str| {
        let args = ["--leader-elect=false", "--controllers", controllers];
        Controller::start(
            cargo::binary("trimtab-machinedeployment"),
            &cluster.kubeconfig("trimtab"),
            &args,
        )
    };
    let names: Vec<_> = (0..DEPLOYMENTS).map(|it| format!("pool-{it}")).collect();
    eprintln!("Making {} Machines...", DEPLOYMENTS * REPLICAS);
    {
        let _provider = Provider::start(&cluster, &fleet);
        let maker = start("machinedeployment,machineset,machine");
        for batch in names.chunks(50) {
            batch
                .iter()
                .for_each(|name| drop(fleet.create(DEPLOYMENT, deployment(name, REPLICAS))));
            batch
                .iter()
                .for_each(|name| wait_until("its Machines", || fleet.is_rolled_out(name)));
        }
        maker.wait_idle();
    }
    let spec =
        json!({ "selector": {}, "approval": "Manual", "maxConcurrent": 1, "maxMachineAge": "30d" });
    cluster.create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": "all" }, "spec": spec }),
    );

    let mut rows = Runs::default();
    for run in 0..runs {
        eprintln!("Run {} of {runs}...", run + 1);
        let trimtab = start("safeguards");
        let await_waiting = |count: usize| {
            let began = Instant::now();
            loop {
                let policy = cluster.get(ROLLOUT_POLICY, "all");
                if policy["status"]["waiting"] == count
                    && condition(&policy, "Ready")["status"] == "True"
                {
                    return trimtab.wait_idle();
                }
                assert!(began.elapsed() < PATIENCE, "{policy:#}");
                sleep(Duration::from_millis(200));
            }
        };
        let switch_all = |template: &str| {
            let edit = machine_spec(&json!({ "infrastructureRef": { "name": template } }));
            names
                .iter()
                .for_each(|name| drop(fleet.patch(DEPLOYMENT, name, edit.clone())));
        };
        let idle_writes = || {
            let before = trimtab.count("trimtab_writes_total", &[]);
            sleep(IDLE);
            (trimtab.count("trimtab_writes_total", &[]) - before) as f64
        };
        await_waiting(0);
        rows.add("Writes in 10 s at rest", COLUMN, idle_writes());
        switch_all("large");
        await_waiting(DEPLOYMENTS);
        rows.add(
            "Writes in 10 s with every change held",
            COLUMN,
            idle_writes(),
        );
        rows.add(
            "A cleared pause is back, median ms",
            COLUMN,
            millis(median(&time_pauses(&fleet, &names))),
        );
        switch_all("small");
        await_waiting(0);
        rows.add("Peak memory, MiB", COLUMN, mebibytes(trimtab.peak_memory()));
    }
    rows.print(&format!(
        "RolloutPolicy: {DEPLOYMENTS} deployments of {REPLICAS} Machines"
    ));
}

fn time_pauses(fleet: &Client, names: &[String]) -> Vec<Duration> {
    let watch = fleet.watch(DEPLOYMENT);
    let time = |deployment: &String| {
        sleep(Duration::from_millis(300));
        let written = fleet.patch(
            DEPLOYMENT,
            deployment,
            json!({ "spec": { "paused": null } }),
        );
        let began = Instant::now();
        let paused = watch.until(|seen| {
            name(&seen.object) == deployment
                && seen.object["metadata"]["generation"].as_i64()
                    > written["metadata"]["generation"].as_i64()
        });
        paused.at.saturating_duration_since(began)
    };
    names[..UNPAUSES].iter().map(time).collect()
}
