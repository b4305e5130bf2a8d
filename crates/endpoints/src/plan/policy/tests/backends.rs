//! Which backend is active, and which of its Pods or hosts are ready.

use serde_json::json;
use trimtab_common::watch::Event;
use trimtab_lab::merged;

use super::model::*;
use crate::model::{Family, Node, NodeFault};

#[test]
fn the_first_backend_with_enough_is_active_or_else_the_first_with_any() {
    let needing_two = |name| merged(pods(name, json!({})), json!({ "minReady": 2 }));
    for (ready, expected, reason) in [
        (&["a1", "a2", "b1", "b2"][..], &["a1", "a2"][..], "Serving"),
        (&["a1", "b1", "b2"], &["b1", "b2"], "FailedOver"),
        (&["a1", "b1"], &["a1"], "Serving"),
        (&["b1"], &["b1"], "FailedOver"),
        (&[], &[], "NoReadyEndpoints"),
    ] {
        let mut model = Model::new(json!({ "backends": [needing_two("a"), needing_two("b")] }));
        assert_eq!(model.set(ready, true).settle(), expected);
        assert_eq!(model.reason, reason);
    }
}

#[test]
fn traffic_returns_only_after_an_unbroken_wait_unless_the_fallback_fails() {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({})), pods("b", json!({}))] }));
    assert_eq!(model.set(&["b1"], true).settle(), ["b1"]);
    assert_eq!(model.set(&["a1"], true).settle(), ["b1"]);
    model.wait(20).set(&["a1"], false).settle();
    model.set(&["a1"], true).settle();
    assert_eq!(model.wait(29).settle(), ["b1"]);
    assert_eq!(model.wait(1).settle(), ["a1"]);
    assert_eq!(model.set(&["a1"], false).settle(), ["b1"]);
    assert_eq!(model.set(&["a1"], true).restart().settle(), ["b1"]);
    assert_eq!(model.set(&["b1"], false).settle(), ["a1"]);
}

#[test]
fn failing_open_keeps_the_last_ready_pods_but_no_deleted_one() {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({}))], "failOpen": true }));
    model.set(&["a1", "a2", "a3"], true).settle();
    assert_eq!(model.set(&["a1"], false).settle(), ["a2", "a3"]);
    assert_eq!(
        model.set(&["a2", "a3"], false).restart().settle(),
        ["a2", "a3"]
    );
    assert_eq!(model.reason, "FailingOpen");
    model.set_pod("a2", false, |pod, _| pod.terminating = true);
    assert_eq!(model.settle(), ["a3"]);
    assert_eq!(model.set(&["a1"], true).settle(), ["a1"]);
}

#[test]
fn a_pod_waits_for_min_ready_seconds_once() {
    let mut model =
        Model::new(json!({ "backends": [pods("a", json!({ "minReadySeconds": 10 }))] }));
    model.set(&["a1"], true).wait(11).set(&["a2"], true);
    assert_eq!(model.settle(), ["a1"]);
    assert_eq!(model.wait(9).settle(), ["a1"]);
    assert_eq!(model.wait(1).settle(), ["a1", "a2"]);
    assert_eq!(model.restart().settle(), ["a1", "a2"]);
    model.set(&["a1"], false).settle();
    assert_eq!(model.set(&["a1"], true).settle(), ["a2"]);
}

#[test]
fn named_containers_decide_unless_a_gate_or_the_node_objects() {
    for (containers, gate, node_fault, expected) in [
        ([("db", true), ("sidecar", false)], None, None, 1),
        ([("db", false), ("sidecar", true)], None, None, 0),
        ([("bd", true), ("sidecar", false)], None, None, 0),
        ([("db", true), ("sidecar", false)], Some("lb"), None, 0),
        (
            [("db", true), ("sidecar", false)],
            None,
            Some(NodeFault::NotReady),
            0,
        ),
        // Only the Node controller can have marked this one.
        ([("db", true), ("sidecar", true)], None, None, 0),
    ] {
        let mut model =
            Model::new(json!({ "backends": [pods("a", json!({ "readyContainers": ["db"] }))] }));
        model.cluster.apply_node(Event::Apply(Node {
            name: "n".into(),
            fault: node_fault,
            ..Node::default()
        }));
        model.set_pod("a1", false, |_, health| {
            health.containers = containers.map(|(name, ready)| (name.into(), ready)).into();
            health.containers_ready = containers.iter().all(|it| it.1);
            health.closed_gate = gate.map(Into::into);
        });
        assert_eq!(
            model.settle().len(),
            expected,
            "{containers:?} {gate:?} {node_fault:?}"
        );
    }
}

#[test]
fn a_fallback_waits_for_a_first_check_and_thresholds_count_results_in_a_row() {
    const IP: &str = "203.0.113.7";
    let mut model = Model::new(json!({ "backends": [outside(&[IP]), pods("b", json!({}))] }));
    assert_eq!(model.set(&["b1"], true).settle(), NOTHING);
    assert_eq!(model.reason, "Waiting");
    assert_eq!(model.probe(IP, true).settle(), [IP]);
    assert_eq!(
        model
            .probe(IP, false)
            .probe(IP, true)
            .probe(IP, false)
            .settle(),
        [IP]
    );
    assert_eq!(model.restart().settle(), [IP]);
    assert_eq!(model.probe(IP, false).probe(IP, false).settle(), ["b1"]);
    assert_eq!(model.revisions, [[IP], ["b1"]]);
}

#[test]
fn only_allowed_addresses_are_checked_and_only_so_many() {
    let many: Vec<_> = (1..=20)
        .map(|number| format!("203.0.113.{number}"))
        .collect();
    for (found, expected, reason) in [
        (vec!["203.0.113.1", "198.51.100.1"], 1, "Waiting"),
        (vec!["198.51.100.1"], 0, "AddressNotAllowed"),
        (vec!["127.0.0.1"], 0, "AddressNotAllowed"),
        (vec!["2001:db8::1"], 0, "NoReadyEndpoints"),
        (many.iter().map(|it| &**it).collect(), 8, "Waiting"),
    ] {
        let mut model = Model::new(json!({ "backends": [outside(&["db.example.net"])] }));
        let v4: Vec<_> = found
            .iter()
            .copied()
            .filter(|it| it.contains('.'))
            .collect();
        model
            .resolve(Family::V4, Ok(&v4))
            .resolve(Family::V4, Err("timed out"));
        model.settle();
        assert_eq!(
            (model.checks.len(), model.reason),
            (expected, reason),
            "{found:?}"
        );
    }
}

#[test]
fn a_port_that_the_service_lacks_is_named() {
    let misspelt = json!({ "external": { "ports": [{ "name": "slq", "port": 1 }] } });
    let mut model =
        Model::new(json!({ "backends": [merged(outside(&["203.0.113.7"]), misspelt)] }));
    model.settle();
    let message = &model.message;
    assert!(
        message.starts_with(r#"backend outside: ports: the Service has no port named "slq""#),
        "{message}"
    );
}

#[test]
fn each_family_of_a_name_keeps_its_last_answer() {
    let unchecked = merged(
        outside(&["db.example.net"]),
        json!({ "external": { "check": null } }),
    );
    let mut model = Model::new(json!({ "backends": [unchecked] }));
    model.edit_service(|it| it.families = vec![Family::V4, Family::V6]);
    model
        .resolve(Family::V4, Ok(&["203.0.113.7"]))
        .resolve(Family::V6, Ok(&["2001:db8::7"]));
    assert_eq!(model.settle(), ["2001:db8::7", "203.0.113.7"]);
    model
        .resolve(Family::V4, Err("SERVFAIL"))
        .resolve(Family::V6, Ok(&["2001:db8::8"]));
    assert_eq!(model.settle(), ["2001:db8::8", "203.0.113.7"]);
    assert_eq!(model.restart().settle(), ["2001:db8::8", "203.0.113.7"]);
    model
        .resolve(Family::V4, Ok(&["203.0.113.7"]))
        .resolve(Family::V6, Err("no record"));
    assert_eq!(model.settle(), ["203.0.113.7"]);
}

#[test]
fn a_rollout_moves_the_active_pod_once_and_a_deleted_slice_not_at_all() {
    let mut model = Model::new(json!({ "backends": [pods("a", json!({ "maxActive": 1 }))] }));
    let set = |model: &mut Model, name: &str, revision: i64, terminating| {
        model.wait(1).set_pod(name, true, |pod, _| {
            pod.labels = pod
                .labels
                .with(&[("pod-template-hash", Some(&revision.to_string()))]);
            pod.created = revision;
            pod.terminating = terminating;
        });
        model.settle()
    };
    ["a1", "a2", "a3"]
        .iter()
        .for_each(|name| drop(set(&mut model, name, 1, false)));
    for (old, new) in [("a1", "a5"), ("a2", "a6"), ("a3", "a4")] {
        set(&mut model, new, 2, false);
        set(&mut model, old, 1, true);
    }
    assert_eq!(model.revisions, [["a1"], ["a5"]]);
    assert_eq!(set(&mut model, "a7", 3, false), ["a5"]);
    assert_eq!(model.delete_slices().settle(), ["a5"]);
}
