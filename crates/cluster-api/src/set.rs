//! MachineSet, and what it shares with MachineDeployment. The doc comments are the descriptions in the CRD.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{MachineSpec, conditions::Condition, names, values::Map};

/// How many Machines there should be, and of what kind.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineSet",
    namespaced,
    status = "GroupStatus",
    root = "MachineSet"
)]
#[kube(
    shortname = "ms",
    category = "cluster-api",
    derive = "PartialEq",
    derive = "Default",
    doc = "A number of like Machines."
)]
#[serde(rename_all = "camelCase")]
pub struct GroupSpec {
    /// The Cluster that the Machines join. Cannot change.
    pub cluster_name: String,
    /// How many Machines. Unset, it becomes 1 or, under cluster-autoscaler, stays within its bounds.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// Which Machines belong here. A missing or empty one is filled in, and never matches everything.
    #[serde(default)]
    pub selector: LabelSelector,
    /// The Machines to make.
    pub template: Template,
    /// Which Machines go first.
    #[serde(default)]
    pub deletion: DeletionPolicy,
    /// How Machines are named.
    #[serde(default)]
    pub machine_naming: Naming,
}

/// A Machine to be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    /// Labels and annotations for each Machine and its clones. Changed in place.
    #[serde(default)]
    pub metadata: TemplateMeta,
    /// Each Machine's spec.
    pub spec: MachineSpec,
}

/// Labels and annotations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TemplateMeta {
    /// The labels.
    pub labels: Map,
    /// The annotations.
    pub annotations: Map,
}

/// Which Machines go first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletionPolicy {
    /// Random (the default, which goes by name), Newest or Oldest. Marked and unhealthy Machines go before.
    #[schemars(regex(pattern = "^(Random|Newest|Oldest)$"))]
    pub order: Option<String>,
}

/// How Machines are named.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Naming {
    /// Text with {{ .random }}, and perhaps {{ .cluster.name }} and {{ .machineSet.name }}.
    #[schemars(length(min = 1, max = 256))]
    pub template: Option<String>,
}

/// The Machines that there are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    /// Scaling, readiness, remediation, pause and deletion.
    pub conditions: Vec<Condition>,
    /// The selector, as a string.
    pub selector: Option<String>,
    /// All Machines, those being deleted too.
    pub replicas: Option<i32>,
    /// Machines that are Ready.
    pub ready_replicas: Option<i32>,
    /// Machines that are Available.
    pub available_replicas: Option<i32>,
    /// Machines that are up to date.
    pub up_to_date_replicas: Option<i32>,
    /// How many Machines have each version.
    pub versions: Vec<VersionCount>,
    /// For readers of v1beta1.
    pub deprecated: Option<Value>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

/// The Machines of one version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VersionCount {
    /// The version.
    pub version: String,
    /// How many have it.
    pub replicas: Option<i32>,
}

impl GroupSpec {
    pub fn wanted(&self) -> usize {
        self.replicas
            .and_then(|replicas| replicas.try_into().ok())
            .unwrap_or(0)
    }
}

impl MachineSet {
    /// A number kept in an annotation.
    pub fn number(&self, annotation: &str) -> Option<usize> {
        self.annotations()
            .get(annotation)?
            .parse::<u32>()
            .ok()?
            .try_into()
            .ok()
    }

    /// Names kept in an annotation.
    pub fn names(&self, annotation: &str) -> Vec<String> {
        self.annotations()
            .get(annotation)
            .into_iter()
            .flat_map(|list| list.split_terminator(','))
            .map(String::from)
            .collect()
    }

    pub fn may_create(&self) -> bool {
        self.annotations()
            .get(names::DISABLE_CREATE)
            .is_none_or(|value| value != "true")
    }
}
