//! Where Trimtab does more than upstream, and what the differential test does not compare.

use super::*;

const TRIGGER: &str = "endpoints.kubernetes.io/last-change-trigger-time";

#[test]
fn an_edited_endpoints_is_put_right_without_a_resync() {
    let lab = Vacant::new("at-once");
    let ns = &lab.ns;
    let _trimtab = lab.trimtab(&["--resync-period=0"]);
    web(ns, &["10.1.0.1"]);
    ns.patch(
        ENDPOINTS,
        "web",
        json!({ "subsets": [{ "addresses": [{ "ip": "10.6.6.6" }], "ports": [{ "port": 1 }] }] }),
    );
    eventually(|| ns.listed("web"), ["10.1.0.1"]);
}

#[test]
fn a_nodes_new_zone_is_published_without_a_resync() {
    let lab = Vacant::new("rezoned");
    let ns = &lab.ns;
    let _trimtab = lab.trimtab(&["--resync-period=0"]);
    web(ns, &["10.1.0.1"]);
    for zone in ["elsewhere", "a"] {
        lab.patch(
            NODE,
            "n1",
            json!({ "metadata": { "labels": { ZONE: zone } } }),
        );
        eventually(|| ns.slices("web")[0]["endpoints"][0]["zone"].clone(), zone);
    }
}

#[test]
fn the_trigger_time_is_the_creation_then_the_readiness_change_then_nothing() {
    let ns = namespace("trigger");
    ns.create(POD, pod("p0", "web", "n1", "10.1.0.1"));
    resync(&ns);
    let created = ns.create(SERVICE, service("web"))["metadata"]["creationTimestamp"].clone();
    let times = || {
        [
            ns.get(ENDPOINTS, "web"),
            ns.slices("web").pop().unwrap_or_default(),
        ]
        .map(|it| it["metadata"]["annotations"][TRIGGER].clone())
    };
    eventually(times, [created.clone(), created]);
    let unready = json!([{ "type": "Ready", "status": "False", "lastTransitionTime": "2099-01-02T03:04:05Z" }]);
    ns.patch(
        POD,
        "p0/status",
        json!({ "status": { "conditions": unready } }),
    );
    eventually(times, ["2099-01-02T03:04:05Z"; 2]);
    ns.patch(
        SERVICE,
        "web",
        json!({ "metadata": { "labels": { "team": "a" } } }),
    );
    eventually(times, [Value::Null, Value::Null]);
}

#[test]
fn foreign_metadata_and_order_are_left_alone() {
    let ns = namespace("foreign");
    web(&ns, &["10.1.0.1", "10.1.0.2"]);
    let slice = ns.slices("web").remove(0);
    let foreign = json!({ "annotations": { "team": "a" }, "finalizers": ["example.com/hold"] });
    assert_no_write(&ns, || {
        let mut subsets = ns.get(ENDPOINTS, "web")["subsets"].take();
        subsets[0]["addresses"].as_array_mut().unwrap().reverse();
        ns.patch(
            ENDPOINTS,
            "web",
            json!({ "metadata": foreign, "subsets": subsets }),
        );
        ns.patch(
            SLICE,
            name(&slice),
            json!({ "metadata": foreign, "endpoints": [slice["endpoints"][1], slice["endpoints"][0]] }),
        );
        let labels = json!({ "kubernetes.io/service-name": "web", MANAGED_BY: "mesh.example.com" });
        ns.create(SLICE, json!({ "metadata": { "name": "mesh", "labels": labels }, "addressType": "IPv4", "endpoints": [] }));
    });
    ns.delete(POD, "p1");
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1"]; 2],
    );
    for object in [ns.get(ENDPOINTS, "web"), ns.get(SLICE, name(&slice))] {
        assert_eq!(
            (
                &object["metadata"]["annotations"]["team"],
                &object["metadata"]["finalizers"]
            ),
            (&json!("a"), &foreign["finalizers"])
        );
        assert!(
            items(&object["metadata"]["managedFields"])
                .any(|entry| entry["manager"] == "trimtab-endpoints")
        );
    }
}

#[test]
fn a_pod_that_cannot_be_published_does_not_stop_its_service() {
    let ns = namespace("unfit");
    web(&ns, &["10.1.0.1"]);
    ns.create(POD, pod("loop", "web", "n1", "127.0.0.1"));
    assert!(
        ns.wait_for_event("web", "InvalidIPAddress")
            .contains(r#"Pod loop is left out: its IP "127.0.0.1" is a loopback"#)
    );
    // From 1.36 the API server refuses leading zeros, but what it stored earlier keeps them.
    let stored = merged(
        pod("unscheduled", "web", "", "010.001.000.002"),
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": "unfit", "uid": "u" }, "spec": { "nodeName": null } }),
    );
    let key = "/registry/pods/unfit/unscheduled".to_owned();
    etcd::put(&SHARED.0.etcd_url(), [(key, stored)]);
    ns.set_ready("p0", false);
    eventually(|| ns.listed("web"), ["10.1.0.2", "10.1.0.1 unready"]);
    eventually(|| ns.published("web"), ["10.1.0.1 unready"]);
}

#[test]
fn an_unparsable_ip_in_storage_is_left_out_with_an_event() {
    let stored = merged(
        pod("bad", "web", "n1", "10.1.0"),
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "namespace": "default", "uid": "u" } }),
    );
    let cluster = Cluster::start_preloaded(Options::default(), |etcd| {
        etcd::put(etcd, [("/registry/pods/default/bad".to_owned(), stored)]);
    });
    cluster.create(NODE, node("n1", "a"));
    let ns = cluster.within("default");
    let _trimtab = Controller::start(BINARY, &cluster.kubeconfig("trimtab"), &[]);
    web(&ns, &["10.1.0.1"]);
    assert_eq!(
        ns.wait_for_event("web", "InvalidIPAddress"),
        r#"Pod bad is left out: its IP "10.1.0" is not an IP address"#
    );
}

#[test]
fn only_at_start_is_an_endpoints_without_a_service_deleted() {
    let lab = Vacant::new("orphans");
    let ns = &lab.ns;
    ns.create(ENDPOINTS, json!({ "metadata": { "name": "orphan" } }));
    ns.create(ENDPOINTS, json!({ "metadata": { "name": "lock", "annotations": { "control-plane.alpha.kubernetes.io/leader": "{}" } } }));
    let trimtab = lab.trimtab(&["--resync-period=500ms"]);
    eventually(|| ns.get(ENDPOINTS, "orphan"), Value::Null);
    ns.create(ENDPOINTS, json!({ "metadata": { "name": "early" } }));
    pass_barrier(ns, "web");
    let syncs = || trimtab.count("trimtab_reconciles_total", &[r#"queue="endpoint""#]);
    let goal = syncs()
        + 2 * [SERVICE, ENDPOINTS]
            .map(|kind| lab.list(kind).len() as u64)
            .iter()
            .sum::<u64>();
    wait_until("two resyncs", || syncs() >= goal);
    assert_eq!(
        ns.list(ENDPOINTS).iter().map(name).collect::<Vec<_>>(),
        ["early", "lock", "web"]
    );
}

#[test]
fn a_terminating_namespace_gets_updates_and_no_retried_create() {
    let ns = namespace("terminating");
    web(&ns, &["10.1.0.1"]);
    SHARED.0.delete(NAMESPACE, "terminating");
    wait_until("creates to be refused", || {
        ns.try_create(CONFIG_MAP, json!({ "metadata": { "generateName": "x" } }))
            .is_err()
    });
    ns.delete(ENDPOINTS, "web");
    ns.set_ready("p0", false);
    eventually(|| ns.published("web"), ["10.1.0.1 unready"]);
    wait_until("a refused create", || {
        writes_in(&SHARED.0, "trimtab", &ns)
            .iter()
            .any(|write| write.code == 403)
    });
    // A failure is logged only after the server has refused.
    resync(&ns);
    assert!(
        !SHARED.1.log().contains("terminating/web"),
        "{}",
        SHARED.1.log()
    );
}

#[test]
fn too_many_addresses_to_mirror_are_reported_and_counted() {
    let lab = Vacant::new("too-many");
    let ns = &lab.ns;
    let trimtab = lab.trimtab(&[
        "--controllers=mirroring",
        "--mirroring-max-endpoints-per-subset=2",
    ]);
    let subset = json!({ "addresses": [{ "ip": "10.9.0.3" }, { "ip": "10.9.0.2" }], "notReadyAddresses": [{ "ip": "10.9.0.1" }] });
    hand_made(ns, json!({ "subsets": [subset] }));
    eventually(|| ns.published("db"), ["10.9.0.2", "10.9.0.3"]);
    assert_eq!(
        ns.wait_for_event("db", "TooManyAddressesToMirror"),
        "1 addresses are not mirrored: a subset gives at most 2"
    );
    assert!(
        trimtab.count(
            "endpoint_slice_mirroring_controller_addresses_skipped_per_sync_sum",
            &[]
        ) > 0
    );
    lab.assert_no_request("too-many", |it| ["pods", "nodes"].contains(&&*it.resource));
}

#[test]
fn upstreams_gauges_follow_the_services() {
    let lab = Vacant::new("gauges");
    let ns = &lab.ns;
    let trimtab = lab.trimtab(&[]);
    trimtab.wait_idle();
    let gauges = || {
        [
            "endpoints_desired",
            "num_endpoint_slices",
            "desired_endpoint_slices",
            "services_count_by_traffic_distribution",
        ]
        .map(|name| trimtab.count(&format!("endpoint_slice_controller_{name}"), &[]))
    };
    let [endpoints, slices, fewest, close] = gauges();
    web(ns, &["10.1.0.1", "10.1.0.2"]);
    ns.patch(
        SERVICE,
        "web",
        json!({ "spec": { "trafficDistribution": "PreferClose" } }),
    );
    eventually(gauges, [endpoints + 2, slices + 1, fewest + 1, close + 1]);
    assert!(
        trimtab.count(
            "endpoint_slice_controller_changes",
            &[r#"operation="create""#]
        ) > 0
    );
    ns.delete(SERVICE, "web");
    eventually(gauges, [endpoints, slices, fewest, close]);
}
