//! Cluster. The doc comments are the descriptions in the CRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ReadinessGate, Reference, VersionCount, conditions,
    conditions::{Condition, ConditionType},
    values::Map,
};

/// The cluster that Machines join. Fields that are not listed here are kept.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "Cluster",
    namespaced,
    status = "ClusterStatus"
)]
#[kube(
    shortname = "cl",
    category = "cluster-api",
    derive = "PartialEq",
    derive = "Default",
    doc = "A cluster that Machines join."
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// Stops everything for all of its objects, the providers' too.
    pub paused: Option<bool>,
    /// The infrastructure provider's cluster.
    pub infrastructure_ref: Option<Reference>,
    /// The control plane provider's object, if there is one.
    pub control_plane_ref: Option<Reference>,
    /// Where new Nodes find the API server.
    pub control_plane_endpoint: Option<Endpoint>,
    /// More of its conditions that must hold for it to be Available.
    #[serde(default)]
    pub availability_gates: Vec<ReadinessGate>,
    /// Read only to see that it is there.
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    pub topology: Option<serde::de::IgnoredAny>,
}

/// An API server's address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    /// Its host.
    pub host: Option<String>,
    /// Its port.
    pub port: Option<i32>,
}

/// What providers wait for. Fields that are not listed here are kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Whether the infrastructure is ready, and the control plane has answered.
    pub conditions: Vec<Condition>,
    /// The steps of provisioning that are done. They never go back.
    pub initialization: ClusterInitialization,
    /// The control plane's Machines.
    pub control_plane: ReplicaCounts,
    /// All other Machines.
    pub workers: ReplicaCounts,
    /// Where Machines can be placed, from the infrastructure.
    pub failure_domains: Vec<FailureDomain>,
    /// For readers of v1beta1.
    pub deprecated: Option<Value>,
    /// Provisioning, Provisioned or Deleting.
    pub phase: Option<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

/// Numbers of Machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaCounts {
    /// How many there should be.
    pub desired_replicas: Option<i32>,
    /// How many there are.
    pub replicas: Option<i32>,
    /// How many are Ready.
    pub ready_replicas: Option<i32>,
    /// How many are Available.
    pub available_replicas: Option<i32>,
    /// How many are up to date.
    pub up_to_date_replicas: Option<i32>,
    /// How many have each version, from old to new.
    #[serde(default)]
    pub versions: Vec<VersionCount>,
}

/// A place for Machines, such as a zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FailureDomain {
    /// Its name.
    pub name: String,
    /// Whether control-plane Machines may be placed there.
    pub control_plane: Option<bool>,
    /// What else the provider says of it.
    pub attributes: Map,
}

/// The steps of provisioning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInitialization {
    /// The infrastructure cluster is provisioned, or there is none.
    pub infrastructure_provisioned: Option<bool>,
    /// The control plane has answered.
    pub control_plane_initialized: Option<bool>,
}

impl Endpoint {
    pub fn is_complete(&self) -> bool {
        self.host.as_ref().is_some_and(|host| !host.is_empty())
            && self.port.is_some_and(|port| port > 0)
    }
}

impl ClusterSpec {
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.control_plane_endpoint
            .as_ref()
            .filter(|endpoint| endpoint.is_complete())
    }

    /// The infrastructure cluster and the control plane, where it has them.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.infrastructure_ref
            .iter()
            .chain(&self.control_plane_ref)
    }
}

impl Cluster {
    pub fn conditions(&self) -> &[Condition] {
        self.status
            .as_ref()
            .map_or(&[], |status| &status.conditions)
    }

    pub fn holds(&self, kind: ConditionType) -> Option<bool> {
        conditions::holds(self.conditions(), kind)
    }
    /// Reads a Cluster, whose `spec` is optional in the API.
    pub fn from_json(mut object: serde_json::Value) -> Result<Self, serde_json::Error> {
        if object.is_object() && object["spec"].is_null() {
            object["spec"] = serde_json::json!({});
        }
        serde_json::from_value(object)
    }
}
