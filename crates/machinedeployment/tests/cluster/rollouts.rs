//! Deployments and sets. Numbers are reports in kubernetes-sigs/cluster-api.

use std::collections::BTreeMap;

use super::*;

#[test]
fn fifty_machines_roll_within_bounds_while_the_controller_is_killed() {
    let mut lab = Lab::new("killed");
    lab.deploy(50, bounds("10%", 2));
    let watch = lab.watch(MACHINE);
    let mut rng = fastrand::Rng::with_seed(seed());
    let mut kills = 0;
    let progress = lab.watch(MACHINE);
    progress.drain().for_each(drop);
    lab.switch_to("large");
    while lab.sizes() != vec!["large"; 50] {
        // Some way into its work, wherever that falls.
        (0..rng.usize(1..40))
            .try_for_each(|_| progress.next(std::time::Duration::from_secs(2)).map(drop));
        lab.trimtab.kill();
        lab.trimtab = spawn(&SHARED, "killed", &[]);
        kills += 1;
        assert!(kills < 300, "the rollout does not end");
    }
    lab.await_rollout();
    let mut machines = BTreeMap::new();
    let mut created = 0;
    for (position, seen) in watch.drain().enumerate() {
        let is_available = condition(&seen.object, "Available")["status"] == "True"
            && seen.object["metadata"]["deletionTimestamp"].is_null();
        created += usize::from(
            machines
                .insert(name(&seen.object).to_owned(), is_available)
                .is_none(),
        );
        machines.retain(|machine, _| seen.change != "DELETED" || machine != name(&seen.object));
        let available = machines.values().filter(|available| **available).count();
        assert!(
            position < 50 || (machines.len() <= 55 && available >= 48),
            "{} Machines, {available} available",
            machines.len()
        );
    }
    assert!(
        kills > 5 && created == 100,
        "{kills} kills, {created} Machines"
    );
    assert_eq!(
        [lab.names(HOST), lab.names(CONFIG)],
        [lab.names(MACHINE), lab.names(MACHINE)]
    );
    assert_eq!(
        SHARED
            .list(NODE)
            .iter()
            .filter(|node| name(node).starts_with("killed-"))
            .count(),
        50
    );
}

fn labels(labels: &Value) -> Value {
    json!({ "spec": { "template": { "metadata": { "labels": labels } } } })
}

#[test]
fn a_deployment_without_replicas_gets_one_machine() {
    let lab = Lab::new("defaulted");
    lab.deploy(0, json!({ "spec": { "replicas": null } }));
    assert_eq!(lab.list(MACHINE).len(), 1);
}

#[test]
fn a_version_without_its_v_replaces_no_machine() {
    let lab = Lab::new("version");
    lab.deploy(1, json!({}));
    let before = lab.names(MACHINE);
    lab.edit(machine_spec(&json!({ "version": "1.33.0" })));
    eventually(
        || lab.get(DEPLOYMENT, "md")["spec"]["template"]["spec"]["version"].take(),
        "v1.33.0",
    );
    lab.await_rollout();
    assert_eq!(lab.names(MACHINE), before);
}

#[test]
fn a_deployment_is_scaled_through_its_subresource_and_reports_the_result() {
    let lab = Lab::new("basics");
    lab.deploy(1, json!({}));
    lab.patch(DEPLOYMENT, "md/scale", replicas(2));
    lab.await_rollout();
    let stored = lab.get(DEPLOYMENT, "md");
    assert_eq!(
        lab.get(DEPLOYMENT, "md/scale")["status"]["selector"],
        "cluster.x-k8s.io/cluster-name=c,cluster.x-k8s.io/deployment-name=md"
    );
    assert_eq!(stored["status"]["phase"], "Running");
    // v1.13's CRD has no such field.
    let schema = SHARED.get(CRD, "machinedeployments.cluster.x-k8s.io")["spec"]["versions"].take();
    let has_versions = items(&schema).any(|it| {
        !it["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]["versions"].is_null()
    });
    assert_eq!(
        stored["status"]["versions"],
        if has_versions {
            json!([{ "version": "v1.33.0", "replicas": 2 }])
        } else {
            Value::Null
        }
    );
    assert!(
        SHARED
            .kubectl(&["get", "md", "-n", "basics"])
            .succeeded()
            .contains("Running")
    );
}

#[test]
fn a_templates_labels_change_in_place_down_to_the_node() {
    let lab = Lab::new("in-place");
    lab.deploy(1, labels(&json!({ "old": "x" })));
    let before = lab.names(MACHINE);
    lab.patch(
        MACHINE,
        &before[0],
        json!({ "metadata": { "labels": { "foreign": "x" } } }),
    );
    lab.edit(merged(
        labels(&json!({ "old": null, "node-role.kubernetes.io/web": "" })),
        machine_spec(&json!({ "minReadySeconds": 1 })),
    ));
    let own = |object: Value| {
        ["old", "node-role.kubernetes.io/web", "foreign"]
            .map(|key| !object["metadata"]["labels"][key].is_null())
    };
    eventually(
        || [MACHINE, HOST, CONFIG].map(|kind| own(lab.get(kind, &before[0]))),
        [
            [false, true, true],
            [false, true, false],
            [false, true, false],
        ],
    );
    let node = || SHARED.get(NODE, &lab.node_of(&before[0]));
    eventually(|| own(node()), [false, true, false]);
    assert!(
        items(&node()["spec"]["taints"])
            .all(|taint| !text(&taint["key"]).contains("cluster.x-k8s.io"))
    );
    lab.await_rollout();
    assert_eq!(lab.names(MACHINE), before);
    lab.assert_settled();
}

#[test]
fn a_deleted_deployment_leaves_only_its_templates() {
    let lab = Lab::new("deleted");
    lab.deploy(2, json!({}));
    lab.delete(DEPLOYMENT, "md");
    eventually(
        || [DEPLOYMENT, SET, MACHINE, HOST, CONFIG, HOST_TEMPLATE].map(|kind| lab.list(kind).len()),
        [0, 0, 0, 0, 0, 3],
    );
}

#[test]
fn r340_r3417_a_machine_being_deleted_holds_its_place() {
    let lab = Lab::new("slow");
    lab.deploy(3, bounds(0, 1));
    let old = lab.names(MACHINE);
    old.iter()
        .for_each(|machine| lab.annotate(HOST, machine, "hold", Some("")));
    lab.switch_to("large");
    lab.await_reason(
        MACHINE,
        &old[0],
        "Deleting",
        "WaitingForInfrastructureDeletion",
    );
    lab.assert_settled();
    assert_eq!(lab.names(MACHINE), old);
    let taints = SHARED.get(NODE, &format!("slow-{}", old[1]))["spec"]["taints"].to_string();
    assert!(taints.contains("outdated-revision"), "{taints}");
    old.iter()
        .for_each(|machine| lab.annotate(HOST, machine, "hold", None));
    lab.await_rollout();
}

#[test]
fn r8629_r3568_a_paused_rollout_still_heals_and_scales() {
    let lab = Lab::new("pauses");
    lab.deploy(2, json!({}));
    lab.switch_to("broken");
    eventually(|| lab.sizes(), ["broken", "small", "small"]);
    lab.command(&["rollout", "pause", "md"]).succeeded();
    assert!(
        lab.await_reason(DEPLOYMENT, "md", "RolloutPaused", "SpecPaused")
            .contains("only the rollout")
    );
    lab.switch_to("large");
    let small = || {
        lab.list(HOST)
            .into_iter()
            .find(|host| host["spec"]["size"] == "small")
            .map(|host| name(&host).to_owned())
            .unwrap()
    };
    let victim = small();
    // One that goes within moments of its creation may be replaced under the same name.
    let uid = || lab.get(MACHINE, &victim)["metadata"]["uid"].take();
    let old = uid();
    lab.delete(MACHINE, &victim);
    eventually(
        || (uid() == old, lab.sizes().join(" ")),
        (false, "broken small small".to_owned()),
    );
    lab.edit(replicas(5));
    eventually(
        || lab.sizes().join(" "),
        "broken broken small small small small",
    );
}

#[test]
fn r4473_a_full_pause_stops_everything_until_it_is_resumed() {
    let lab = Lab::new("frozen");
    lab.deploy(2, json!({}));
    lab.command(&["rollout", "pause", "--full", "md"])
        .succeeded();
    lab.names(SET).iter().for_each(|set| {
        assert!(
            lab.await_reason(SET, set, "Paused", "Paused")
                .contains("may be stale")
        );
    });
    lab.switch_to("large");
    lab.edit(replicas(3));
    lab.delete(MACHINE, &lab.names(MACHINE)[0]);
    eventually(|| lab.list(MACHINE).len(), 1);
    lab.assert_settled();
    assert_eq!(lab.list(MACHINE).len(), 1);

    lab.command(&["rollout", "resume", "md"]).succeeded();
    eventually(|| lab.sizes(), ["large"; 3]);
}

#[test]
fn r12551_rollout_after_makes_exactly_one_set() {
    let lab = Lab::new("after");
    lab.deploy(1, json!({}));
    let before = lab.names(MACHINE);
    let sets = lab.watch(SET);
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2);
    lab.edit(json!({ "spec": { "rollout": { "after": soon.strftime("%FT%TZ").to_string() } } }));
    wait_until("a new Machine", || lab.get(MACHINE, &before[0]).is_null());
    lab.await_rollout();
    lab.assert_settled();
    assert_eq!(
        sets.drain().filter(|seen| seen.change == "ADDED").count(),
        2
    );
    assert_eq!(
        lab.get(DEPLOYMENT, "md")["metadata"]["annotations"]["machinedeployment.clusters.x-k8s.io/revision"],
        "2"
    );
}

#[test]
fn on_delete_replaces_only_a_machine_that_is_deleted() {
    let (lab, old) = half_rolled_on_delete("on-delete");
    lab.assert_settled();
    assert!(
        old[1..]
            .iter()
            .all(|machine| lab.names(MACHINE).contains(machine))
    );
}

/// Three Machines of which the first has been replaced, and the names of the original three.
fn half_rolled_on_delete(name: &str) -> (Lab, Vec<String>) {
    let lab = Lab::new(name);
    lab.deploy(
        3,
        json!({ "spec": { "rollout": { "strategy": { "type": "OnDelete" } } } }),
    );
    let old = lab.names(MACHINE);
    lab.switch_to("large");
    lab.await_reason(DEPLOYMENT, "md", "RollingOut", "RollingOut");
    lab.assert_settled();
    lab.delete(MACHINE, &old[0]);
    eventually(|| lab.sizes(), ["large", "small", "small"]);
    // A host is made before its Machine.
    wait_until("the new Machine", || {
        let machines = lab.names(MACHINE);
        machines.len() == 3 && !machines.contains(&old[0])
    });
    (lab, old)
}

/// autoscaler#8494: the new set would not have been upstream's choice.
#[test]
fn a_marked_machine_goes_first_whichever_set_has_it() {
    let (lab, old) = half_rolled_on_delete("marked");
    let new = lab
        .names(MACHINE)
        .into_iter()
        .find(|machine| !old.contains(machine))
        .unwrap();
    lab.annotate(
        MACHINE,
        &new,
        "cluster.x-k8s.io/delete-machine",
        Some("yes"),
    );
    lab.assert_settled();
    lab.patch(DEPLOYMENT, "md/scale", replicas(2));
    eventually(|| lab.names(MACHINE), &old[1..]);
}

#[test]
fn a_lone_set_is_adopted_whole_and_a_stray_machine_released() {
    let lab = Lab::new("adoption");
    let selecting = json!({ "spec": { "selector": { "matchLabels": { "pool": "a" } }, "template": { "metadata": { "labels": { "pool": "a" } } } } });
    lab.create(
        SET,
        merged(
            merged(deployment("lone", 2), selecting.clone()),
            json!({ "metadata": { "labels": { "pool": "a" } } }),
        ),
    );
    eventually(
        || lab.get(SET, "lone")["status"]["availableReplicas"].take(),
        2,
    );
    let before = lab.names(MACHINE);
    lab.deploy(2, selecting);
    assert_eq!(lab.names(MACHINE), before);
    let owner = || lab.get(MACHINE, &before[0])["metadata"]["ownerReferences"][0]["kind"].clone();
    lab.patch(
        MACHINE,
        &before[0],
        json!({ "metadata": { "labels": { "pool": "b" } } }),
    );
    eventually(|| (owner(), lab.list(MACHINE).len()), (json!("Cluster"), 3));
    lab.await_rollout();
    lab.patch(
        MACHINE,
        &before[0],
        json!({ "metadata": { "labels": { "pool": "a" } } }),
    );
    eventually(|| lab.list(MACHINE).len(), 2);
}

#[test]
fn remediation_keeps_to_max_in_flight() {
    let lab = Lab::new("remediation");
    lab.deploy(
        3,
        json!({ "spec": { "remediation": { "maxInFlight": 1 } } }),
    );
    let old = lab.names(MACHINE);
    for machine in &old[..2] {
        lab.annotate(HOST, machine, "hold", Some(""));
        wait_until("the health check's verdict to be stored", || {
            let mut stored = lab.get(MACHINE, machine);
            let failed = |kind| json!({ "type": kind, "status": "False", "reason": "Sick", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" });
            stored["status"]["conditions"]
                .as_array_mut()
                .unwrap()
                .extend(["HealthCheckSucceeded", "OwnerRemediated"].map(failed));
            lab.call(
                "PUT",
                &lab.path(MACHINE, &format!("{machine}/status")),
                &stored,
            )
            .is_ok()
        });
    }
    lab.await_reason(DEPLOYMENT, "md", "Remediating", "Remediating");
    lab.assert_settled();
    assert_eq!(
        lab.list(MACHINE)
            .iter()
            .filter(|machine| !machine["metadata"]["deletionTimestamp"].is_null())
            .count(),
        1
    );
    old[..2]
        .iter()
        .for_each(|machine| lab.annotate(HOST, machine, "hold", None));
    eventually(
        || {
            lab.names(MACHINE)
                .into_iter()
                .filter(|machine| old.contains(machine))
                .collect::<Vec<_>>()
        },
        &old[2..],
    );
    lab.await_rollout();
}

#[test]
fn a_bad_object_is_refused_or_becomes_a_condition_and_touches_no_machine() {
    let lab = Lab::new("invalid");
    lab.deploy(1, json!({}));
    let good = lab.get(DEPLOYMENT, "md")["spec"].take();
    let before = lab.names(MACHINE);
    for (fault, cause, is_in_our_crd) in [
        (bounds(0, 0), "cannot both be 0", true),
        (bounds("some", 0), "percentage", true),
        (
            machine_spec(&json!({ "version": "latest" })),
            "version",
            true,
        ),
        (
            machine_spec(&json!({ "clusterName": "other" })),
            "clusterName",
            true,
        ),
        (
            json!({ "spec": { "machineNaming": { "template": "fixed" } } }),
            "{{ .random }}",
            true,
        ),
        (
            json!({ "spec": { "selector": { "matchLabels": { "a": "b" } } } }),
            "does not match",
            false,
        ),
    ] {
        let outcome = lab.try_patch(DEPLOYMENT, "md", merged(fault, replicas(3)));
        assert_eq!(
            outcome.is_err(),
            is_in_our_crd && upstreams_crds().is_none(),
            "{cause}: {outcome:?}"
        );
        let message = outcome.map_or_else(
            |refusal| refusal.message,
            |_| lab.await_reason(DEPLOYMENT, "md", "Stalled", "InvalidSpec"),
        );
        assert!(message.contains(cause), "{message}");
        wait_until("the repair", || {
            let mut stored = lab.get(DEPLOYMENT, "md");
            stored["spec"] = good.clone();
            lab.call("PUT", &lab.path(DEPLOYMENT, "md"), &stored)
                .is_ok()
        });
        eventually(
            || condition(&lab.get(DEPLOYMENT, "md"), "Stalled").clone(),
            Value::Null,
        );
        assert_eq!(lab.names(MACHINE), before);
    }
    lab.wait_for_event("md", "InvalidSpec");
}
