//! A rollout with no cloud, and a fleet whose canary stops a bad upgrade.

use std::time::Instant;

use trimtab_lab::{kinds::*, provider::*, *};

pub fn show(cluster: &Cluster) -> (Controller, [Provider; 2]) {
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
    let clusters = cluster.new_namespace("clusters");
    let providers = [provider, Provider::start(cluster, &clusters)];
    stop_at_the_canary(cluster, &clusters);
    (controller, providers)
}

fn stop_at_the_canary(cluster: &Cluster, ns: &Client) {
    println!(
        "\n  A RolloutPolicy upgrades a fleet in stages, and the first is a canary cluster:\n"
    );
    let names = ["prod-1", "prod-2", "canary"];
    let started = Instant::now();
    let labels = json!({ "fleet": "demo" });
    let spec = json!({ "clusterSelector": { "matchLabels": labels }, "progressDeadline": "3s" });
    cluster.create(
        ROLLOUT_POLICY,
        json!({ "metadata": { "name": "staged" }, "spec": spec }),
    );
    for name in names {
        create_cluster_with_pool(cluster, ns, name, &labels, 2);
    }
    let first = json!({ "trimtab.dev/rollout-order": "-1" });
    ns.patch(
        CLUSTER,
        "canary",
        json!({ "metadata": { "annotations": first } }),
    );
    let await_rest = || {
        for name in names {
            wait_until("the cluster", || {
                let pool = ns.get(DEPLOYMENT, name);
                is_rolled_out(&pool) && condition(&pool, "RolloutHeld")["reason"] == "NoChange"
            });
        }
        wait_until("an empty queue", || {
            cluster.get(ROLLOUT_POLICY, "staged")["status"]["queue"].is_null()
        });
    };
    await_rest();
    super::say(
        "three clusters, and a policy",
        started.elapsed(),
        "all are running, and guarded",
    );

    let started = Instant::now();
    let set_all = |version: &str, image: &str| {
        let edit = json!({ "version": version, "infrastructureRef": { "name": image } });
        names
            .iter()
            .for_each(|name| _ = ns.patch(DEPLOYMENT, name, machine_spec(&edit)));
    };
    set_all("v1.34.3", "broken");
    let status = wait_for("the stall", || {
        let status = cluster.get(ROLLOUT_POLICY, "staged")["status"].take();
        Some(status).filter(|it| it["queue"][0]["state"] == "Stalled" && it["waiting"] == 2)
    });
    let queue = items(&status["queue"]).map(|it| {
        let name = text(&it["deployment"]).trim_start_matches("clusters/cluster/");
        format!("{name} {}", text(&it["state"]))
    });
    super::say(
        "all get an upgrade with a bad image",
        started.elapsed(),
        &queue.collect::<Vec<_>>().join(", "),
    );
    set_all("v1.33.0", "small");
    await_rest();
    let available = |name| ns.get(DEPLOYMENT, name)["status"]["availableReplicas"].to_string();
    let counts = format!("available machines: {}", names.map(available).join(", "));
    super::say("it is undone", started.elapsed(), &counts);
}
