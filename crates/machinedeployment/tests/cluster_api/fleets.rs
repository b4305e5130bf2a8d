//! Whole Clusters and topologies under RolloutPolicies, beside the unchanged manager and with the chart's own rights.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{
    safeguards::{
        clusterctl, create_cluster, create_templates, install_chart, play, start, with_fleet,
    },
    scenarios::{Fleet, Safeguards, annotated, assert_has, manual, tiered, window},
    *,
};

const TARGET: &str = "trimtab.dev/target-version";
const ORDER: &str = "trimtab.dev/rollout-order";
const NEXT_PATCH: &str = "v1.33.1";

/// Plays with the ClusterClass `class`, and no Cluster yet.
fn with_class(scenario: impl FnOnce(&Fleet)) {
    network::in_private_network(|| {
        let management = start();
        let kubeconfig = install_chart(&management);
        let ns = management.new_namespace("fleet");
        create_templates(&ns);
        Workload::create_class(&ns, "class", "small");
        let fleet = Fleet {
            cluster: &management,
            ns: &ns,
            deployment: Value::Null,
            template_kind: DEV_MACHINE_TEMPLATE,
            nodes: ns.clone(),
            sicken: &|_| unreachable!("each Cluster has Nodes of its own"),
            safeguards: Safeguards::stopped(kubeconfig, "fleet"),
        };
        fleet.safeguards.start();
        scenario(&fleet);
        assert!(
            !management
                .process(Program::Manager)
                .log()
                .to_lowercase()
                .contains("panic")
        );
    });
}

fn topology(fields: Value) -> Value {
    Value::from_iter([("spec", Value::from_iter([("topology", fields)]))])
}

fn pools(pools: &[Value]) -> Value {
    let complete = |it: &Value| merged(json!({ "class": "worker", "replicas": 1 }), it.clone());
    topology(
        json!({ "workers": { "machineDeployments": pools.iter().map(complete).collect::<Value>() } }),
    )
}

/// Its Machines: all of them, the control plane's, or one pool's.
fn machines(workload: &Workload, part: &str) -> Vec<Value> {
    let selector = match part {
        "" => String::new(),
        "control plane" => ",cluster.x-k8s.io/control-plane".into(),
        pool => format!(",topology.cluster.x-k8s.io/deployment-name={pool}"),
    };
    let name = &workload.name;
    workload.ns.select(
        MACHINE,
        &format!("cluster.x-k8s.io/cluster-name={name}{selector}"),
    )
}

fn deployment_of(workload: &Workload, pool: &str) -> String {
    let selector = format!(
        "cluster.x-k8s.io/cluster-name={},topology.cluster.x-k8s.io/deployment-name={pool}",
        workload.name
    );
    name(&workload.ns.select(DEPLOYMENT, &selector)[0]).to_owned()
}

/// Waits until that part has just these versions, each on an available Machine.
#[track_caller]
fn await_versions(workload: &Workload, part: &str, expected: &[&str]) {
    wait_long(|| {
        let describe = |it: &Value| match condition(it, "Available")["status"].as_str() {
            Some("True") if it["metadata"]["deletionTimestamp"].is_null() => {
                text(&it["spec"]["version"]).to_owned()
            }
            _ => format!("{} is not available", name(it)),
        };
        let mut seen: Vec<_> = machines(workload, part).iter().map(describe).collect();
        seen.sort();
        if seen == expected {
            return Ok(());
        }
        let cluster = workload.get(CLUSTER);
        Err(format!(
            "{part} of {}: {seen:?} {}",
            workload.name,
            condition(&cluster, "RolloutHeld")
        ))
    });
}

/// Has a Machine fail, and waits until it has gone.
#[track_caller]
fn see_replaced(workload: &Workload, machine: &Value) {
    let label = json!({ "example.com/sick": name(machine) });
    workload.ns.patch(
        MACHINE,
        name(machine),
        json!({ "metadata": { "labels": label } }),
    );
    let mut check = provider::health_check(name(machine), &workload.name, "");
    check["spec"]["selector"] = json!({ "matchLabels": label });
    workload.ns.create(HEALTH_CHECK, check);
    workload.sicken(machine);
    await_gone(&workload.ns, MACHINE, name(machine));
}

/// Has the class give workers of the next version an image that takes `startup` to boot.
fn set_next_image(ns: &Client, startup: &str) {
    let choice = format!(
        r#"{{{{ if eq .builtin.machineDeployment.version "{NEXT_VERSION}" }}}}{startup}{{{{ else }}}}1s{{{{ end }}}}"#
    );
    let path = "/spec/template/spec/backend/inMemory/vm/provisioning/startupDuration";
    let definition = json!({
        "selector": {
            "apiVersion": DEV_MACHINE_TEMPLATE.api_version,
            "kind": DEV_MACHINE_TEMPLATE.name,
            "matchResources": { "machineDeploymentClass": { "names": ["worker"] } },
        },
        "jsonPatches": [{ "op": "replace", "path": path, "valueFrom": { "template": choice } }],
    });
    ns.patch(
        CLUSTER_CLASS,
        "class",
        json!({ "spec": { "patches": [{ "name": "image", "definitions": [definition] }] } }),
    );
}

/// Reads the Machines' history. A Cluster is upgrading from its first new Machine until its last old one has gone.
fn assert_in_turn(
    history: impl Iterator<Item = Seen>,
    stages: &BTreeMap<String, usize>,
    at_once: usize,
) {
    let mut old: BTreeMap<String, String> = BTreeMap::new();
    let mut begun = BTreeSet::new();
    let mut most = 0;
    for Seen { change, object, .. } in history {
        let cluster = text(&object["spec"]["clusterName"]).to_owned();
        let is_sick = condition(&object, "HealthCheckSucceeded")["status"] == "False";
        if object["spec"]["version"] == NEXT_VERSION {
            begun.insert(cluster.clone());
            let earlier = old.values().find(|it| stages[*it] < stages[&cluster]);
            assert_eq!(earlier, None, "{cluster} has begun out of turn");
        } else if change == "DELETED" {
            assert!(
                begun.contains(&cluster) || is_sick,
                "{} went out of turn",
                name(&object)
            );
            old.remove(name(&object));
        } else {
            old.insert(name(&object).to_owned(), cluster);
        }
        most = most.max(
            begun
                .iter()
                .filter(|it| old.values().any(|old| old == *it))
                .count(),
        );
    }
    assert_eq!((begun.len(), old.len()), (stages.len(), 0));
    assert!((2..=at_once).contains(&most), "{most} at once");
}

#[test]
fn fleets_ten_clusters_upgrade_in_three_stages() {
    with_class(|fleet| {
        let ns = fleet.ns;
        set_next_image(ns, "24h");
        // The canary sorts last by its name.
        let stages: BTreeMap<_, _> = [2, 2, 2, 2, 2, 2, 1, 1, 1, 0]
            .into_iter()
            .enumerate()
            .map(|(number, stage)| (format!("c{number}"), stage))
            .collect();
        let create = |(name, stage): (&String, &usize)| {
            let own = merged(tiered("fleet"), annotated(ORDER, stage.to_string()));
            Workload::in_class(
                ns,
                "class",
                name,
                merged(own, pools(&[json!({ "name": "pool" })])),
            )
        };
        let tier = fleet.guard_clusters(
            "fleet",
            json!({ "approval": "Manual", "maxConcurrent": 3, "soak": "5s" }),
        );
        let clusters: Vec<_> = stages.iter().map(create).collect();
        for cluster in &clusters {
            await_versions(cluster, "", &[FIRST_VERSION; 2]);
        }
        let history = ns.watch(MACHINE);

        clusters[0].patch(CLUSTER, annotated(TARGET, "v1.36.0"));
        assert_has(
            &fleet.await_cluster("c0", "InvalidTarget"),
            &["version cannot be increased"],
        );
        for cluster in &clusters {
            cluster.patch(CLUSTER, annotated(TARGET, NEXT_VERSION));
        }
        let shown = fleet.rollout(&["approve", "--all"]);
        assert_eq!(shown.matches(NEXT_VERSION).count(), 10, "{shown}");

        let canary = &clusters[9];
        await_versions(canary, "control plane", &[NEXT_VERSION]);
        wait_long(|| {
            (machines(canary, "pool").len() == 2)
                .then_some(())
                .ok_or("the canary's new worker".into())
        });
        tier.edit(json!({ "progressDeadline": "5s" }));
        assert_has(
            &fleet.await_cluster("c6", "EarlierRolloutFailed"),
            &["fleet/cluster/c9 has stalled"],
        );
        tier.edit(json!({ "progressDeadline": null }));
        assert_eq!(fleet.command(&["rollout", "status", "cluster/c9"]).code, 1);
        see_replaced(&clusters[0], &machines(&clusters[0], "pool")[0]);
        await_versions(&clusters[0], "", &[FIRST_VERSION; 2]);
        let table = fleet.rollout(&["status", "-A"]);
        let first = table.lines().nth(1).unwrap();
        assert_has(
            first,
            &[
                "fleet/cluster/c9",
                FIRST_VERSION,
                NEXT_VERSION,
                "Stalled",
                "no progress",
            ],
        );
        assert_eq!(table.lines().count(), 11, "{table}");

        // The correction is another change, for those that wait too.
        set_next_image(ns, "1100ms");
        for cluster in &clusters {
            fleet.await_cluster(&cluster.name, "AwaitingApproval");
        }
        fleet.rollout(&["approve", "--all"]);
        let mut random = fastrand::Rng::with_seed(seed());
        let mut next_kill = Instant::now();
        wait_long(|| {
            if Instant::now() >= next_kill {
                fleet.safeguards.kill();
                fleet.safeguards.start();
                next_kill = Instant::now() + Duration::from_millis(random.u64(200..25_000));
            }
            let status = tier.policy()["status"].take();
            let is_new = |it: &Value| it["spec"]["version"] == NEXT_VERSION;
            (status["queue"].is_null() && ns.list(MACHINE).iter().all(is_new))
                .then_some(())
                .ok_or_else(|| status.to_string())
        });
        fleet.rollout(&["status", "cluster/c0", "--timeout=1m"]);
        assert_in_turn(history.drain(), &stages, 3);
    });
}

fn set_control_plane_template(ns: &Client, template: &str) {
    let machines = json!({ "machineInfrastructure": { "templateRef": { "name": template } } });
    ns.patch(
        CLUSTER_CLASS,
        "class",
        json!({ "spec": { "controlPlane": machines } }),
    );
}

/// Waits until the control plane's provider has been refused once more.
#[track_caller]
fn await_refusal(fleet: &Fleet) {
    let refusals = || {
        let requests = fleet.cluster.requests(Program::ControlPlane.name());
        requests
            .iter()
            .filter(|it| it.resource.ends_with("machines") && it.code == 422)
            .count()
    };
    let before = refusals();
    wait_until("a refusal", || {
        for control_plane in fleet.ns.list(KUBEADM_CONTROL_PLANE) {
            let prompt = annotated(
                "example.com/prompt",
                jiff::Timestamp::now().as_second().to_string(),
            );
            fleet
                .ns
                .patch(KUBEADM_CONTROL_PLANE, name(&control_plane), prompt);
        }
        refusals() > before
    });
}

#[test]
fn fleets_a_class_change_waits_and_its_revert_replaces_nothing() {
    with_class(|fleet| {
        let ns = fleet.ns;
        let class = Workload {
            ns: ns.clone(),
            name: "class".into(),
        };
        let own = merged(tiered("class"), pools(&[json!({ "name": "pool" })]));
        fleet.guard_clusters("class", manual());
        let clusters = ["a", "b"].map(|name| Workload::in_class(ns, "class", name, own.clone()));
        for cluster in &clusters {
            await_versions(cluster, "", &[FIRST_VERSION; 2]);
            fleet.await_cluster(&cluster.name, "NoChange");
        }
        let before = sorted_names(&ns.list(MACHINE));

        let mut edited = class.get(CLUSTER_CLASS);
        edited["spec"]["workers"]["machineDeployments"][0]["infrastructure"]["templateRef"]["name"] =
            "large".into();
        let file = scratch_dir().join("class.json");
        std::fs::write(&file, edited.to_string()).unwrap();
        let plan = fleet
            .command(&["plan", "-f", file.to_str().unwrap()])
            .succeeded();
        assert_has(
            &plan,
            &[
                "1s -> 1100ms",
                "fleet/b",
                name(&machines(&clusters[0], "pool")[0]),
            ],
        );
        assert!(!plan.contains("control plane"), "{plan}");

        class.change_class("large");
        set_control_plane_template(ns, "large");
        let shown = || fleet.rollout(&["approve", "--all", "--dry-run"]);
        eventually(
            || {
                [
                    "control plane: DevMachineTemplate",
                    "workers: ",
                    "fleet/cluster/",
                ]
                .map(|it| shown().matches(it).count())
            },
            [1, 1, 2],
        );
        await_refusal(fleet);

        class.change_class("small");
        set_control_plane_template(ns, "class");
        for cluster in &clusters {
            cluster.await_condition("ControlPlaneMachinesUpToDate");
            cluster.await_condition("WorkerMachinesUpToDate");
            fleet.await_cluster(&cluster.name, "NoChange");
        }
        assert_eq!(sorted_names(&ns.list(MACHINE)), before);

        // Approved, the control plane goes first.
        let history = ns.watch(MACHINE);
        class.change_class("large");
        set_control_plane_template(ns, "large");
        eventually(
            || {
                ["control plane: DevMachineTemplate", "workers: "]
                    .map(|it| shown().matches(it).count())
            },
            [1, 1],
        );
        fleet.rollout(&["approve", "cluster/a"]);
        fleet.rollout(&["status", "cluster/a", "--timeout=10m"]);
        let steps = history.drain().filter(|it| match &*it.change {
            "ADDED" => !before.contains(&name(&it.object).to_owned()),
            other => other == "DELETED",
        });
        let describe = |it: Seen| {
            let is_worker =
                it.object["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_null();
            format!(
                "{} {} {}",
                it.change,
                text(&it.object["spec"]["clusterName"]),
                if is_worker { "worker" } else { "member" }
            )
        };
        assert_eq!(
            steps.map(describe).collect::<Vec<_>>(),
            [
                "ADDED a member",
                "DELETED a member",
                "ADDED a worker",
                "DELETED a worker"
            ]
        );
    });
}

#[test]
fn fleets_a_held_control_plane_scales_and_heals_and_then_runs_to_its_end() {
    network::in_private_network(|| {
        let management = start();
        let kubeconfig = install_chart(&management);
        let workload = create_cluster(&management);
        with_fleet(&management, &workload, kubeconfig, |fleet| {
            hold_a_control_plane(fleet, &workload)
        });
    });
}

fn hold_a_control_plane(fleet: &Fleet, workload: &Workload) {
    let members = || sorted_names(&machines(workload, "control plane"));
    let edit =
        |spec: Value| workload.patch(KUBEADM_CONTROL_PLANE, Value::from_iter([("spec", spec)]));
    fleet.safeguards.start();
    workload.patch(CLUSTER, tiered("plane"));
    let tier = fleet.guard_clusters("plane", manual());
    tier.deploy("workers", 1, json!({}));

    // Its workers heal although the control plane's spec is a minor version ahead.
    let first = members();
    edit(json!({ "version": NEXT_VERSION }));
    fleet.await_cluster("c", "AwaitingApproval");
    await_refusal(fleet);
    fleet.see_healed(
        "workers",
        &fleet.children(MACHINE, "workers")[0],
        &["small 1/1"],
    );
    edit(json!({ "version": FIRST_VERSION }));
    fleet.await_cluster("c", "NoChange");
    assert_eq!(members(), first);

    fleet.safeguards.kill();
    let template = |name: &str| json!({ "machineTemplate": { "spec": { "infrastructureRef": { "name": name } } } });
    edit(merged(template("large"), json!({ "replicas": 3 })));
    await_versions(workload, "control plane", &[FIRST_VERSION; 3]);
    await_refusal(fleet);
    let newer = machines(workload, "control plane")
        .into_iter()
        .find(|it| name(it) != first[0]);
    see_replaced(workload, &newer.unwrap());
    await_versions(workload, "control plane", &[FIRST_VERSION; 3]);
    await_refusal(fleet);
    // With no surge it would delete first.
    let strategy = |surge| json!({ "rollout": { "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": surge } } } });
    edit(strategy(0));
    await_refusal(fleet);
    edit(strategy(1));
    assert!(members().contains(&first[0]) && members().len() == 3);

    // Once it has begun, neither a closed window nor Trimtab's death stops it. The next edit waits all the same.
    fleet.safeguards.start();
    fleet.await_cluster("c", "AwaitingApproval");
    fleet.rollout(&["approve", "cluster/c"]);
    eventually(|| members().len(), 4);
    tier.edit(window(2, -3600));
    fleet.await_cluster("c", "OutsideWindow");
    fleet.safeguards.kill();
    await_gone(fleet.ns, MACHINE, &first[0]);
    workload.await_condition("ControlPlaneMachinesUpToDate");
    await_versions(workload, "control plane", &[FIRST_VERSION; 3]);
    let rolled = members();
    edit(template("small"));
    await_refusal(fleet);
    assert_eq!(members(), rolled);

    // Certificates that are due are renewed, with nobody to approve that.
    edit(merged(
        template("large"),
        json!({ "rollout": { "before": { "certificatesExpiryDays": 30 } } }),
    ));
    let soon = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 86_400).unwrap();
    fleet.ns.patch(
        MACHINE,
        &rolled[0],
        annotated(
            "machine.cluster.x-k8s.io/certificates-expiry",
            soon.to_string(),
        ),
    );
    await_gone(fleet.ns, MACHINE, &rolled[0]);
}

#[test]
fn fleets_a_topologys_canary_pool_goes_first_and_held_pools_live() {
    with_class(|fleet| {
        let ns = fleet.ns;
        let pool = |name: &str, order: &str, replicas: usize| {
            merged(
                merged(tiered("pools"), annotated(ORDER, order)),
                json!({ "name": name, "replicas": replicas }),
            )
        };
        let tier = fleet.guard("pools", json!({ "maxConcurrent": 1, "soak": "1h" }));
        let cluster = Workload::in_class(
            ns,
            "class",
            "c",
            pools(&[pool("main", "0", 1), pool("canary", "-1", 1)]),
        );
        await_versions(&cluster, "", &[FIRST_VERSION; 3]);
        let main = &deployment_of(&cluster, "main");
        fleet.await_reason(main, "NoChange");
        let waiting = machines(&cluster, "main");

        cluster.patch(CLUSTER, topology(json!({ "version": NEXT_PATCH })));
        await_versions(&cluster, "canary", &[NEXT_PATCH]);
        fleet.await_reason(main, "Soaking");
        assert_eq!(
            sorted_names(&machines(&cluster, "main")),
            sorted_names(&waiting)
        );
        see_replaced(&cluster, &waiting[0]);
        cluster.patch(
            CLUSTER,
            pools(&[pool("main", "0", 2), pool("canary", "-1", 1)]),
        );
        await_versions(&cluster, "main", &[FIRST_VERSION; 2]);
        tier.edit(json!({ "soak": "1s" }));
        await_versions(&cluster, "", &[NEXT_PATCH; 4]);
        let concurrency = "topology.cluster.x-k8s.io/upgrade-concurrency";
        assert_eq!(
            cluster.get(CLUSTER)["metadata"]["annotations"][concurrency],
            Value::Null
        );

        // After a minor upgrade they cannot, and the policy says what to use.
        tier.edit(manual());
        wait_until("the next version to be taken", || {
            ns.try_patch(CLUSTER, "c", topology(json!({ "version": NEXT_VERSION })))
                .is_ok()
        });
        assert_has(
            &tier.await_trouble("HealingBlocked", "VersionSkew"),
            &[main, "clusterSelector"],
        );

        // Under a Cluster's turn a pool that is left behind heals on the new version, and replaces no other Machine.
        await_versions(&cluster, "control plane", &[NEXT_VERSION]);
        cluster.patch(CLUSTER, tiered("pools"));
        tier.edit(json!({ "selector": null, "clusterSelector": { "matchLabels": { "tier": "pools" } }, "approval": "Automatic" }));
        fleet.await_cluster("c", "Allowed");
        tier.edit(window(2, -3600));
        fleet.await_cluster("c", "OutsideWindow");
        let behind = machines(&cluster, "main");
        see_replaced(&cluster, &behind[0]);
        await_versions(&cluster, "main", &[NEXT_PATCH, NEXT_VERSION, NEXT_VERSION]);
        tier.edit(json!({ "windows": null }));
        await_versions(&cluster, "", &[NEXT_VERSION; 4]);
        fleet.await_cluster("c", "NoChange");
    });
}

#[test]
fn fleets_an_edit_of_the_version_starts_nothing_early() {
    with_class(|fleet| {
        fleet.guard_clusters("version", merged(manual(), json!({ "protect": true })));
        let own = merged(tiered("version"), pools(&[json!({ "name": "pool" })]));
        let cluster = Workload::in_class(fleet.ns, "class", "c", own);
        await_versions(&cluster, "", &[FIRST_VERSION; 2]);
        let renamed = fleet
            .ns
            .try_patch(CLUSTER, "c", pools(&[json!({ "name": "renamed" })]));
        assert_has(
            &renamed.unwrap_err().message,
            &["would delete its pool pool"],
        );
        let mut skipping = cluster.get(CLUSTER);
        skipping["spec"]["topology"]["version"] = "v1.36.0".into();
        let file = scratch_dir().join("skipping.json");
        std::fs::write(&file, skipping.to_string()).unwrap();
        fleet
            .command(&["plan", "-f", file.to_str().unwrap()])
            .refused("version cannot be increased");
        let references = cluster.get(CLUSTER)["spec"].take();
        for (kind, field) in [
            (KUBEADM_CONTROL_PLANE, "controlPlaneRef"),
            (DEV_CLUSTER, "infrastructureRef"),
        ] {
            let refusal =
                fleet.refusal_to_delete(&fleet.ns.path(kind, text(&references[field]["name"])));
            assert_has(&refusal, &["Trimtab protects the Cluster c"]);
        }

        let apply = |version: &str, more: &[&str]| {
            let head = json!({ "apiVersion": CLUSTER.api_version, "kind": CLUSTER.name, "metadata": { "name": "c", "namespace": "fleet" } });
            let file = scratch_dir().join("cluster.json");
            std::fs::write(
                &file,
                merged(head, topology(json!({ "version": version }))).to_string(),
            )
            .unwrap();
            fleet.cluster.kubectl(
                &[
                    &["apply", "--server-side", "-f", file.to_str().unwrap()],
                    more,
                ]
                .concat(),
            )
        };
        let versions = || {
            let stored = cluster.get(CLUSTER);
            [
                &stored["spec"]["topology"]["version"],
                &stored["metadata"]["annotations"][TARGET],
            ]
            .map(|it| text(it).to_owned())
        };
        let can_mutate = fleet
            .cluster
            .kubectl(&["get", "mutatingadmissionpolicies"])
            .code
            == 0;
        if can_mutate {
            apply(NEXT_VERSION, &["--force-conflicts"]).succeeded();
            fleet.await_cluster("c", "AwaitingApproval");
            apply(FIRST_VERSION, &[]).succeeded();
            assert_eq!(versions(), [FIRST_VERSION, ""]);
            for _ in 0..2 {
                apply(NEXT_VERSION, &[]).succeeded();
                assert_eq!(versions(), [FIRST_VERSION, NEXT_VERSION]);
            }
        } else {
            apply(NEXT_VERSION, &["--force-conflicts"])
                .refused(&format!("{TARGET}={NEXT_VERSION}"));
            cluster.patch(CLUSTER, annotated(TARGET, NEXT_VERSION));
        }
        fleet.rollout(&["approve", "cluster/c"]);
        fleet.rollout(&["status", "cluster/c", "--timeout=10m"]);
        await_versions(&cluster, "", &[NEXT_VERSION; 2]);
        if can_mutate {
            assert_ne!(apply(FIRST_VERSION, &[]).code, 0);
            // The field still has its owner.
            apply("v1.34.4", &[]).succeeded();
            assert_eq!(versions(), [NEXT_VERSION, "v1.34.4"]);
        }

        let lifted = merged(
            annotated("trimtab.dev/allow-deletion", "true"),
            json!({ "name": "pool" }),
        );
        cluster.patch(CLUSTER, pools(&[lifted]));
        cluster.patch(CLUSTER, pools(&[json!({ "name": "renamed" })]));
        await_versions(&cluster, "pool", &[]);
    });
}

#[test]
fn fleets_repair_is_braked_and_deletion_refused() {
    network::in_private_network(|| {
        play(&[|fleet| {
            scenarios::protected_deployment(fleet);
            scenarios::brake_on_repair(fleet);
            fleet.rollout(&["release", "cluster/c"]);
            scenarios::protected_cluster(fleet);
            scenarios::deletion_runs_to_its_end(fleet);
        }]);
    });
}

#[test]
fn fleets_a_protected_cluster_moves_with_its_held_control_plane() {
    network::in_private_network(|| {
        let mut source = start();
        let mut target = Management::start(true);
        target.run(Program::Manager, &[]);
        let [from, to] = [&source, &target].map(|it| install_chart(it));
        let workload = create_cluster(&source);
        with_fleet(&source, &workload, from, |fleet| {
            fleet.safeguards.start();
            workload.patch(CLUSTER, tiered("moving"));
            let rules =
                json!({ "approval": "Manual", "protect": true, "repair": { "maxConcurrent": 1 } });
            fleet
                .guard_clusters("moving", rules)
                .deploy("workers", 1, json!({}));
            workload.patch(
                KUBEADM_CONTROL_PLANE,
                json!({ "spec": { "version": NEXT_PATCH } }),
            );
            fleet.await_cluster("c", "AwaitingApproval");
            clusterctl(
                &["move"],
                &[("--kubeconfig", &source), ("--to-kubeconfig", &target)],
            );
            assert_eq!(
                [fleet.ns.list(MACHINE).len(), fleet.ns.list(CLUSTER).len()],
                [0, 0]
            );
        });
        source.stop(Program::Development);
        target.run(Program::Development, &[]);
        let moved = Workload {
            ns: target.within("fleet"),
            name: workload.name,
        };
        let before = sorted_names(&moved.ns.list(MACHINE));
        moved.await_condition("Available");
        with_fleet(&target, &moved, to, |fleet| {
            await_refusal(fleet);
            assert_has(
                &fleet.refusal_to_delete(&fleet.ns.path(CLUSTER, "c")),
                &["Trimtab protects"],
            );
            fleet.safeguards.start();
            fleet.await_cluster("c", "PolicyMissing");
            assert_eq!(sorted_names(&moved.ns.list(MACHINE)), before);
            fleet.safeguards.kill();
            fleet.rollout(&["release", "cluster/c"]);
            await_versions(&moved, "control plane", &[NEXT_PATCH]);
        });
    });
}
