//! What a Machine puts on its Node.

use kube::ResourceExt;
use regex::Regex;

use crate::{
    model::{Machine, Map, Node, Taint, names, owners},
    plan::inherit,
};

const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
const OUTDATED: &str = "node.cluster.x-k8s.io/outdated-revision";
const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";
const MACHINE: &str = "cluster.x-k8s.io/machine";
const LABELS_RECORD: &str = "cluster.x-k8s.io/labels-from-machine";
const ANNOTATIONS_RECORD: &str = "cluster.x-k8s.io/annotations-from-machine";
const TAINTS_RECORD: &str = "cluster.x-k8s.io/taints-from-machine";

/// The keys that are copied to Nodes besides those of Cluster API's own domains.
#[derive(Clone, Debug, Default)]
pub struct AdditionalSync {
    pub labels: Vec<Regex>,
    pub annotations: Vec<Regex>,
}

/// What a Node shows that its Machine's own fields do not say.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeFlags {
    /// The Machine's set is being replaced.
    pub outdated: bool,
    pub interruptible: bool,
}

/// `node` as it should be.
pub fn synced(
    node: &Node,
    machine: &Machine,
    flags: NodeFlags,
    additional: &AdditionalSync,
) -> Node {
    let mut node = node.clone();
    sync_taints(&mut node, machine, flags);

    let mut labels = machine.labels().clone();
    labels.retain(|key, _| {
        domain(key) == "node-role.kubernetes.io"
            || is_under(key, "node-restriction.kubernetes.io")
            || is_synced(key, &additional.labels)
    });
    if flags.interruptible {
        labels.insert(INTERRUPTIBLE.into(), String::new());
    }
    let annotations = &mut node.metadata.annotations;
    sync(
        &mut node.metadata.labels,
        annotations.entry(LABELS_RECORD.into()).or_default(),
        labels,
    );

    let mut synced = machine.annotations().clone();
    synced.retain(|key, _| is_synced(key, &additional.annotations));
    let mut record = annotations.remove(ANNOTATIONS_RECORD).unwrap_or_default();
    sync(annotations, &mut record, synced);
    annotations.insert(ANNOTATIONS_RECORD.into(), record);

    let owner = owners::controller(&machine.metadata);
    for (key, value) in [
        (names::CLUSTER_NAME, Some(machine.spec.cluster_name.clone())),
        ("cluster.x-k8s.io/cluster-namespace", machine.namespace()),
        (MACHINE, machine.metadata.name.clone()),
        (
            "cluster.x-k8s.io/owner-kind",
            owner.map(|it| it.kind.clone()),
        ),
        (
            "cluster.x-k8s.io/owner-name",
            owner.map(|it| it.name.clone()),
        ),
    ] {
        inherit::keep_record(annotations, key, value.unwrap_or_default());
    }
    node
}

/// Makes `map` hold `wanted` in place of the keys in `record`, and records those.
fn sync(map: &mut Map, record: &mut String, wanted: Map) {
    for key in record.split(',') {
        map.remove(key);
    }
    *record = wanted
        .keys()
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(",");
    map.extend(wanted);
}

fn domain(key: &str) -> &str {
    key.split('/').next().unwrap_or_default()
}

fn is_under(key: &str, parent: &str) -> bool {
    domain(key)
        .strip_suffix(parent)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn is_synced(key: &str, additional: &[Regex]) -> bool {
    is_under(key, "node.cluster.x-k8s.io") || additional.iter().any(|pattern| pattern.is_match(key))
}

fn sync_taints(node: &mut Node, machine: &Machine, flags: NodeFlags) {
    let id = |key: &str, effect: &str| format!("{key}:{effect}");
    let annotations = &mut node.metadata.annotations;
    let is_first_time =
        !annotations.contains_key(MACHINE) && !annotations.contains_key(TAINTS_RECORD);
    let given = &machine.spec.taints;
    let mut always: Vec<_> = given
        .iter()
        .filter(|it| it.propagation == "Always")
        .map(|it| id(&it.key, &it.effect))
        .collect();
    always.sort();
    // The record stays when it is empty: it tells the manager that the Node has been initialized.
    let before = annotations
        .insert(TAINTS_RECORD.into(), always.join(","))
        .unwrap_or_default();

    let taint = |key: &str, effect: &str, value| Taint {
        key: key.into(),
        effect: effect.into(),
        value,
        ..Taint::default()
    };
    let due = given
        .iter()
        .filter(|it| it.propagation == "Always" || is_first_time);
    let mut missing: Vec<_> = due
        .map(|it| taint(&it.key, &it.effect, it.value.clone()))
        .collect();
    if flags.outdated {
        missing.push(taint(OUTDATED, "PreferNoSchedule", None));
    }
    node.spec.taints.retain(|present| {
        let own_id = id(&present.key, &present.effect);
        let Some(position) = missing
            .iter()
            .position(|it| id(&it.key, &it.effect) == own_id)
        else {
            let was_dropped = before.split(',').any(|it| it == own_id)
                && !given.iter().any(|it| id(&it.key, &it.effect) == own_id);
            return !was_dropped && ![UNINITIALIZED, OUTDATED].contains(&&*present.key);
        };
        let is_right = missing[position].value.as_deref().unwrap_or_default()
            == present.value.as_deref().unwrap_or_default();
        if is_right {
            missing.remove(position);
        }
        is_right
    });
    node.spec.taints.append(&mut missing);
}
