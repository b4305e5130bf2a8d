//! As much of a workload cluster's Node as a Machine needs.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{AsRefStr, Display};

use super::values::{Map, Unknown};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: NodeMeta,
    pub spec: NodeSpec,
    #[serde(skip_serializing)]
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeMeta {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Map,
    pub annotations: Map,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub unschedulable: Option<bool>,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    pub effect: String,
    pub value: Option<String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub conditions: Vec<NodeCondition>,
    pub node_info: Value,
    pub volumes_attached: Vec<AttachedVolume>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeCondition {
    pub r#type: String,
    pub status: String,
    #[serde(rename = "lastTransitionTime")]
    pub since: Option<jiff::Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct AttachedVolume {
    pub name: String,
}

/// The kubelet's conditions that a Machine's health depends on.
#[derive(Clone, Copy, Debug, AsRefStr, Display)]
pub enum NodeConditionType {
    Ready,
    MemoryPressure,
    DiskPressure,
    PIDPressure,
}

impl Node {
    /// Whether a condition holds; none if it is absent or unknown.
    pub fn holds(&self, kind: NodeConditionType) -> Option<bool> {
        let condition = self
            .status
            .conditions
            .iter()
            .find(|condition| condition.r#type == kind.as_ref())?;
        match &*condition.status {
            "Unknown" => None,
            status => Some(status == "True"),
        }
    }

    /// Its kubelet has gone silent, so nothing that it is asked to do will be done.
    pub fn is_unreachable(&self) -> bool {
        self.status.conditions.iter().any(|condition| {
            condition.r#type == NodeConditionType::Ready.as_ref() && condition.status == "Unknown"
        })
    }

    /// Whether anything but a heartbeat tells the two apart.
    pub fn differs(&self, other: &Self) -> bool {
        let own = &self.metadata;
        let others = &other.metadata;
        (
            &own.uid,
            &own.labels,
            &own.annotations,
            &self.spec,
            &self.status,
        ) != (
            &others.uid,
            &others.labels,
            &others.annotations,
            &other.spec,
            &other.status,
        )
    }
}
