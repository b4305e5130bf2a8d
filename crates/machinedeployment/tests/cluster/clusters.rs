//! A Cluster with a control plane provider, which the tests play, and one without.

use super::*;

const KUBEADM_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

fn held(name: &str) -> Value {
    json!({ "metadata": { "name": name, "finalizers": ["example.com/hold"] } })
}

fn release(lab: &Lab, kind: Kind, name: &str) {
    lab.patch(kind, name, json!({ "metadata": { "finalizers": null } }));
}

/// Gives the Cluster an infrastructure cluster and a control plane, both called `c`.
fn add_providers(lab: &Lab) {
    lab.create(SITE, held("c"));
    lab.create(CONTROL_PLANE, merged(held("c"), replicas(3)));
    lab.patch(CLUSTER, "c", json!({ "spec": { "infrastructureRef": reference(SITE, "c"), "controlPlaneRef": reference(CONTROL_PLANE, "c") } }));
    for kind in [SITE, CONTROL_PLANE] {
        wait_until("its owner", || {
            owner_kinds(&lab.get(kind, "c")) == ["Cluster"]
        });
    }
}

#[test]
fn a_cluster_copies_what_its_providers_report_and_counts_its_machines() {
    let lab = Lab::whole("provided");
    add_providers(&lab);
    eventually(
        || lab.get(CLUSTER, "c")["status"]["phase"].take(),
        "Provisioning",
    );
    let endpoint = json!({ "host": "api.example.com", "port": 443 });
    let domains = json!([{ "name": "west" }, { "name": "east", "controlPlane": true }]);
    lab.patch(SITE, "c/status", json!({ "status": { "initialization": { "provisioned": true }, "failureDomains": domains } }));
    lab.patch(
        CONTROL_PLANE,
        "c",
        json!({ "spec": { "controlPlaneEndpoint": endpoint } }),
    );
    let status = json!({ "initialization": { "controlPlaneInitialized": true }, "replicas": 3, "availableReplicas": 2 });
    lab.patch(CONTROL_PLANE, "c/status", json!({ "status": status }));
    lab.deploy(2, json!({}));
    eventually(
        || lab.get(CLUSTER, "c")["status"]["workers"]["availableReplicas"].take(),
        2,
    );
    lab.await_reason(CLUSTER, "c", "Available", "Available");
    let cluster = lab.get(CLUSTER, "c");
    assert_eq!(cluster["spec"]["controlPlaneEndpoint"], endpoint);
    assert_eq!(cluster["status"]["phase"], "Provisioned");
    assert_eq!(
        cluster["status"]["failureDomains"],
        json!([domains[1], domains[0]])
    );
    assert_eq!(
        cluster["status"]["controlPlane"],
        json!({ "desiredReplicas": 3, "replicas": 3, "availableReplicas": 2 })
    );
    lab.assert_settled();

    let lost = json!([{ "type": "Available", "status": "False", "message": "etcd has no quorum" }]);
    lab.patch(
        CONTROL_PLANE,
        "c/status",
        json!({ "status": { "conditions": lost } }),
    );
    assert!(
        lab.await_reason(CLUSTER, "c", "Available", "NotAvailable")
            .contains("etcd has no quorum")
    );
}

#[test]
fn a_cluster_goes_after_its_workers_its_control_plane_and_its_infrastructure_in_that_order() {
    let lab = Lab::whole("teardown");
    add_providers(&lab);
    lab.deploy(1, json!({}));
    let host = lab.names(HOST).remove(0);
    lab.annotate(HOST, &host, "hold", Some(""));
    let deleting = || [CONTROL_PLANE, SITE].map(|kind| is_deleting(&lab.get(kind, "c")));
    lab.delete(CLUSTER, "c");
    lab.await_reason(
        MACHINE,
        &host,
        "Deleting",
        "WaitingForInfrastructureDeletion",
    );
    lab.await_reason(CLUSTER, "c", "Deleting", "WaitingForWorkersDeletion");
    assert_eq!(deleting(), [false, false]);
    lab.annotate(HOST, &host, "hold", None);
    lab.await_reason(CLUSTER, "c", "Deleting", "WaitingForControlPlaneDeletion");
    assert_eq!(deleting(), [true, false]);
    release(&lab, CONTROL_PLANE, "c");
    lab.await_reason(CLUSTER, "c", "Deleting", "WaitingForInfrastructureDeletion");
    assert!(is_deleting(&lab.get(SITE, "c")));
    release(&lab, SITE, "c");
    eventually(|| lab.get(CLUSTER, "c"), Value::Null);
}

#[test]
fn without_a_control_plane_provider_a_kubeconfig_that_works_is_made() {
    let lab = Lab::whole("bare");
    create_bare_cluster(&SHARED, &lab, "bare");
    lab.await_reason(CLUSTER, "bare", "RemoteConnectionProbe", "ProbeSucceeded");
    let secret = lab.get(SECRET, "bare-kubeconfig");
    assert_eq!(secret["type"], "cluster.x-k8s.io/secret");
    assert_eq!(
        secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"],
        "bare"
    );
    assert_eq!(owner_kinds(&secret), ["Cluster"]);
}

/// Makes a Machine as the kubeadm control plane provider does, and waits for its Node.
fn control_plane_machine(lab: &Lab, name: &str) {
    let owner = |kind: &str, controller| json!([{ "apiVersion": CONTROL_PLANE.api_version, "kind": kind, "name": "c", "uid": "1", "controller": controller }]);
    let expiry = json!({ "machine.cluster.x-k8s.io/certificates-expiry": "2031-02-03T04:05:06Z" });
    for kind in [HOST, CONFIG] {
        lab.create(kind, json!({ "metadata": { "name": name, "annotations": expiry, "ownerReferences": owner(CONTROL_PLANE.name, false) } }));
    }
    let metadata = json!({
        "name": name,
        "labels": { "cluster.x-k8s.io/control-plane": "" },
        "annotations": { KUBEADM_HOOK: "" },
        "ownerReferences": owner("KubeadmControlPlane", true),
    });
    let spec = json!({ "clusterName": "c", "bootstrap": { "configRef": reference(CONFIG, name) }, "infrastructureRef": reference(HOST, name) });
    lab.create(MACHINE, json!({ "metadata": metadata, "spec": spec }));
    lab.await_reason(MACHINE, name, "Available", "Available");
}

#[test]
fn a_control_plane_machine_owns_its_clones_reports_its_expiry_and_is_drained_once() {
    let lab = Lab::whole("kubeadm");
    add_providers(&lab);
    for name in ["first", "second"] {
        control_plane_machine(&lab, name);
    }
    assert_eq!(
        lab.get(MACHINE, "first")["status"]["certificatesExpiryDate"],
        "2031-02-03T04:05:06Z"
    );
    assert_eq!(owner_kinds(&lab.get(HOST, "first")), ["Machine"]);

    lab.delete(MACHINE, "first");
    lab.await_reason(MACHINE, "first", "Deleting", "WaitingForPreTerminateHook");
    assert_eq!(
        SHARED.get(NODE, "kubeadm-first")["spec"]["unschedulable"],
        true
    );
    lab.create(
        POD,
        fixtures::pod("late", "web", "kubeadm-first", "10.1.0.1"),
    );
    lab.annotate(MACHINE, "first", KUBEADM_HOOK, None);
    eventually(|| lab.names(MACHINE), ["second"]);
    assert!(is_living(&lab.get(POD, "late")));

    // With the last one its API server goes, so its Node is left.
    lab.delete(MACHINE, "second");
    lab.await_reason(MACHINE, "second", "Deleting", "WaitingForPreTerminateHook");
    let node = SHARED.get(NODE, "kubeadm-second");
    assert!(
        node.is_object() && node["spec"]["unschedulable"].is_null(),
        "{node}"
    );
}
