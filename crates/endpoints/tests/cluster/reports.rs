//! Upstream's public bug reports, by their numbers in kubernetes/kubernetes.

use super::*;

#[test]
fn r108077_an_annotation_and_a_stored_resource_version_cause_no_write() {
    let ns = namespace("r108077");
    web(&ns, &["10.1.0.1"]);
    assert_no_write(&ns, || {
        let mut endpoints = ns.get(ENDPOINTS, "web");
        let mut slice = ns.slices("web").remove(0);
        assert!(slice["endpoints"][0]["targetRef"]["resourceVersion"].is_null());
        endpoints["subsets"][0]["addresses"][0]["targetRef"]["resourceVersion"] = "1".into();
        slice["endpoints"][0]["targetRef"]["resourceVersion"] = "1".into();
        ns.patch(ENDPOINTS, "web", json!({ "subsets": endpoints["subsets"] }));
        ns.patch(
            SLICE,
            name(&slice),
            json!({ "endpoints": slice["endpoints"] }),
        );
        ns.patch(
            POD,
            "p0",
            json!({ "metadata": { "annotations": { "note": "x" } } }),
        );
    });
}

#[test]
fn r127370_a_truncated_endpoints_follows_and_loses_its_mark() {
    let lab = Vacant::new("r127370");
    let ns = &lab.ns;
    for number in 0..1002 {
        ns.create(
            POD,
            pod(
                &format!("p{number}"),
                "web",
                "n1",
                &format!("10.{}.{}.1", 10 + number / 100, 100 + number % 100),
            ),
        );
    }
    ns.create(SERVICE, service("web"));
    let trimtab = lab.trimtab(&[]);
    let mark = || {
        ns.get(ENDPOINTS, "web")["metadata"]["annotations"]["endpoints.kubernetes.io/over-capacity"]
            .clone()
    };
    eventually(
        || (ns.listed("web").len(), ns.published("web").len(), mark()),
        (1000, 1002, json!("truncated")),
    );
    ns.set_ready("p1001", false);
    eventually(
        || ns.published("web").pop(),
        Some("10.20.101.1 unready".to_owned()),
    );
    trimtab.wait_idle();
    assert_eq!(
        lab.written()
            .iter()
            .filter(|write| write.resource == "endpoints")
            .count(),
        1,
        "that Pod had been cut"
    );
    for pod in ["p0", "p1", "p2"] {
        ns.delete(POD, pod);
    }
    eventually(|| (ns.listed("web").len(), mark()), (999, Value::Null));
    // One request for them all would time out on a busy machine.
    drop(trimtab);
    (3..1002).for_each(|number| ns.delete(POD, &format!("p{number}")));
}

#[test]
fn r133474_a_headless_service_without_ports_is_written_once() {
    let ns = namespace("r133474");
    ns.create(POD, pod("p0", "web", "n1", "10.1.0.1"));
    ns.create(
        SERVICE,
        merged(
            service("web"),
            json!({ "spec": { "clusterIP": "None", "ports": null } }),
        ),
    );
    eventually(
        || (ns.published("web").len(), ns.listed("web").len()),
        (1, 1),
    );
    assert_eq!(ns.slices("web")[0]["ports"], Value::Null);
    assert_no_write(&ns, || {});
}

#[test]
fn r109414_a_failed_pod_is_in_neither_kind() {
    let ns = namespace("r109414");
    web(&ns, &["10.1.0.1", "10.1.0.2"]);
    ns.patch(
        SERVICE,
        "web",
        json!({ "spec": { "publishNotReadyAddresses": true } }),
    );
    ns.patch(POD, "p0/status", json!({ "status": { "phase": "Failed" } }));
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.2"]; 2],
    );
}

#[test]
fn r107927_a_missing_node_costs_only_its_own_pod() {
    let ns = namespace("r107927");
    web(&ns, &["10.1.0.1"]);
    ns.create(POD, pod("lost", "web", "r107927", "10.1.0.2"));
    assert_eq!(
        ns.wait_for_event("web", "FailedToUpdateEndpointSlices"),
        "Pod lost is left out: its Node r107927 is unknown"
    );
    ns.set_ready("p0", false);
    eventually(|| ns.published("web"), ["10.1.0.1 unready"]);
    eventually(|| ns.listed("web"), ["10.1.0.2", "10.1.0.1 unready"]);
    SHARED.0.create(NODE, node("r107927", "a"));
    eventually(|| ns.published("web"), ["10.1.0.1 unready", "10.1.0.2"]);
}

#[test]
fn r94720_a_recreated_service_gets_slices_of_its_own() {
    let ns = namespace("r94720");
    web(&ns, &["10.1.0.1"]);
    ns.delete(SERVICE, "web");
    let uid = ns.create(SERVICE, service("web"))["metadata"]["uid"].clone();
    eventually(
        || {
            ns.slices("web")
                .iter()
                .map(|it| it["metadata"]["ownerReferences"][0]["uid"].clone())
                .collect::<Vec<_>>()
        },
        [uid],
    );
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1"]; 2],
    );
}

#[test]
fn r85353_a_slice_that_is_edited_deleted_relabelled_or_held_is_restored() {
    let lab = Vacant::new("r85353");
    let ns = &lab.ns;
    let _trimtab = lab.trimtab(&[]);
    web(ns, &["10.1.0.1"]);
    let live = || {
        ns.slices("web")
            .into_iter()
            .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
            .collect::<Vec<_>>()
    };
    let restored = || {
        eventually(
            || {
                live()
                    .iter()
                    .map(|it| describe_endpoint(&it["endpoints"][0]))
                    .collect::<Vec<_>>()
            },
            ["10.1.0.1"],
        );
    };
    ns.patch(
        SLICE,
        name(&live()[0]),
        json!({ "endpoints": [{ "addresses": ["10.6.6.6"] }] }),
    );
    restored();
    ns.delete(SLICE, name(&live()[0]));
    restored();
    ns.patch(
        SLICE,
        name(&live()[0]),
        json!({ "metadata": { "labels": { "kubernetes.io/service-name": null } } }),
    );
    restored();
    ns.patch(
        SLICE,
        name(&live()[0]),
        json!({ "metadata": { "finalizers": ["example.com/hold"] } }),
    );
    ns.delete(SLICE, name(&live()[0]));
    restored();
}

#[test]
fn r105986_an_external_name_gets_nothing_and_later_no_headless_label() {
    let ns = namespace("r105986");
    ns.create(POD, pod("p0", "web", "n1", "10.1.0.1"));
    assert_no_write(&ns, || {
        ns.create(
            SERVICE,
            merged(
                service("web"),
                json!({ "spec": { "type": "ExternalName", "externalName": "example.com" } }),
            ),
        );
    });
    ns.patch(
        SERVICE,
        "web",
        json!({ "spec": { "type": "ClusterIP", "externalName": null } }),
    );
    eventually(
        || [ns.published("web"), ns.listed("web")],
        [["10.1.0.1"]; 2],
    );
    for object in [ns.get(ENDPOINTS, "web"), ns.slices("web").remove(0)] {
        assert!(object["metadata"]["labels"]["service.kubernetes.io/headless"].is_null());
    }
}

#[test]
fn r105987_r118376_slices_outlive_the_selector_and_their_mirror_goes_when_it_returns() {
    let ns = namespace("r105987");
    web(&ns, &["10.1.0.1"]);
    ns.patch(SERVICE, "web", json!({ "spec": { "selector": null } }));
    eventually(
        || managers(&ns, "web"),
        [
            "endpointslice-controller.k8s.io",
            "endpointslicemirroring-controller.k8s.io",
        ],
    );
    assert!(
        ns.wait_for_event("web", "StaleEndpointSlices")
            .contains("no longer updated: web-")
    );
    assert_no_write(&ns, || ns.set_ready("p0", false));
    ns.patch(
        SERVICE,
        "web",
        json!({ "spec": { "selector": { "app": "web" } } }),
    );
    eventually(|| ns.published("web"), ["10.1.0.1 unready"]);
}

#[test]
fn r102684_kubectls_record_is_not_mirrored() {
    let ns = namespace("r102684");
    hand_made(
        &ns,
        json!({ "metadata": { "annotations": { "kubectl.kubernetes.io/last-applied-configuration": "{}", "team": "a" } } }),
    );
    eventually(|| ns.published("db"), ["10.9.0.1"]);
    assert_eq!(
        ns.slices("db")[0]["metadata"]["annotations"],
        json!({ "team": "a" })
    );
}

#[test]
fn r123401_auto_hints_return_with_a_late_zone_label() {
    let lab = Vacant::new("r123401");
    let ns = &lab.ns;
    let _trimtab = lab.trimtab(&[]);
    lab.create(NODE, node("r123401-b", "b"));
    web(
        ns,
        &[
            "10.1.0.1", "10.1.0.2", "10.1.0.3", "10.1.0.4", "10.1.0.5", "10.1.0.6",
        ],
    );
    ns.patch(
        SERVICE,
        "web",
        json!({ "metadata": { "annotations": { "service.kubernetes.io/topology-mode": "Auto" } } }),
    );
    let serving_b = || {
        items(&ns.slices("web")[0]["endpoints"])
            .filter(|it| it["hints"]["forZones"][0]["name"] == "b")
            .count()
    };
    eventually(serving_b, 3);
    ns.wait_for_event("web", "TopologyAwareHintsEnabled");
    lab.create(
        NODE,
        merged(
            node("r123401-late", ""),
            json!({ "metadata": { "labels": null } }),
        ),
    );
    eventually(serving_b, 0);
    assert!(
        ns.wait_for_event("web", "TopologyAwareHintsDisabled")
            .contains("lacks a zone label")
    );
    lab.patch(
        NODE,
        "r123401-late",
        json!({ "metadata": { "labels": { ZONE: "b" } } }),
    );
    eventually(serving_b, 4);
    lab.delete(NODE, "r123401-b");
    lab.delete(NODE, "r123401-late");
}
