//! `ClusterResourceSet` and its bindings. The doc comments are the descriptions in the CRDs.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::conditions::Condition;

/// Which manifests go to which clusters.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "addons.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "ClusterResourceSet",
    namespaced,
    status = "ResourceSetStatus"
)]
#[kube(category = "cluster-api", derive = "PartialEq", derive = "Default")]
#[kube(doc = "Manifests that are applied to workload clusters, such as a network plugin.")]
#[serde(rename_all = "camelCase")]
pub struct ResourceSetSpec {
    /// Which Clusters of the namespace get them. An empty one selects none.
    pub cluster_selector: LabelSelector,
    /// Where the manifests are, in the order of applying.
    #[serde(default)]
    pub resources: Vec<ResourceRef>,
    /// Whether they are created once, which is the default, or applied again whenever they change.
    #[schemars(regex(pattern = "^(ApplyOnce|Reconcile)$"))]
    pub strategy: Option<String>,
}

/// An object in the same namespace, each of whose values holds manifests.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ResourceRef {
    /// Its kind. A Secret must have the type addons.cluster.x-k8s.io/resource-set.
    pub kind: ResourceKind,
    /// Its name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ResourceKind {
    ConfigMap,
    Secret,
}

/// How far applying has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSetStatus {
    /// Whether every selected Cluster has every resource.
    pub conditions: Vec<Condition>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

/// What has been applied to one Cluster.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "addons.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "ClusterResourceSetBinding",
    namespaced
)]
#[kube(category = "cluster-api", derive = "PartialEq", derive = "Default")]
#[kube(doc = "The record of what has been applied to the Cluster of the same name.")]
#[serde(default, rename_all = "camelCase")]
pub struct BindingSpec {
    /// The Cluster.
    pub cluster_name: String,
    /// An entry for each set.
    pub bindings: Vec<SetBinding>,
}

/// What has been applied from one set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetBinding {
    /// The set.
    pub cluster_resource_set_name: String,
    /// An entry for each resource that has been tried.
    #[serde(default)]
    pub resources: Vec<ResourceBinding>,
}

/// The last attempt to apply a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceBinding {
    #[serde(flatten)]
    pub resource: ResourceRef,
    /// Whether it succeeded.
    pub applied: bool,
    /// The SHA-256 of the resource's values, in the order of their keys.
    pub hash: Option<String>,
    /// When it was.
    pub last_applied_time: Option<Time>,
}

impl ResourceSetSpec {
    pub fn reapplies_changes(&self) -> bool {
        self.strategy.as_deref() == Some("Reconcile")
    }
}

impl fmt::Display for ResourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}
