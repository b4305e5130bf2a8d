//! The kinds of which little is read: namespaces, ClusterClasses, MachinePools and providers' templates.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use trimtab_cluster_api::{GroupKind, Reference, owners, values::Map};
use trimtab_common::{Key, Text};

use super::meta::fingerprint;

#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Namespace {
    pub key: Key,
    pub labels: Map,
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Class {
    pub key: Key,
    /// Of its spec. Its generation would not survive `clusterctl move`.
    pub fingerprint: String,
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Pool {
    pub key: Key,
    pub cluster_name: Text,
}

#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

impl From<Stored> for Namespace {
    fn from(stored: Stored) -> Self {
        Self {
            key: owners::key(&stored.metadata),
            labels: stored.metadata.labels.unwrap_or_default(),
        }
    }
}

impl From<Stored> for Class {
    fn from(stored: Stored) -> Self {
        Self {
            key: owners::key(&stored.metadata),
            fingerprint: fingerprint(&stored.spec),
        }
    }
}

impl From<Stored> for Pool {
    fn from(stored: Stored) -> Self {
        let cluster_name = stored.spec["clusterName"].as_str();
        Self {
            key: owners::key(&stored.metadata),
            cluster_name: cluster_name.unwrap_or_default().into(),
        }
    }
}

/// Names a bootstrap or an infrastructure template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TemplateKey {
    pub kind: GroupKind,
    pub key: Key,
}

impl TemplateKey {
    pub fn new(beside: &Key, reference: &Reference) -> Self {
        Self {
            kind: reference.group_kind(),
            key: beside.sibling(&reference.name),
        }
    }
}

impl fmt::Display for TemplateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind, self.key)
    }
}
