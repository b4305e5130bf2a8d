//! A rollout with no cloud.

use std::time::Instant;

use trimtab_lab::{kinds::*, provider::*, *};

pub fn show(cluster: &Cluster) -> (Controller, Provider) {
    install(cluster, "crds/cluster-api");
    cluster.install_crds("crds/rolloutpolicies.trimtab.dev.yaml");
    cluster.install_hold();
    let controller = super::start(
        cluster,
        "trimtab-machinedeployment",
        "three simulated machines are replaced, with at most one extra and none missing",
        &["--controllers=machinedeployment,machineset,machine,safeguards"],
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
    stop_at_the_canary(&fleet);
    (controller, provider)
}

fn stop_at_the_canary(fleet: &Client) {
    println!("\n  A RolloutPolicy lets one pool roll at a time, and the first is a canary:\n");
    let pools = ["pool-a", "pool-b", "pool-c"];
    let policies = fleet.within("");
    let started = Instant::now();
    let spec = json!({ "selector": { "matchLabels": { "tier": "guarded" } }, "maxConcurrent": 1 });
    policies.create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": "one-at-a-time" }, "spec": spec }),
    );
    for pool in pools {
        let labels = json!({ "metadata": { "labels": { "tier": "guarded" } } });
        fleet.create(DEPLOYMENT, merged(deployment(pool, 2), labels));
    }
    for pool in pools {
        wait_until("the pool", || {
            let pool = fleet.get(DEPLOYMENT, pool);
            is_rolled_out(&pool) && condition(&pool, "RolloutHeld")["reason"] == "NoChange"
        });
    }
    wait_until("a revision to return to", || {
        let history = fleet.select(
            REVISION,
            &format!("trimtab.dev/machinedeployment={}", pools[0]),
        );
        let is_good =
            |it: &Value| it["metadata"]["annotations"]["trimtab.dev/completed"].is_string();
        history.iter().any(is_good)
    });
    super::say(
        "three pools of two, and a policy",
        started.elapsed(),
        "all are running, and guarded",
    );

    let started = Instant::now();
    let annotations =
        json!({ "trimtab.dev/progress-deadline": "2s", "trimtab.dev/auto-rollback": "true" });
    fleet.patch(
        DEPLOYMENT,
        pools[0],
        json!({ "metadata": { "annotations": annotations } }),
    );
    for pool in pools {
        fleet.patch(
            DEPLOYMENT,
            pool,
            machine_spec(&json!({ "infrastructureRef": { "name": "broken" } })),
        );
    }
    let show_queue = |action: &str, first: &str| {
        let status = wait_for(first, || {
            let status = policies.get(ROLLOUT_POLICY, "one-at-a-time")["status"].take();
            Some(status).filter(|it| it["queue"][0]["state"] == first && it["waiting"] == 2)
        });
        let queue = items(&status["queue"]).map(|it| {
            format!(
                "{} {}",
                text(&it["deployment"]).trim_start_matches("fleet/"),
                text(&it["state"])
            )
        });
        super::say(
            action,
            started.elapsed(),
            &queue.collect::<Vec<_>>().join(", "),
        );
    };
    show_queue("all three get a broken template", "Rolling");
    show_queue("the canary stalls, and rolls back", "Withdrawn");
    let available = |pool| fleet.get(DEPLOYMENT, pool)["status"]["availableReplicas"].to_string();
    super::say(
        "",
        started.elapsed(),
        &format!("available machines: {}", pools.map(available).join(", ")),
    );
}
