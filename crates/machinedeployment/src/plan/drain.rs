//! What becomes of each Pod when its Node is drained.

use k8s_openapi::{
    api::core::v1::Pod,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;

use crate::model::Map;

/// Cluster API's MachineDrainRule.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    pub metadata: ObjectMeta,
    spec: RuleSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct RuleSpec {
    drain: Behaviour,
    machines: Vec<Selectors>,
    pods: Vec<Selectors>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Behaviour {
    behavior: String,
    order: i32,
}

/// A selector for the thing itself, and one for the Cluster or the namespace that it is in.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Selectors {
    selector: Option<LabelSelector>,
    #[serde(rename = "clusterSelector", alias = "namespaceSelector")]
    outer: Option<LabelSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Spared,
    /// Waited for, but not evicted.
    Awaited,
    /// Evicted once all of a lower order have gone.
    Evicted(i32),
}

fn any_matches(alternatives: &[Selectors], own: &Map, outer: &Map) -> bool {
    let matches = |selector: &Option<LabelSelector>, labels| {
        selector
            .clone()
            .is_none_or(|it| Selector::try_from(it).is_ok_and(|it| it.matches(labels)))
    };
    alternatives.is_empty()
        || alternatives
            .iter()
            .any(|it| matches(&it.selector, own) && matches(&it.outer, outer))
}

impl Rule {
    pub fn applies_to(&self, machine: &Map, cluster: &Map) -> bool {
        any_matches(&self.spec.machines, machine, cluster)
    }
}

impl Fate {
    /// Its turn in the drain; none if it is spared.
    pub fn order(self) -> Option<i32> {
        match self {
            Self::Spared => None,
            Self::Awaited => Some(0),
            Self::Evicted(order) => Some(order),
        }
    }
}

/// `rules` are the Machine's, by name: the first that matches decides.
pub fn fate(pod: &Pod, has_daemon_set: bool, namespace_labels: &Map, rules: &[Rule]) -> Fate {
    let is_finished = matches!(
        pod.status
            .as_ref()
            .and_then(|status| status.phase.as_deref()),
        Some("Succeeded" | "Failed")
    );
    let rule = rules
        .iter()
        .find(|rule| any_matches(&rule.spec.pods, pod.labels(), namespace_labels))
        .map(|rule| &rule.spec.drain);
    let label = pod
        .labels()
        .get("cluster.x-k8s.io/drain")
        .map(|value| value.to_lowercase());
    match label
        .as_deref()
        .filter(|it| ["skip", "wait-completed"].contains(it))
        .or(rule.map(|rule| &*rule.behavior))
    {
        _ if has_daemon_set
            || pod
                .annotations()
                .contains_key("kubernetes.io/config.mirror") =>
        {
            Fate::Spared
        }
        Some("skip" | "Skip") => Fate::Spared,
        Some("wait-completed" | "WaitCompleted") if is_finished => Fate::Spared,
        Some("wait-completed" | "WaitCompleted") => Fate::Awaited,
        _ => Fate::Evicted(rule.map_or(0, |rule| rule.order)),
    }
}
