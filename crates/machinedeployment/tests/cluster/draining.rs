//! What a deletion does not wait for.

use super::*;

/// Deploys one Machine, and returns its name and its Node's.
fn one_machine(lab: &Lab, deletion: &Value) -> (String, String) {
    lab.deploy(1, machine_spec(&json!({ "deletion": deletion })));
    let machine = lab.names(MACHINE).remove(0);
    let node = format!("{}-{machine}", lab.namespace());
    (machine, node)
}

fn attach(node: &str, volumes: &[&str]) {
    let volumes: Vec<_> = volumes
        .iter()
        .map(|name| json!({ "name": name, "devicePath": "" }))
        .collect();
    SHARED.patch(
        NODE,
        &format!("{node}/status"),
        json!({ "status": { "volumesAttached": volumes } }),
    );
}

#[test]
fn timeouts_end_a_drain_and_a_wait_for_volumes_that_never_would() {
    let lab = Lab::new("timeouts");
    let (_, node) = one_machine(
        &lab,
        &json!({ "nodeDrainTimeoutSeconds": 1, "nodeVolumeDetachTimeoutSeconds": 1 }),
    );
    // With no kubelet, an evicted Pod never goes.
    lab.create(POD, fixtures::pod("stuck", "web", &node, "10.1.0.1"));
    attach(&node, &["disk"]);
    lab.edit(replicas(0));
    eventually(|| lab.list(MACHINE).len(), 0);
    assert_eq!(lab.names(POD), ["stuck"]);
}

#[test]
fn an_unreachable_node_has_its_pods_evicted_and_is_not_waited_for() {
    let lab = Lab::new("unreachable");
    let (machine, node) = one_machine(&lab, &Value::Null);
    lab.create(POD, fixtures::pod("stranded", "web", &node, "10.1.0.1"));
    attach(&node, &["disk"]);
    let lost = json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } });
    SHARED.patch(NODE, &format!("{node}/status"), lost);
    eventually(
        || condition(&lab.get(MACHINE, &machine), "NodeReady")["status"].clone(),
        "Unknown",
    );
    lab.edit(replicas(0));
    eventually(|| lab.list(MACHINE).len(), 0);
    assert_eq!(
        lab.get(POD, "stranded")["metadata"]["deletionGracePeriodSeconds"],
        1
    );
}

#[test]
fn the_volume_of_a_spared_pod_is_not_waited_for() {
    let lab = Lab::new("spared");
    let (machine, node) = one_machine(&lab, &Value::Null);
    let agent = json!({
        "metadata": { "labels": { "cluster.x-k8s.io/drain": "skip" } },
        "spec": { "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }] },
    });
    lab.create(
        POD,
        merged(fixtures::pod("agent", "agent", &node, "10.1.0.1"), agent),
    );
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": { "storage": "1Gi" },
        "claimRef": { "namespace": "spared", "name": "data" },
        "csi": { "driver": "example.com", "volumeHandle": "kept" },
    });
    let volume = Kind::new("v1", "PersistentVolume", "persistentvolumes");
    SHARED.create(
        volume,
        json!({ "metadata": { "name": "spared-data" }, "spec": spec }),
    );
    let kept = "kubernetes.io/csi/example.com^kept";
    attach(&node, &[kept, "other"]);
    lab.edit(replicas(0));
    let message = lab.await_reason(MACHINE, &machine, "Deleting", "WaitingForVolumeDetach");
    assert_eq!(message, "waiting for 1 volumes to detach, such as other");
    attach(&node, &[kept]);
    eventually(|| lab.list(MACHINE).len(), 0);
}
