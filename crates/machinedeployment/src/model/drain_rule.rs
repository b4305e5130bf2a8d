//! MachineDrainRule. The doc comments are the descriptions in the CRD.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which Pods the rule is for, and what a drain does with them.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineDrainRule",
    namespaced
)]
#[kube(
    category = "cluster-api",
    doc = "What a drain does with some Pods. Of the rules that match, the first by name decides."
)]
pub struct DrainRuleSpec {
    /// What a drain does.
    pub drain: DrainBehavior,
    /// The Machines that it applies to: those that match any entry, or all.
    #[serde(default)]
    pub machines: Vec<MachineSelectors>,
    /// The Pods that it applies to: those that match any entry, or all.
    #[serde(default)]
    pub pods: Vec<PodSelectors>,
}

/// What a drain does.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DrainBehavior {
    /// Whether a Pod is evicted, left alone, or waited for.
    #[schemars(regex(pattern = "^(Drain|Skip|WaitCompleted)$"))]
    pub behavior: String,
    /// Pods are evicted once all of a lower order have gone. The default is 0.
    pub order: Option<i32>,
}

/// Machines that match both selectors.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineSelectors {
    /// For the Machine's labels.
    pub selector: Option<LabelSelector>,
    /// For its Cluster's labels.
    pub cluster_selector: Option<LabelSelector>,
}

/// Pods that match both selectors.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSelectors {
    /// For the Pod's labels.
    pub selector: Option<LabelSelector>,
    /// For its namespace's labels.
    pub namespace_selector: Option<LabelSelector>,
}
