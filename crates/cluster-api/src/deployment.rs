//! MachineDeployment. The doc comments are the descriptions in the CRD.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Time, util::intstr::IntOrString};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    GroupSpec, GroupStatus, conditions,
    conditions::{Condition, ConditionType},
    names,
};

/// The Machines that there should be, and how to get there.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachineDeployment",
    namespaced,
    status = "DeploymentStatus"
)]
#[kube(
    shortname = "md",
    category = "cluster-api",
    derive = "PartialEq",
    derive = "Default"
)]
#[kube(doc = "A pool of Machines that are replaced gradually when their template changes.")]
pub struct DeploymentSpec {
    #[serde(flatten)]
    pub group: GroupSpec,
    /// Holds the rollout. Scaling, healing and changes in place go on.
    pub paused: Option<bool>,
    /// When and how Machines are replaced.
    #[serde(default)]
    pub rollout: Rollout,
    /// How unhealthy Machines are replaced.
    #[serde(default)]
    pub remediation: Remediation,
}

/// When and how Machines are replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rollout {
    /// Once this time has passed, Machines of sets made before it are replaced.
    pub after: Option<Time>,
    /// How they are replaced.
    pub strategy: Strategy,
}

/// How Machines are replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Strategy {
    /// By a rolling update or, on delete, only as somebody deletes the old Machines.
    #[schemars(regex(pattern = "^(RollingUpdate|OnDelete)$"))]
    pub r#type: Option<String>,
    /// The bounds of a rolling update.
    pub rolling_update: RollingUpdate,
}

/// The bounds of a rolling update. They cannot both be 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    /// How many Machines there may be above replicas: a number, or a percentage that is rounded up.
    pub max_surge: Option<IntOrString>,
    /// How many fewer than replicas may be available: a number, or a percentage that is rounded down.
    pub max_unavailable: Option<IntOrString>,
}

/// How unhealthy Machines are replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Remediation {
    /// How many at once: a number, or a percentage that is rounded up. Unset, there is no limit.
    pub max_in_flight: Option<IntOrString>,
}

/// The Machines that there are, and how the rollout stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeploymentStatus {
    #[serde(flatten)]
    pub group: GroupStatus,
    /// Whether there are too few Machines, too many, or the right number.
    pub phase: Option<String>,
}

impl DeploymentSpec {
    pub fn is_on_delete(&self) -> bool {
        self.rollout.strategy.r#type.as_deref() == Some("OnDelete")
    }
}

impl MachineDeployment {
    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.group.conditions)
    }

    pub fn conditions_mut(&mut self) -> &mut Vec<Condition> {
        &mut self.status.get_or_insert_default().group.conditions
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        conditions::find(self.conditions(), kind)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    /// Sets or removes an annotation.
    pub fn annotate(&mut self, key: &str, value: Option<String>) {
        match value {
            Some(value) => drop(self.annotations_mut().insert(key.into(), value)),
            None => drop(
                self.metadata
                    .annotations
                    .as_mut()
                    .map(|all| all.remove(key)),
            ),
        }
    }

    /// Whether the safeguards have taken charge of it.
    pub fn is_guarded(&self) -> bool {
        self.annotation(names::POLICIES).is_some()
    }

    /// The policies that guarded it when it was last written.
    pub fn policies(&self) -> impl Iterator<Item = &str> {
        self.annotation(names::POLICIES)
            .into_iter()
            .flat_map(|list| list.split_terminator(','))
    }
}
