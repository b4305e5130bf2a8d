//! Tables for the planners that take whole objects.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_lab::{merged, provider};

use super::{
    machine::{
        NodeLookup, View, drain,
        drain::DrainAction,
        node,
        node::{AdditionalSync, NodeFlags},
    },
    problem::Problem,
    scope::Scope,
    set::candidates,
    template,
};
use crate::model::{
    Machine, MachineDeployment, MachineDrainRule, MachineSet, Map, Node, conditions::Reason, names,
};

fn synced(node: &Node, machine: &Machine, outdated: bool) -> Node {
    node::synced(
        node,
        machine,
        NodeFlags {
            outdated,
            ..NodeFlags::default()
        },
        &AdditionalSync::default(),
    )
}

pub(super) fn parse<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

fn meta(name: &str, year: u32) -> Value {
    json!({ "metadata": { "name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z") } })
}

/// An available Machine with a Node.
pub(super) fn machine(name: &str, year: u32, patch: Value) -> Machine {
    let available = json!({ "type": "Available", "status": "True", "reason": "", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    let spec = provider::deployment("", 0)["spec"]["template"]["spec"].take();
    let base = json!({ "spec": spec, "status": { "nodeRef": { "name": name }, "conditions": [available] } });
    parse(merged(merged(base, meta(name, year)), patch))
}

#[test]
fn the_order_of_deletion() {
    let machines = [
        machine("a", 2021, json!({})),
        machine("b", 2020, json!({})),
        machine("c", 2023, json!({})),
        machine("warming", 2022, json!({ "status": { "conditions": [] } })),
        machine("nodeless", 2019, json!({ "status": null })),
        machine(
            "marked",
            2019,
            json!({ "metadata": { "annotations": { names::DELETE_MACHINE: "" } } }),
        ),
        machine(
            "going",
            2019,
            json!({ "metadata": { "deletionTimestamp": "2024-01-01T00:00:00Z" } }),
        ),
    ];
    for (order, is_old, expected) in [
        ("Random", false, "a b c warming"),
        ("Oldest", false, "b a warming c"),
        ("Newest", false, "c warming a b"),
        ("Oldest", true, "warming b a c"),
    ] {
        let mut set = MachineSet::default();
        set.spec.deletion.order = Some(order.into());
        let ordered: Vec<_> = candidates::deletion_order(&set, &Vec::from_iter(&machines), is_old)
            .iter()
            .map(|it| it.name_any())
            .collect();
        assert_eq!(
            ordered.join(" "),
            format!("going marked nodeless {expected}"),
            "{order}"
        );
    }
}

#[test]
fn of_the_sets_that_match_the_largest_and_then_the_oldest_is_current() {
    let deployment: MachineDeployment = parse(provider::deployment("md", 3));
    let set = |replicas, year, version: &str| {
        parse::<MachineSet>(merged(
            merged(provider::deployment("", replicas), meta("set", year)),
            provider::machine_spec(&json!({ "version": version })),
        ))
    };
    let sets = [
        set(9, 2019, "v1.32.0"),
        set(1, 2020, "v1.33.0"),
        set(2, 2022, "v1.33.0"),
        set(2, 2021, "1.33.0"),
    ];
    assert_eq!(
        template::current(&sets, &deployment, jiff::Timestamp::UNIX_EPOCH),
        Some(3)
    );
    assert_eq!(
        template::current(&sets[..1], &deployment, jiff::Timestamp::UNIX_EPOCH),
        None
    );
}

#[test]
fn each_pods_fate_in_a_drain() {
    let selecting = |key: &str| json!({ "matchLabels": { key: "yes" } });
    let rules = [
        json!({ "drain": { "behavior": "Drain", "order": 9 }, "pods": [{ "selector": selecting("last") }] }),
        json!({ "drain": { "behavior": "Skip" }, "pods": [{ "namespaceSelector": selecting("system") }] }),
    ]
    .map(|spec| Arc::new(MachineDrainRule::new("rule", parse(spec))));
    let labelled = |key: &str, value: &str| json!({ "metadata": { "labels": { key: value } } });
    let system = Map::from([("system".into(), "yes".into())]);
    let plain = Map::new();
    let awaited = labelled("cluster.x-k8s.io/drain", "wait-completed");
    for (pod, has_daemon_set, namespace, expected) in [
        (json!({}), false, &plain, DrainAction::Evict(0)),
        (json!({}), true, &plain, DrainAction::Skip),
        (
            json!({ "metadata": { "annotations": { "kubernetes.io/config.mirror": "x" } } }),
            false,
            &plain,
            DrainAction::Skip,
        ),
        (
            labelled("cluster.x-k8s.io/drain", "skip"),
            false,
            &plain,
            DrainAction::Skip,
        ),
        (awaited.clone(), false, &plain, DrainAction::WaitCompleted),
        (
            labelled("cluster.x-k8s.io/drain", "WaitCompleted"),
            false,
            &plain,
            DrainAction::WaitCompleted,
        ),
        (
            merged(awaited, json!({ "status": { "phase": "Succeeded" } })),
            false,
            &plain,
            DrainAction::Skip,
        ),
        (json!({}), false, &system, DrainAction::Skip),
        (
            labelled("last", "yes"),
            false,
            &system,
            DrainAction::Evict(9),
        ),
    ] {
        assert_eq!(
            drain::action(&parse(pod.clone()), has_daemon_set, namespace, &rules),
            expected,
            "{pod}"
        );
    }
}

#[test]
fn a_nodes_taints_follow_its_machine_and_spare_the_rest() {
    let taint = |key, propagation| json!({ "key": key, "effect": "NoSchedule", "propagation": propagation });
    let tainted = machine(
        "m",
        2020,
        json!({ "spec": { "taints": [taint("always", "Always"), taint("once", "OnInitialization")] } }),
    );
    let keys = |node: &Node| {
        node.spec
            .taints
            .iter()
            .map(|taint| taint.key.clone())
            .collect::<Vec<_>>()
    };
    let joined: Node = parse(
        json!({ "spec": { "taints": [taint("node.cluster.x-k8s.io/uninitialized", ""), taint("foreign", "")] } }),
    );
    let mut synced_node = synced(&joined, &tainted, false);
    assert_eq!(keys(&synced_node), ["foreign", "always", "once"]);
    assert_eq!(synced(&synced_node, &tainted, false), synced_node);
    synced_node.spec.taints.truncate(1);
    let restored = synced(&synced_node, &tainted, false);
    assert_eq!(keys(&restored), ["foreign", "always"]);
    assert_eq!(
        keys(&synced(&restored, &machine("m", 2020, json!({})), true)),
        ["foreign", "node.cluster.x-k8s.io/outdated-revision"]
    );
}

#[test]
fn a_silent_workload_cluster_changes_no_verdict_for_five_minutes() {
    let ready = json!({ "type": "NodeReady", "status": "True", "reason": "NodeReady", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    let machine = machine(
        "m",
        2020,
        json!({ "spec": { "providerID": "sim://m" }, "status": { "conditions": [ready] } }),
    );
    let problem = Problem::new(Reason::ConnectionDown, "no answer");
    for (silent_for, reason, requeue_after) in [
        (10, "NodeReady", Some(290)),
        (299, "NodeReady", Some(1)),
        (300, "ConnectionDown", None),
    ] {
        let plan = super::machine::plan(&View {
            machine: &machine,
            cluster: None,
            parents: None,
            bootstrap: None,
            infrastructure: Err(problem.clone()),
            node: &NodeLookup::Unknown(problem.clone(), Duration::from_secs(silent_for)),
            compares_kubelet: true,
            scope: &Scope::default(),
            now: jiff::Timestamp::UNIX_EPOCH,
        });
        let conditions = plan.machine.status.unwrap().conditions;
        let verdict = conditions
            .iter()
            .find(|it| it.type_ == "NodeReady")
            .unwrap();
        assert_eq!(
            (&*verdict.reason, plan.requeue_after),
            (reason, requeue_after.map(Duration::from_secs))
        );
    }
}
