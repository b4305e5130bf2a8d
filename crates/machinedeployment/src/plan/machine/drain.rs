//! What becomes of each Pod when its Node is drained.

use std::sync::Arc;

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use crate::model::{Cluster, Machine, MachineDrainRule, Map, Node, owners};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainAction {
    Skip,
    /// Waited for, but not evicted.
    WaitCompleted,
    /// Evicted once all of a lower order have gone.
    Evict(i32),
}

impl DrainAction {
    /// Its order in the drain; none if it is skipped.
    fn order(self) -> Option<i32> {
        match self {
            Self::Skip => None,
            Self::WaitCompleted => Some(0),
            Self::Evict(order) => Some(order),
        }
    }
}

/// A Pod of the Node that is being drained.
pub struct PodOnNode {
    pub pod: Pod,
    pub action: DrainAction,
}

impl PodOnNode {
    pub fn needs_eviction(&self) -> bool {
        self.action != DrainAction::WaitCompleted && !owners::is_deleting(&self.pod)
    }
}

fn matches(selector: Option<&LabelSelector>, labels: &Map) -> bool {
    selector.is_none_or(|it| Selector::try_from(it.clone()).is_ok_and(|it| it.matches(labels)))
}

/// The rules that apply to `machine`, by name.
pub fn rules_for<'a>(
    all: impl Iterator<Item = &'a Arc<MachineDrainRule>>,
    machine: &Machine,
    cluster: Option<&Cluster>,
) -> Vec<Arc<MachineDrainRule>> {
    let no_labels = Map::new();
    let cluster_labels = cluster.map_or(&no_labels, ResourceExt::labels);
    let applies = |rule: &MachineDrainRule| {
        let entries = &rule.spec.machines;
        entries.is_empty()
            || entries.iter().any(|it| {
                matches(it.selector.as_ref(), machine.labels())
                    && matches(it.cluster_selector.as_ref(), cluster_labels)
            })
    };
    let mut rules: Vec<_> = all
        .filter(|rule| rule.metadata.namespace == machine.metadata.namespace && applies(rule))
        .cloned()
        .collect();
    rules.sort_by_key(|rule| rule.name_any());
    rules
}

/// `rules` are the Machine's, by name: the first that matches decides.
pub fn action(
    pod: &Pod,
    has_daemon_set: bool,
    namespace_labels: &Map,
    rules: &[Arc<MachineDrainRule>],
) -> DrainAction {
    if has_daemon_set
        || pod
            .annotations()
            .contains_key("kubernetes.io/config.mirror")
    {
        return DrainAction::Skip;
    }
    let applies = |rule: &&Arc<MachineDrainRule>| {
        let entries = &rule.spec.pods;
        entries.is_empty()
            || entries.iter().any(|it| {
                matches(it.selector.as_ref(), pod.labels())
                    && matches(it.namespace_selector.as_ref(), namespace_labels)
            })
    };
    let rule = rules.iter().find(applies).map(|rule| &rule.spec.drain);
    // The label is read in any case, and with or without its dash.
    let label = pod
        .labels()
        .get("cluster.x-k8s.io/drain")
        .map(|value| value.to_lowercase());
    let behavior = match label.as_deref() {
        Some("skip") => "Skip",
        Some("wait-completed" | "waitcompleted") => "WaitCompleted",
        _ => rule.map_or("Drain", |rule| &rule.behavior),
    };
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    match behavior {
        "Skip" => DrainAction::Skip,
        "WaitCompleted" if matches!(phase, Some("Succeeded" | "Failed")) => DrainAction::Skip,
        "WaitCompleted" => DrainAction::WaitCompleted,
        _ => DrainAction::Evict(rule.and_then(|rule| rule.order).unwrap_or(0)),
    }
}

/// The Pods that the drain waits for, in groups. A group is evicted once those before it have gone.
pub fn batches(node: &Node, pods_on_node: Vec<PodOnNode>) -> Vec<Vec<PodOnNode>> {
    let mut batches = std::collections::BTreeMap::<_, Vec<_>>::new();
    for entry in pods_on_node {
        // On an unreachable Node no kubelet will confirm that a Pod has stopped.
        if let Some(order) = entry.action.order()
            && (!node.is_unreachable() || entry.needs_eviction())
        {
            batches.entry(order).or_default().push(entry);
        }
    }
    batches.into_values().collect()
}

/// In seconds, in place of the Pod's own.
pub fn grace_period(node: &Node) -> Option<i64> {
    node.is_unreachable().then_some(1)
}
