//! A rollout with no cloud.

use std::time::Instant;

use trimtab_lab::{kinds::*, provider::*, *};

pub fn show(cluster: &Cluster) -> (Controller, Provider) {
    install(cluster, "crds/cluster-api");
    let controller = super::start(
        cluster,
        "trimtab-machinedeployment",
        "three simulated machines are replaced, with at most one extra and none missing",
        &[],
    );
    let fleet = cluster.new_namespace("fleet");
    let provider = Provider::start(cluster, &fleet);
    let watch = fleet.watch(DEPLOYMENT);
    let follow = |action: &str, written: &Value, every_step: bool| {
        let started = Instant::now();
        let mut last = String::new();
        watch.until(|seen| {
            let status = &seen.object["status"];
            let is_current = seen.object["status"]["observedGeneration"].as_i64()
                >= written["metadata"]["generation"].as_i64();
            let line = format!(
                "{} machines, {} available, {} up to date",
                status["replicas"], status["availableReplicas"], status["upToDateReplicas"]
            );
            let is_done = is_current && is_rolled_out(&seen.object);
            if is_done || (every_step && is_current && line != last) {
                super::say(
                    if last.is_empty() { action } else { "" },
                    seen.at.saturating_duration_since(started),
                    &line,
                );
                last = line;
            }
            is_done
        });
    };
    follow(
        "a MachineDeployment of three",
        &fleet.create(DEPLOYMENT, deployment("workers", 3)),
        false,
    );
    follow(
        "its version is raised",
        &fleet.patch(
            DEPLOYMENT,
            "workers",
            machine_spec(&json!({ "version": "v1.34.3" })),
        ),
        true,
    );
    (controller, provider)
}
