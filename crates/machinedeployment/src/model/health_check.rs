//! MachineHealthCheck. The doc comments are the descriptions in the CRD.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Reference, conditions::Condition};

/// Which Machines are checked, for what, and what is done about a failure.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineHealthCheck",
    namespaced,
    status = "HealthCheckStatus"
)]
#[kube(
    shortname = "mhc",
    category = "cluster-api",
    derive = "PartialEq",
    derive = "Default"
)]
#[kube(doc = "Finds unhealthy Machines, and has them replaced or repaired.")]
#[serde(rename_all = "camelCase")]
pub struct HealthCheckSpec {
    /// The Cluster whose Machines are checked. Cannot change.
    pub cluster_name: String,
    /// Which of its Machines. Cannot be empty.
    pub selector: LabelSelector,
    /// What makes a Machine unhealthy.
    #[serde(default)]
    pub checks: Checks,
    /// What is done about one.
    #[serde(default)]
    pub remediation: HealthCheckRemediation,
}

/// What makes a Machine unhealthy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Checks {
    /// How long a Machine may go without a Node. The default is 600, and 0 means no limit.
    #[schemars(range(min = 0))]
    pub node_startup_timeout_seconds: Option<i32>,
    /// Conditions of its Node.
    pub unhealthy_node_conditions: Vec<UnhealthyCondition>,
    /// Conditions of the Machine itself.
    pub unhealthy_machine_conditions: Vec<UnhealthyCondition>,
}

/// A condition that has had a status for too long.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnhealthyCondition {
    /// The condition's type.
    pub r#type: String,
    /// True, False or Unknown, as a string.
    pub status: String,
    /// For how long.
    #[schemars(range(min = 0))]
    pub timeout_seconds: i32,
}

/// What is done about an unhealthy Machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthCheckRemediation {
    /// The limits outside which nothing is done.
    pub trigger_if: TriggerIf,
    /// A provider's template for a repair request. Without one, the Machine's owner replaces it.
    pub template_ref: Option<TemplateRef>,
}

/// Limits on how many Machines may be unhealthy, those without a Node included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TriggerIf {
    /// At most this number, or percentage rounded down.
    pub unhealthy_less_than_or_equal_to: Option<IntOrString>,
    /// Within this range, such as [3-5]. It takes precedence.
    #[schemars(regex(pattern = r"^\[[0-9]+-[0-9]+\]$"))]
    pub unhealthy_in_range: Option<String>,
}

/// A template in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateRef {
    /// Its group and version.
    pub api_version: String,
    /// Its kind, which ends in Template.
    pub kind: String,
    /// Its name.
    pub name: String,
}

/// What the check has found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthCheckStatus {
    /// Whether remediation is allowed.
    pub conditions: Vec<Condition>,
    /// How many Machines are checked.
    pub expected_machines: Option<i32>,
    /// How many of them are healthy.
    pub current_healthy: Option<i32>,
    /// How many more may turn unhealthy before remediation stops.
    pub remediations_allowed: Option<i32>,
    /// Their names.
    pub targets: Vec<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

impl TemplateRef {
    /// The same reference, without its version.
    pub fn reference(&self) -> Reference {
        Reference {
            api_group: self
                .api_version
                .split('/')
                .next()
                .unwrap_or_default()
                .into(),
            kind: self.kind.clone(),
            name: self.name.clone(),
        }
    }

    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }
}
