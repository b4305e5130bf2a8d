//! What providers and users of Cluster API v1.14 count on.

use super::*;

/// Gives the Cluster a control plane that is to run v1.33.0.
fn add_control_plane(lab: &Lab, status: &Value) {
    let spec = json!({ "version": "v1.33.0" });
    lab.create(
        CONTROL_PLANE,
        json!({ "metadata": { "name": "c" }, "spec": spec, "status": status }),
    );
    let spec = json!({ "controlPlaneRef": reference(CONTROL_PLANE, "c") });
    lab.patch(CLUSTER, "c", json!({ "spec": spec }));
    wait_until("its owner", || {
        owner_kinds(&lab.get(CONTROL_PLANE, "c")) == ["Cluster"]
    });
}

fn count(version: &str, replicas: usize) -> Value {
    json!({ "version": version, "replicas": replicas })
}

#[test]
fn a_control_plane_that_reports_only_its_list_of_versions_gets_workers() {
    let lab = Lab::whole("versions");
    let upgrading = json!([count("v1.32.9", 1), count("v1.33.0", 2)]);
    add_control_plane(&lab, &json!({ "versions": upgrading }));
    lab.create(DEPLOYMENT, deployment("md", 2));
    let message = lab.await_reason(DEPLOYMENT, "md", "Stalled", "MachineSetStalled");
    assert!(message.contains("is upgrading"), "{message}");
    assert_eq!(lab.names(MACHINE), [""; 0]);

    // A managed control plane has no replicas to count.
    let upgraded = json!([{ "version": "v1.33.0" }]);
    let status = json!({ "status": { "versions": upgraded } });
    lab.patch(CONTROL_PLANE, "c/status", status);
    lab.await_rollout();

    lab.assert_settled();
}

#[test]
fn the_kubelets_versions_are_counted_up_to_the_cluster() {
    let lab = Lab::whole("counted");
    let upgraded = json!([{ "version": "v1.33.0" }]);
    add_control_plane(&lab, &json!({ "versions": upgraded }));
    lab.deploy(2, json!({}));
    let machine = lab.names(MACHINE).remove(0);
    let older = json!({ "status": { "nodeInfo": { "kubeletVersion": "v1.9.0" } } });
    SHARED.patch(NODE, &format!("{}/status", lab.node_of(&machine)), older);
    eventually(
        || lab.get(MACHINE, &machine)["status"]["nodeInfo"]["kubeletVersion"].take(),
        "v1.9.0",
    );
    let workers = json!([count("v1.9.0", 1), count("v1.33.0", 1)]);
    let reported = || {
        let cluster = lab.get(CLUSTER, "c");
        json!([
            lab.list(SET)[0]["status"]["versions"],
            lab.get(DEPLOYMENT, "md")["status"]["versions"],
            cluster["status"]["workers"]["versions"],
            cluster["status"]["controlPlane"]["versions"],
        ])
    };
    // Cluster API v1.13's CRDs have no such lists, and its manager does not look at the kubelet.
    let crd = SHARED.get(CRD, "machinesets.cluster.x-k8s.io");
    let (lists, reason) = if crd["spec"]["versions"]
        .to_string()
        .contains(r#""versions":"#)
    {
        (json!([workers, workers, workers, upgraded]), "Updating")
    } else {
        (json!([null, null, null, null]), "UpToDate")
    };
    eventually(reported, lists);
    lab.await_reason(MACHINE, &machine, "UpToDate", reason);
    lab.assert_settled();
}

#[test]
fn a_bootstrap_template_can_skip_a_preflight_check() {
    let lab = Lab::whole("skipping");
    add_control_plane(&lab, &Value::Null);
    lab.create(DEPLOYMENT, deployment("md", 1));
    let message = lab.await_reason(DEPLOYMENT, "md", "Stalled", "MachineSetStalled");
    assert!(message.contains("is provisioning"), "{message}");
    lab.annotate(
        CONFIG_TEMPLATE,
        "join",
        "machineset.cluster.x-k8s.io/skip-preflight-checks",
        Some("ControlPlaneIsStable"),
    );
    lab.await_rollout();
}

#[test]
fn a_drain_ends_once_the_providers_machine_is_going_or_gone() {
    let lab = Lab::new("lost-host");
    lab.deploy(2, json!({}));
    let machines = lab.names(MACHINE);
    let budget = Kind::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
    let spec = json!({ "minAvailable": 2, "selector": { "matchLabels": { "app": "web" } } });
    let status = json!({ "observedGeneration": 1, "currentHealthy": 2, "desiredHealthy": 2, "expectedPods": 2, "disruptionsAllowed": 0 });
    lab.create(
        budget,
        json!({ "metadata": { "name": "web" }, "spec": spec, "status": status }),
    );
    for machine in &machines {
        let node = lab.node_of(machine);
        lab.create(POD, fixtures::pod(machine, "web", &node, "10.1.0.1"));
        let attached = json!({ "volumesAttached": [{ "name": "disk", "devicePath": "" }] });
        SHARED.patch(
            NODE,
            &format!("{node}/status"),
            json!({ "status": attached }),
        );
    }
    let [gone, going] = [&machines[0], &machines[1]];
    lab.delete(HOST, gone);
    lab.await_reason(MACHINE, gone, "InfrastructureReady", "DoesNotExist");
    lab.edit(replicas(0));
    eventually(|| lab.names(MACHINE), [&**going]);

    let message = lab.await_reason(MACHINE, going, "Deleting", "DrainingNode");
    assert!(message.contains("disruption budget"), "{message}");
    lab.annotate(HOST, going, "hold", Some(""));
    lab.delete(HOST, going);
    lab.await_reason(
        MACHINE,
        going,
        "Deleting",
        "WaitingForInfrastructureDeletion",
    );
    lab.annotate(HOST, going, "hold", None);
    eventually(|| lab.list(MACHINE).len(), 0);
    for machine in &machines {
        assert_eq!(SHARED.get(NODE, &lab.node_of(machine)), Value::Null);
        assert!(!is_deleting(&lab.get(POD, machine)));
    }
}

#[test]
fn a_sick_old_machine_under_on_delete_says_that_nothing_will_replace_it() {
    let lab = Lab::whole("unhealed");
    let on_delete = json!({ "spec": { "rollout": { "strategy": { "type": "OnDelete" } } } });
    lab.deploy(1, on_delete);
    let machine = lab.names(MACHINE).remove(0);
    lab.switch_to("large");
    lab.await_reason(MACHINE, &machine, "UpToDate", "NotUpToDate");
    lab.create(HEALTH_CHECK, health_check("check", "c", "md"));
    report_ready(&SHARED, &lab.node_of(&machine), "False");
    let why = lab.await_reason(MACHINE, &machine, "OwnerRemediated", "CannotBeRemediated");
    assert!(
        why.contains("nothing will replace it") && why.contains("OnDelete"),
        "{why}"
    );
    eventually(
        || condition(&lab.get(DEPLOYMENT, "md"), "Remediating")["message"].clone(),
        format!("1 Machines have failed their health check. Machine {machine}: {why}"),
    );
    lab.assert_settled();
    assert_eq!(lab.sizes(), ["small"]);

    lab.delete(MACHINE, &machine);
    eventually(|| lab.sizes(), ["large"]);
}
