//! The status of an `EndpointPolicy`, as it is stored.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};
use trimtab_common::conditions::Condition;

/// What Trimtab has made of the policy.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointPolicyStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// The backend whose endpoints are published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_backend: Option<String>,

    /// The Pod that takes the traffic, while it is the only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_pod: Option<String>,

    /// How many Pods or addresses are published as ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_endpoints: Option<i64>,

    /// Each backend of the spec that is in force, in its order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backends: Vec<BackendStatus>,

    /// Ready is true while the Service gets traffic as the present spec says. Activated is true once the policy has been in force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,
}

impl EndpointPolicyStatus {
    /// The renewals that count no longer.
    pub fn expired_leases(&self) -> impl Iterator<Item = &String> {
        self.backends
            .iter()
            .filter_map(|it| it.expired_lease.as_ref())
    }
}

/// One backend, active or not.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendStatus {
    /// Its name.
    pub name: String,

    /// The Pods or addresses that take traffic while it is active.
    pub ready: i64,

    /// The Pods that are ready too, but do not hold the Lease or are beyond maxActive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standby: Option<i64>,

    /// What is wrong with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,

    /// The holder and the renewal that Trimtab has seen run out, so that a restart does not take them for new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expired_lease: Option<String>,

    /// Each address of each host. A restart goes on from these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostStatus>,

    /// What its check has found of each Pod. It lists at most 32, those that pass first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodStatus>,
}

/// One Pod of a backend that has a check.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodStatus {
    /// Its name.
    pub name: String,

    /// Whether it passes its check.
    pub passes: bool,

    /// Why it does not pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,

    /// It passes and is ready, but the one Pod that maxActive allows passes too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rival: bool,
}

/// One address of a host, or why the host has none.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostStatus {
    /// The host, as the spec names it.
    pub host: String,

    /// An address that may be published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,

    /// Whether it passes its check. Absent until that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,

    /// Why it is not ready, or has no address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
