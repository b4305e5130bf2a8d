//! What a deletion does not wait for.

use trimtab_lab::proxy::{Fault, Meddler};

use super::*;

/// Deploys one Machine, and returns its name and its Node's.
fn one_machine(lab: &Lab, deletion: &Value) -> (String, String) {
    lab.deploy(1, machine_spec(&json!({ "deletion": deletion })));
    let machine = lab.names(MACHINE).remove(0);
    let node = lab.node_of(&machine);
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

#[test]
fn a_pod_that_is_gone_before_its_eviction_is_not_waited_for() {
    let lab = Lab::new("vanished");
    let meddler = Meddler::start(&SHARED, |_, url| {
        if url.contains("/eviction") {
            Fault::Refuse(404, 0)
        } else {
            Fault::None
        }
    });
    lab.reach_workload_at(&meddler.url);
    let (_, node) = one_machine(&lab, &Value::Null);
    lab.create(POD, fixtures::pod("listed", "web", &node, "10.1.0.1"));
    lab.edit(replicas(0));
    eventually(|| lab.list(MACHINE).len(), 0);
}

#[test]
fn of_two_nodes_with_one_provider_id_the_recorded_one_is_drained_and_deleted() {
    let lab = Lab::new("twins");
    let (machine, node) = one_machine(&lab, &Value::Null);
    let id = lab.get(MACHINE, &machine)["spec"]["providerID"].take();
    SHARED.create(
        NODE,
        json!({ "metadata": { "name": "a-twin" }, "spec": { "providerID": id } }),
    );
    lab.await_reason(MACHINE, &machine, "NodeReady", "NodeAmbiguous");
    lab.create(POD, fixtures::pod("web", "web", &node, "10.1.0.1"));
    lab.edit(replicas(0));
    wait_until("the eviction", || is_deleting(&lab.get(POD, "web")));
    lab.delete(POD, "web");
    eventually(|| lab.list(MACHINE).len(), 0);
    assert_eq!(SHARED.get(NODE, &node), Value::Null);
    let twin = SHARED.get(NODE, "a-twin")["spec"].take();
    assert_eq!(twin["providerID"], id);
    assert!(twin["unschedulable"].is_null());
}

#[test]
fn an_attachment_that_has_failed_is_not_waited_for() {
    let lab = Lab::new("attachments");
    let (machine, node) = one_machine(&lab, &Value::Null);
    let kind = Kind::new("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments");
    for (volume, attached) in [("failed", false), ("working", true)] {
        let spec = json!({ "attacher": "example.com", "nodeName": node, "source": { "persistentVolumeName": volume } });
        SHARED.create(kind, json!({ "metadata": { "name": volume }, "spec": spec, "status": { "attached": attached } }));
    }
    lab.edit(replicas(0));
    let message = lab.await_reason(MACHINE, &machine, "Deleting", "WaitingForVolumeDetach");
    assert_eq!(message, "waiting for 1 volumes to detach, such as working");
    SHARED.delete(kind, "working");
    eventually(|| lab.list(MACHINE).len(), 0);
}
