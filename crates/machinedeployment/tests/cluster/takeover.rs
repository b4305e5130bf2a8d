//! `check`, and the controllers' same verdict.

use super::*;

fn check(cluster: &Cluster, args: &[&str]) -> Output {
    run(Command::new(BINARY)
        .arg("check")
        .args(args)
        .arg("--kubeconfig")
        .arg(cluster.kubeconfig("person")))
}

#[test]
fn a_cluster_with_an_obstacle_is_left_whole_until_it_has_gone() {
    let cluster = start_cluster();
    let lab = Lab::on(&cluster, "obstacles", &["--controllers=all"]);
    let autoscaled = json!({ "metadata": { "annotations": { "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": "1" } } });
    lab.deploy(1, autoscaled);
    let report = check(&cluster, &[]).succeeded();
    assert!(
        report.contains("Autoscaled") && report.contains("can take over"),
        "{report}"
    );

    let pool = merged(
        deployment("pool", 1),
        json!({ "spec": { "selector": null } }),
    );
    lab.create(MACHINE_POOL, pool);
    let message = lab.await_reason(CLUSTER, "c", "Stalled", "MachinePool");
    let report = check(&cluster, &[]);
    assert!(
        report.code == 1 && report.stdout.contains(&message),
        "{report:?}"
    );
    eventually(
        || {
            lab.trimtab
                .count("trimtab_machinedeployment_unsupported_clusters", &[])
        },
        1,
    );
    lab.edit(replicas(2));
    lab.assert_settled_on(&cluster);
    assert_eq!(lab.list(MACHINE).len(), 1);
    lab.delete(MACHINE_POOL, "pool");
    lab.await_rollout();
    cluster.assert_no_request("person", Request::is_write);
}

#[test]
fn each_obstacle_is_named() {
    let cluster = Cluster::start();
    check(&cluster, &[]).refused_with(2, "clusters.cluster.x-k8s.io is not installed");
    install(&cluster, "crds/cluster-api");
    let lab = Lab::on(&cluster, "each", &["--controllers=all"]);
    lab.patch(
        CLUSTER,
        "c",
        json!({ "spec": { "controlPlaneRef": reference(CONTROL_PLANE, "c") } }),
    );
    let expect = |reason: &str| {
        let message = lab.await_reason(CLUSTER, "c", "Stalled", reason);
        let report = check(&cluster, &[]);
        assert!(
            report.code == 1 && report.stdout.contains(&message),
            "{report:?}"
        );
    };
    // Each obstacle here is reported before those above it.
    cluster.create(CRD, crd(EXTENSION));
    cluster.wait_for_crds();
    cluster.create(EXTENSION, json!({ "metadata": { "name": "hooks" } }));
    expect("RuntimeExtension");

    let pools = "machinepools.cluster.x-k8s.io";
    let webhook = json!({ "conversionReviewVersions": ["v1"], "clientConfig": { "url": "https://127.0.0.1:1/convert" } });
    let mut version = cluster.get(CRD, pools)["spec"]["versions"][0].take();
    version["schema"] = json!({ "openAPIV3Schema": { "type": "object" } });
    cluster.patch(CRD, pools, json!({ "spec": { "versions": [version], "conversion": { "strategy": "Webhook", "webhook": webhook } } }));
    expect("ConversionUnserved");
    let served = check(&cluster, &["--upstream-manager=webhooks-only"]);
    assert!(
        served.code == 1
            && served.stdout.contains("RuntimeExtension")
            && !served.stdout.contains("ConversionUnserved"),
        "{served:?}"
    );

    let versions = [
        merged(version.clone(), json!({ "storage": false })),
        merged(version, json!({ "name": "v1" })),
    ];
    cluster.patch(CRD, pools, json!({ "spec": { "versions": versions, "conversion": { "strategy": "None", "webhook": null } } }));
    expect("UnknownVersion");

    let labels = json!({ "cluster.x-k8s.io/v1beta2": null, "cluster.x-k8s.io/v1": "v1" });
    cluster.patch(
        CRD,
        "simcontrolplanes.controlplane.cluster.x-k8s.io",
        json!({ "metadata": { "labels": labels } }),
    );
    expect("UnknownContract");

    lab.patch(
        CLUSTER,
        "c",
        json!({ "spec": { "topology": { "classRef": { "name": "quick" } } } }),
    );
    expect("ClusterClassTopology");
}
