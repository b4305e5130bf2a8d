//! What is compared with the manager's work: a line for each fact, without the names and times that differ by chance.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::*;

pub type Facts = BTreeSet<String>;

pub const KINDS: [Kind; 15] = [
    CLUSTER,
    DEPLOYMENT,
    SET,
    MACHINE,
    HEALTH_CHECK,
    RESOURCE_SET,
    BINDING,
    KUBEADM_CONTROL_PLANE,
    KUBEADM_CONFIG,
    KUBEADM_CONFIG_TEMPLATE,
    DEV_CLUSTER,
    DEV_MACHINE,
    DEV_MACHINE_TEMPLATE,
    SECRET,
    CONFIG_MAP,
];

/// Labels whose values are random.
const RANDOM: [&str; 3] = [
    "machine-template-hash",
    "cluster.x-k8s.io/set-name",
    "kubernetes.io/hostname",
];

/// Longer than either controller holds a change back.
const QUIET: Duration = Duration::from_secs(8);

/// The facts, once nothing has changed them for a while.
pub fn at_rest(observe: impl Fn() -> Facts) -> Facts {
    let mut last = observe();
    let mut since = Instant::now();
    wait_long(|| {
        let now = observe();
        let change = format!(
            "changes to end: {:?}",
            now.symmetric_difference(&last).collect::<Vec<_>>()
        );
        if now != last {
            last = now;
            since = Instant::now();
        }
        if since.elapsed() < QUIET {
            Err(change)
        } else {
            Ok(())
        }
    });
    last
}

pub fn of_namespace(ns: &Client) -> Facts {
    KINDS
        .into_iter()
        .flat_map(|kind| of_objects(kind, &ns.list(kind)))
        .collect()
}

/// A fact is counted, so that it matters whether one object or all have it.
pub fn of_objects(kind: Kind, objects: &[Value]) -> Facts {
    let mut counts = BTreeMap::<_, usize>::new();
    for object in objects {
        let labels = &object["metadata"]["labels"];
        let is_control_plane = [
            "cluster.x-k8s.io/control-plane",
            "node-role.kubernetes.io/control-plane",
        ]
        .iter()
        .any(|key| !labels[key].is_null());
        let role = if is_control_plane {
            " of the control plane"
        } else {
            ""
        };
        for fact in describe(object) {
            *counts
                .entry(format!("{}{role}: {fact}", kind.name))
                .or_default() += 1;
        }
    }
    counts
        .into_iter()
        .map(|(fact, count)| format!("{fact} ({count})"))
        .collect()
}

fn describe(object: &Value) -> Vec<String> {
    let metadata = &object["metadata"];
    let status = &object["status"];
    let mut facts = vec!["exists".to_owned()];
    for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
        facts.push(format!(
            "label {key}={}",
            if RANDOM.contains(&&**key) {
                "*"
            } else {
                text(value)
            }
        ));
    }
    for owner in items(&metadata["ownerReferences"]) {
        facts.push(format!(
            "{} {}",
            if owner["controller"] == true {
                "controller"
            } else {
                "owner"
            },
            text(&owner["kind"])
        ));
    }
    facts.extend(items(&metadata["finalizers"]).map(|it| format!("finalizer {}", text(it))));
    facts.extend(items(&object["spec"]["taints"]).map(|it| format!("taint {}", text(&it["key"]))));
    facts.extend(items(&status["conditions"]).map(|it| {
        format!(
            "condition {}={} {}",
            text(&it["type"]),
            text(&it["status"]),
            text(&it["reason"])
        )
    }));
    let fields = [
        "phase",
        "initialization",
        "controlPlane",
        "workers",
        "replicas",
        "readyReplicas",
        "availableReplicas",
        "upToDateReplicas",
        "versions",
        "expectedMachines",
        "currentHealthy",
        "remediationsAllowed",
    ];
    facts.extend(
        fields
            .iter()
            .filter(|it| !status[it].is_null())
            .map(|it| format!("{it} {}", status[it])),
    );
    facts.extend(
        ["nodeRef", "certificatesExpiryDate"]
            .iter()
            .filter(|it| !status[it].is_null())
            .map(|it| format!("has {it}")),
    );
    let applied = items(&object["spec"]["bindings"]).flat_map(|it| items(&it["resources"]));
    facts.extend(applied.map(|it| format!("applied {} {}", it["applied"], text(&it["hash"]))));
    facts
}
