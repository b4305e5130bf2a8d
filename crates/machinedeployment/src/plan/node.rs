//! What a Machine puts on its Node.

use kube::ResourceExt;

use super::inherit;
use crate::model::{Machine, Map, Node, Taint, names, owners};

const UNINITIALIZED: &str = "node.cluster.x-k8s.io/uninitialized";
const OUTDATED: &str = "node.cluster.x-k8s.io/outdated-revision";
const TAINTS_RECORD: &str = "cluster.x-k8s.io/taints-from-machine";

/// `node` as it should be.
pub fn tend(node: &Node, machine: &Machine, is_outdated: bool) -> Node {
    let mut node = node.clone();
    let (labels, annotations) = (&mut node.metadata.labels, &mut node.metadata.annotations);
    let is_first_time = !annotations.contains_key("cluster.x-k8s.io/machine");
    let owner = owners::controller(&machine.metadata);
    for (key, value) in [
        (names::CLUSTER_NAME, Some(machine.spec.cluster_name.clone())),
        ("cluster.x-k8s.io/cluster-namespace", machine.namespace()),
        ("cluster.x-k8s.io/machine", machine.metadata.name.clone()),
        (
            "cluster.x-k8s.io/owner-kind",
            owner.map(|owner| owner.kind.clone()),
        ),
        (
            "cluster.x-k8s.io/owner-name",
            owner.map(|owner| owner.name.clone()),
        ),
    ] {
        inherit::keep_record(annotations, key, value.unwrap_or_default());
    }

    let (of_labels, of_annotations) = (
        "cluster.x-k8s.io/labels-from-machine",
        "cluster.x-k8s.io/annotations-from-machine",
    );
    let managed = under(
        machine.labels(),
        &[
            "node-role.kubernetes.io",
            "node-restriction.kubernetes.io",
            "node.cluster.x-k8s.io",
        ],
    );
    let record = inherit::replace(
        labels,
        annotations.get(of_labels).map(String::as_str),
        &managed,
    );
    annotations.insert(of_labels.into(), record);
    let before = annotations.get(of_annotations).cloned();
    let record = inherit::replace(
        annotations,
        before.as_deref(),
        &under(machine.annotations(), &["node.cluster.x-k8s.io"]),
    );
    annotations.insert(of_annotations.into(), record);

    let id = |key: &str, effect: &str| format!("{key}:{effect}");
    let given = machine
        .spec
        .taints
        .iter()
        .filter(|taint| taint.propagation == "Always" || is_first_time);
    let mut wanted: Vec<_> = given
        .map(|it| Taint {
            key: it.key.clone(),
            effect: it.effect.clone(),
            value: it.value.clone(),
            ..Taint::default()
        })
        .collect();
    wanted.extend(is_outdated.then(|| Taint {
        key: OUTDATED.into(),
        effect: "PreferNoSchedule".into(),
        ..Taint::default()
    }));
    let ours = annotations.get(TAINTS_RECORD).cloned().unwrap_or_default();
    node.spec.taints.retain(|taint| {
        match wanted
            .iter()
            .position(|it| (&it.key, &it.effect) == (&taint.key, &taint.effect))
        {
            Some(position)
                if wanted[position].value.as_deref().unwrap_or_default()
                    == taint.value.as_deref().unwrap_or_default() =>
            {
                wanted.remove(position);
                true
            }
            Some(_) => false,
            None => {
                ![UNINITIALIZED, OUTDATED].contains(&&*taint.key)
                    && !ours
                        .split(',')
                        .any(|own| own == id(&taint.key, &taint.effect))
            }
        }
    });
    node.spec.taints.append(&mut wanted);
    let always = machine
        .spec
        .taints
        .iter()
        .filter(|taint| taint.propagation == "Always");
    inherit::keep_record(
        annotations,
        TAINTS_RECORD,
        always
            .map(|it| id(&it.key, &it.effect))
            .collect::<Vec<_>>()
            .join(","),
    );
    node
}

/// The entries whose keys are in one of `domains`, or below one.
fn under(map: &Map, domains: &[&str]) -> Map {
    let is_managed = |key: &str| {
        let domain = key.split('/').next().unwrap_or_default();
        domains.iter().any(|managed| {
            domain
                .strip_suffix(managed)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        })
    };
    map.iter()
        .filter(|(key, _)| is_managed(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}
