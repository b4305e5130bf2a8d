//! What Cluster API's real programs do, played here without them.

use trimtab_lab::proxy::{Fault, Meddler};

use super::*;

const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/backup";

#[test]
fn a_workload_cluster_that_indents_its_watch_events_is_read() {
    let lab = Lab::new("indented");
    let meddler = Meddler::start(&SHARED, |_, _| Fault::Indent);
    lab.reach_workload_at(&meddler.url);
    lab.deploy(1, json!({}));
    lab.switch_to("large");
    lab.await_rollout();
    assert_eq!(lab.sizes(), ["large"]);
}

#[test]
fn a_workload_cluster_that_cannot_be_read_shows_in_a_condition_and_a_metric() {
    let lab = Lab::whole("unreadable");
    lab.await_reason(CLUSTER, "c", "RemoteConnectionProbe", "ProbeSucceeded");
    let meddler = Meddler::start(&SHARED, |_, _| Fault::Garble(|_| "<html>".into()));
    lab.reach_workload_at(&meddler.url);
    assert!(
        lab.await_reason(CLUSTER, "c", "RemoteConnectionProbe", "ProbeFailed")
            .contains("nodes")
    );
    eventually(
        || {
            lab.trimtab.count(
                "trimtab_machinedeployment_workload_clusters",
                &[r#"state="unreadable""#],
            )
        },
        1,
    );
}

#[test]
fn fields_that_the_installed_crds_prune_are_neither_written_nor_needed() {
    let cluster = start_cluster();
    let deletion = "/deletion/properties";
    for (kind, parent, field) in [
        (DEPLOYMENT, "", "versions"),
        (SET, "", "versions"),
        (MACHINE, deletion, "waitForPreDrainHookStartTime"),
        (MACHINE, deletion, "waitForPreTerminateHookStartTime"),
    ] {
        let crd = format!("{}.cluster.x-k8s.io", kind.plural);
        let mut versions = cluster.get(CRD, &crd)["spec"]["versions"].take();
        let newest = versions.as_array_mut().unwrap().last_mut().unwrap();
        let fields = newest.pointer_mut(&format!(
            "/schema/openAPIV3Schema/properties/status/properties{parent}"
        ));
        fields.unwrap().as_object_mut().unwrap().remove(field);
        cluster.patch(CRD, &crd, json!({ "spec": { "versions": versions } }));
    }
    let lab = Lab::on(&cluster, "pruned", &[]);
    lab.deploy(1, json!({}));
    let machine = lab.names(MACHINE).remove(0);
    let node = lab.node_of(&machine);

    // That release does not compare the kubelet's version either.
    cluster.patch(
        NODE,
        &format!("{node}/status"),
        json!({ "status": { "nodeInfo": { "kubeletVersion": "v1.33.9" } } }),
    );
    eventually(
        || lab.get(MACHINE, &machine)["status"]["nodeInfo"]["kubeletVersion"].take(),
        "v1.33.9",
    );
    assert_eq!(
        condition(&lab.get(MACHINE, &machine), "UpToDate")["status"],
        "True"
    );

    lab.annotate(MACHINE, &machine, HOOK, Some(""));
    lab.edit(replicas(0));
    lab.await_reason(MACHINE, &machine, "Deleting", "WaitingForPreTerminateHook");
    lab.assert_settled_on(&cluster);
    lab.create(POD, fixtures::pod("late", "web", &node, "10.1.0.1"));
    lab.annotate(MACHINE, &machine, HOOK, None);
    eventually(|| lab.list(MACHINE).len(), 0);
    assert!(is_living(&lab.get(POD, "late")));
}

/// Sends `metadata` by server-side apply under one of the manager's field managers, as it passes things down.
fn apply_as(lab: &Lab, manager: &str, kind: Kind, name: &str, metadata: &Value) {
    let object = json!({ "apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata });
    let path = format!("{}?fieldManager={manager}&force=true", lab.path(kind, name));
    let request = http::Request::patch(path).header("content-type", "application/apply-patch+yaml");
    lab.send(
        request.body(object.to_string().into_bytes()).unwrap(),
        DEADLINE,
    )
    .unwrap();
}

const APPLIERS: [(Kind, &str); 4] = [
    (SET, "capi-machinedeployment"),
    (MACHINE, "capi-machineset"),
    (HOST, "capi-machineset-metadata"),
    (CONFIG, "capi-machineset-metadata"),
];

#[test]
fn the_manager_can_remove_what_trimtab_has_passed_down() {
    let lab = Lab::new("handback");
    let metadata = json!({ "labels": { "team": "a" }, "annotations": { HOOK: "" } });
    let spec = json!({ "minReadySeconds": 0 });
    lab.deploy(
        1,
        json!({ "spec": { "template": { "metadata": metadata, "spec": spec } } }),
    );
    for (kind, manager) in APPLIERS {
        wait_until("its fields to be handed over", || {
            lab.list(kind)[0]["metadata"]["managedFields"]
                .to_string()
                .contains(manager)
        });
    }
    lab.trimtab.terminate();
    for (kind, manager) in APPLIERS {
        let name = lab.names(kind).remove(0);
        assert_eq!(lab.get(kind, &name)["metadata"]["labels"]["team"], "a");
        apply_as(&lab, manager, kind, &name, &json!({ "name": name }));
        let object = lab.get(kind, &name);
        let left = [
            &object["metadata"]["labels"]["team"],
            &object["metadata"]["annotations"][HOOK],
            &object["spec"]["minReadySeconds"],
        ];
        assert_eq!(left, [&Value::Null; 3], "{}", kind.name);
    }
}

#[test]
fn trimtab_removes_what_the_manager_has_passed_down_and_nothing_else() {
    let lab = Lab::new("takeover");
    lab.deploy(1, json!({}));
    for (kind, manager) in APPLIERS {
        let name = lab.names(kind).remove(0);
        lab.patch(
            kind,
            &name,
            json!({ "metadata": { "labels": { "users": "own" } } }),
        );
        apply_as(
            &lab,
            manager,
            kind,
            &name,
            &json!({ "labels": { "team": "a" }, "annotations": { HOOK: "" } }),
        );
        let marks = || {
            let metadata = lab.get(kind, &name)["metadata"].take();
            json!([
                metadata["labels"]["team"],
                metadata["annotations"][HOOK],
                metadata["labels"]["users"]
            ])
        };
        eventually(marks, json!([null, null, "own"]));
    }
}

#[test]
fn a_missing_selector_is_defaulted() {
    // Cluster API's own CRDs require the field, and its webhook supplies it.
    let cluster = Cluster::start();
    install(&cluster, "crds/cluster-api");
    let lab = Lab::on(&cluster, "selectorless", &[]);
    for (kind, label) in [(DEPLOYMENT, "deployment-name"), (SET, "set-name")] {
        lab.create(
            kind,
            merged(
                deployment("bare", 1),
                json!({ "spec": { "selector": null } }),
            ),
        );
        eventually(
            || lab.get(kind, "bare")["status"]["availableReplicas"].take(),
            1,
        );
        assert_eq!(
            lab.get(kind, "bare")["spec"]["selector"]["matchLabels"]
                [format!("cluster.x-k8s.io/{label}")],
            "bare"
        );
    }
}

#[test]
fn a_node_gets_the_additional_keys_and_the_interruptible_label() {
    let flags = [
        r"--additional-sync-machine-labels=^example\.com/,^other$",
        "--additional-sync-machine-annotations=note",
    ];
    let lab = Lab::on(&SHARED, "synced", &flags);
    let metadata = json!({ "labels": { "example.com/rack": "7", "private": "x" }, "annotations": { "a-note": "hello" } });
    lab.deploy(
        1,
        json!({ "spec": { "template": { "metadata": metadata } } }),
    );
    let machine = lab.names(MACHINE).remove(0);

    lab.patch(
        HOST,
        &format!("{machine}/status"),
        json!({ "status": { "interruptible": true } }),
    );
    let node = || SHARED.get(NODE, &lab.node_of(&machine))["metadata"].take();
    eventually(
        || node()["labels"].take(),
        json!({ "example.com/rack": "7", "cluster.x-k8s.io/interruptible": "" }),
    );
    assert_eq!(node()["annotations"]["a-note"], "hello");
    assert_eq!(
        node()["annotations"]["cluster.x-k8s.io/taints-from-machine"],
        ""
    );
}

#[test]
fn a_machine_takes_the_failure_domain_that_its_host_has_chosen() {
    let lab = Lab::new("domain");
    lab.deploy(1, json!({}));
    let machine = lab.names(MACHINE).remove(0);
    lab.patch(
        HOST,
        &machine,
        json!({ "spec": { "failureDomain": "east" } }),
    );
    eventually(
        || lab.get(MACHINE, &machine)["spec"]["failureDomain"].take(),
        "east",
    );
}
