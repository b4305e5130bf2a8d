//! What becomes of each Pod when its Node is drained.

use std::sync::Arc;

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use crate::model::{Cluster, Machine, MachineDrainRule, Map, Node, owners};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Spared,
    /// Waited for, but not evicted.
    Awaited,
    /// Evicted once all of a lower order have gone.
    Evicted(i32),
}

impl Fate {
    /// Its turn in the drain; none if it is spared.
    fn order(self) -> Option<i32> {
        match self {
            Self::Spared => None,
            Self::Awaited => Some(0),
            Self::Evicted(order) => Some(order),
        }
    }
}

/// A Pod of the Node that is being drained.
pub struct Resident {
    pub pod: Pod,
    pub fate: Fate,
}

impl Resident {
    pub fn needs_eviction(&self) -> bool {
        self.fate != Fate::Awaited && !owners::is_deleting(&self.pod)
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
pub fn fate(
    pod: &Pod,
    has_daemon_set: bool,
    namespace_labels: &Map,
    rules: &[Arc<MachineDrainRule>],
) -> Fate {
    if has_daemon_set
        || pod
            .annotations()
            .contains_key("kubernetes.io/config.mirror")
    {
        return Fate::Spared;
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
        "Skip" => Fate::Spared,
        "WaitCompleted" if matches!(phase, Some("Succeeded" | "Failed")) => Fate::Spared,
        "WaitCompleted" => Fate::Awaited,
        _ => Fate::Evicted(rule.and_then(|rule| rule.order).unwrap_or(0)),
    }
}

/// The Pods that the drain waits for, in groups. A group is evicted once those before it have gone.
pub fn turns(node: &Node, residents: Vec<Resident>) -> Vec<Vec<Resident>> {
    let mut turns = std::collections::BTreeMap::<_, Vec<_>>::new();
    for resident in residents {
        // On an unreachable Node no kubelet will confirm that a Pod has stopped.
        if let Some(order) = resident.fate.order()
            && (!node.is_unreachable() || resident.needs_eviction())
        {
            turns.entry(order).or_default().push(resident);
        }
    }
    turns.into_values().collect()
}

/// In seconds, in place of the Pod's own.
pub fn grace_period(node: &Node) -> Option<i64> {
    node.is_unreachable().then_some(1)
}
