//! Machine. The doc comments are the descriptions in the CRD.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr, VariantNames};

use super::{
    GroupKind, conditions,
    conditions::{Condition, ConditionType},
    names,
    values::Unknown,
};

/// What the machine should be.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "Machine",
    namespaced,
    status = "MachineStatus"
)]
#[kube(
    shortname = "ma",
    category = "cluster-api",
    derive = "PartialEq",
    derive = "Default",
    doc = "One host that becomes a Node."
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSpec {
    /// The Cluster that it joins. Cannot change.
    pub cluster_name: String,
    /// Where its bootstrap data comes from.
    pub bootstrap: Bootstrap,
    /// The provider's machine or, in a template, the provider's template for one.
    pub infrastructure_ref: Reference,
    /// The Kubernetes version of its kubelet, such as v1.34.3.
    pub version: Option<String>,
    /// The provider's name for the host, which its Node has too. Copied from the infrastructure.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The failure domain to create it in.
    pub failure_domain: Option<String>,
    /// How long it must be Ready before it counts as Available.
    #[schemars(range(min = 0))]
    pub min_ready_seconds: Option<i32>,
    /// More of its conditions that must hold for it to be Ready.
    #[serde(default)]
    pub readiness_gates: Vec<ReadinessGate>,
    /// Taints for its Node.
    #[serde(default)]
    pub taints: Vec<MachineTaint>,
    /// Limits on the stages of its deletion.
    #[serde(default)]
    pub deletion: Timeouts,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: Unknown,
}

/// Either a config, or a Secret that exists already.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    /// The bootstrap provider's config or, in a template, its template for one.
    pub config_ref: Option<Reference>,
    /// The Secret that holds the bootstrap data. Copied from the config, if there is one.
    pub data_secret_name: Option<String>,
}

/// An object in the same namespace. Its version is found from its CRD's contract label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    /// Its API group, without a version.
    #[schemars(
        length(min = 1, max = 253),
        regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")
    )]
    pub api_group: String,
    /// Its kind.
    #[schemars(
        length(min = 1, max = 63),
        regex(pattern = r"^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$")
    )]
    pub kind: String,
    /// Its name.
    #[schemars(
        length(min = 1, max = 253),
        regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")
    )]
    pub name: String,
}

/// A condition that counts towards Ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReadinessGate {
    /// The condition's type.
    pub condition_type: String,
    /// Positive, the default, if it must be True; Negative if it must be False.
    #[schemars(regex(pattern = "^(Positive|Negative)$"))]
    pub polarity: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: Unknown,
}

/// A taint for the Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineTaint {
    /// The taint's key.
    pub key: String,
    /// The taint's value.
    pub value: Option<String>,
    /// The taint's effect.
    #[schemars(regex(pattern = "^(NoSchedule|PreferNoSchedule|NoExecute)$"))]
    pub effect: String,
    /// Whether the taint is always kept on the Node, or put there only when it joins.
    #[schemars(regex(pattern = "^(Always|OnInitialization)$"))]
    pub propagation: String,
    #[serde(flatten)]
    #[schemars(skip)]
    pub unknown: Unknown,
}

/// In seconds. Zero, or none, means no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeouts {
    /// For draining the Node.
    #[serde(rename = "nodeDrainTimeoutSeconds")]
    #[schemars(range(min = 0))]
    pub drain: Option<i32>,
    /// For its volumes to detach.
    #[serde(rename = "nodeVolumeDetachTimeoutSeconds")]
    #[schemars(range(min = 0))]
    pub volume_detach: Option<i32>,
    /// For deleting the Node, from the start of the Machine's deletion. A Machine without one has 10.
    #[serde(rename = "nodeDeletionTimeoutSeconds")]
    #[schemars(range(min = 0))]
    pub node_deletion: Option<i32>,
}

/// What the machine is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    /// Ready, Available, up to date, and what they depend on.
    pub conditions: Vec<Condition>,
    /// The steps of provisioning that are done. They never go back.
    pub initialization: Initialization,
    /// Its Node.
    pub node_ref: Option<NodeRef>,
    /// What its Node reports about itself.
    pub node_info: Option<Value>,
    /// Its addresses, from the infrastructure.
    pub addresses: Vec<MachineAddress>,
    /// Where it is, from the infrastructure.
    pub failure_domain: Option<String>,
    /// Pending, Provisioning, Provisioned, Running or Deleting.
    pub phase: Option<String>,
    /// When the phase last changed.
    pub last_updated: Option<Time>,
    /// When the certificates of a control-plane Machine expire.
    pub certificates_expiry_date: Option<Time>,
    /// When each stage of its deletion began.
    pub deletion: DeletionTimes,
    /// For readers of v1beta1.
    pub deprecated: Option<Value>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

/// The values of `status.phase` that Trimtab sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantNames)]
pub enum MachinePhase {
    Pending,
    Provisioning,
    Provisioned,
    Running,
    Deleting,
}

/// The steps of provisioning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// The bootstrap data exists.
    pub bootstrap_data_secret_created: Option<bool>,
    /// The host exists.
    pub infrastructure_provisioned: Option<bool>,
}

/// A Node of the workload cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRef {
    /// Its name.
    pub name: String,
}

/// One address of a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MachineAddress {
    /// What kind of address it is.
    pub r#type: String,
    /// The address.
    pub address: String,
}

/// When each stage began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeletionTimes {
    /// Waiting for pre-drain hooks.
    #[serde(rename = "waitForPreDrainHookStartTime")]
    pub pre_drain_hook: Option<Time>,
    /// Draining.
    #[serde(rename = "nodeDrainStartTime")]
    pub drain: Option<Time>,
    /// Waiting for volumes.
    #[serde(rename = "waitForNodeVolumeDetachStartTime")]
    pub volume_detach: Option<Time>,
    /// Waiting for pre-terminate hooks.
    #[serde(rename = "waitForPreTerminateHookStartTime")]
    pub pre_terminate_hook: Option<Time>,
}

impl Machine {
    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.conditions)
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        conditions::find(self.conditions(), kind)
    }

    pub fn holds(&self, kind: ConditionType) -> Option<bool> {
        conditions::holds(self.conditions(), kind)
    }

    /// A Machine that is being deleted is not, whatever its status still says.
    pub fn is_available(&self) -> bool {
        self.holds(ConditionType::Available) == Some(true)
            && self.metadata.deletion_timestamp.is_none()
    }

    pub fn is_control_plane(&self) -> bool {
        self.metadata
            .labels
            .as_ref()
            .is_some_and(|labels| labels.contains_key(names::CONTROL_PLANE))
    }

    pub fn node_name(&self) -> Option<&str> {
        Some(&self.status.as_ref()?.node_ref.as_ref()?.name)
    }
}

impl MachineSpec {
    /// The bootstrap config, if any, and then the infrastructure.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.bootstrap
            .config_ref
            .iter()
            .chain([&self.infrastructure_ref])
    }
}

impl Reference {
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.api_group, &self.kind)
    }
    /// The clone called `name` of the template that this refers to.
    pub fn cloned_as(&self, name: &str) -> Self {
        let kind = self
            .kind
            .strip_suffix("Template")
            .unwrap_or(&self.kind)
            .to_owned();
        Self {
            api_group: self.api_group.clone(),
            kind,
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
