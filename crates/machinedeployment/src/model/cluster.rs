//! As much of Cluster as the other kinds need. The doc comments are the descriptions in the CRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_common::conditions::Condition;

use super::Reference;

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
    /// Provisioning, Provisioned or Deleting.
    pub phase: Option<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

/// The steps of provisioning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInitialization {
    /// The infrastructure cluster is provisioned, or there is none.
    pub infrastructure_provisioned: Option<bool>,
    /// The cluster's kubeconfig has worked.
    pub control_plane_initialized: Option<bool>,
}

impl Cluster {
    /// Reads a Cluster, whose `spec` is optional in the API.
    pub fn from_json(mut object: serde_json::Value) -> Result<Self, serde_json::Error> {
        if object.is_object() && object["spec"].is_null() {
            object["spec"] = serde_json::json!({});
        }
        serde_json::from_value(object)
    }
}
