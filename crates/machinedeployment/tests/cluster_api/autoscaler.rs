//! The real cluster-autoscaler scales a held deployment beside the real manager.
//!
//! It needs Pods and a whole API, which a cluster in the development provider's memory lacks. So the provider is the
//! simulated one, whose Nodes are in the management cluster.

use trimtab_lab::provider::*;

use super::{
    scenarios::{Fleet, Safeguards, manual},
    *,
};

/// A Cluster `c` that counts as provisioned and initialised.
fn create_cluster(ns: &Client) {
    let initialised = json!({ "initialization": { "controlPlaneInitialized": true }, "externalManagedControlPlane": true });
    let endpoint = json!({ "host": "127.0.0.1", "port": 1 });
    ns.create(
        CONTROL_PLANE,
        json!({ "metadata": { "name": "c" }, "status": initialised }),
    );
    let spec = json!({ "controlPlaneRef": reference(CONTROL_PLANE, "c"), "controlPlaneEndpoint": endpoint });
    ns.create(
        CLUSTER,
        json!({ "metadata": { "name": "c" }, "spec": spec }),
    );
}

/// Gives each Node room for one of [`pod`], as its kubelet would report.
fn report_capacity(cluster: &Cluster) {
    let room = json!({ "cpu": "1", "memory": "1Gi", "pods": "10" });
    for node in cluster
        .list(NODE)
        .iter()
        .filter(|it| it["status"]["capacity"].is_null())
    {
        let status = json!({ "status": { "capacity": room, "allocatable": room } });
        let _ = cluster.try_patch(NODE, &format!("{}/status", name(node)), status);
        // The Node controller would take this off.
        let mut taints: Vec<_> = items(&node["spec"]["taints"]).cloned().collect();
        taints.retain(|taint| taint["key"] != "node.kubernetes.io/not-ready");
        let _ = cluster.try_patch(NODE, name(node), json!({ "spec": { "taints": taints } }));
    }
}

fn pod(name: &str, more: Value) -> Value {
    let container =
        json!({ "name": "app", "image": "app", "resources": { "requests": { "cpu": "900m" } } });
    merged(
        json!({ "metadata": { "name": name }, "spec": { "containers": [container] } }),
        more,
    )
}

#[test]
fn safeguards_leave_a_held_deployment_to_the_autoscaler() {
    network::in_private_network(|| {
        let mut management = Management::start(true);
        management.run(Program::Manager, &[]);
        install_provider(&management);
        let kubeconfig = super::safeguards::install_chart(&management);
        let ns = management.new_namespace("fleet");
        create_cluster(&ns);
        let _provider = Provider::start(&management, &ns);
        let fleet = Fleet {
            cluster: &management,
            ns: &ns,
            deployment: deployment("", 0),
            template_kind: HOST_TEMPLATE,
            nodes: management.within(""),
            sicken: &|_| unreachable!("no Machine is made sick"),
            safeguards: Safeguards::stopped(kubeconfig, "fleet"),
        };
        fleet.safeguards.start();
        let bound = |end| format!("cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size");
        let bounds =
            json!({ "metadata": { "annotations": { bound("min"): "1", bound("max"): "3" } } });
        fleet.guard("scaled", manual()).deploy("md", 1, bounds);
        fleet.switch("md", "large");
        fleet.await_reason("md", "AwaitingApproval");
        report_capacity(&management);

        let first = fleet.children(MACHINE, "md").remove(0);
        ns.create(
            POD,
            pod(
                "busy",
                json!({ "spec": { "nodeName": first["status"]["nodeRef"]["name"] } }),
            ),
        );
        let no_room =
            json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
        ns.create(
            POD,
            pod("pending", json!({ "status": { "conditions": [no_room] } })),
        );
        let mut command = Command::new(find("cluster-autoscaler"));
        command
            .arg("--kubeconfig")
            .arg(management.kubeconfig("autoscaler"))
            .args([
                "--cloud-provider=clusterapi",
                "--node-group-auto-discovery=clusterapi:namespace=fleet",
                "--leader-elect=false",
                "--address=127.0.0.1:0",
                "--scan-interval=1s",
                "--scale-down-unneeded-time=3s",
                "--scale-down-delay-after-add=3s",
                "--unremovable-node-recheck-timeout=3s",
                "--node-delete-delay-after-taint=1s",
            ]);
        let autoscaler = Child::spawn(&mut command);
        let await_size = |sets: &str| {
            autoscaler.wait_until(sets, || {
                report_capacity(&management);
                fleet.sets("md") == [sets]
            });
        };
        await_size("small 2/2");
        ns.delete(POD, "pending");
        await_size("small 1/1");
        assert_eq!(sorted_names(&fleet.children(MACHINE, "md")), [name(&first)]);
        fleet.await_reason("md", "AwaitingApproval");
    });
}
