//! A deployment's Cluster, its namespace, and its providers' templates.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use trimtab_cluster_api::{GroupKind, Reference, owners, values::Map};
use trimtab_common::Key;

#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Cluster {
    pub key: Key,
    pub is_paused: bool,
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Stored")]
pub struct Namespace {
    pub key: Key,
    pub labels: Map,
}

/// As much of either as is read.
#[derive(Deserialize)]
struct Stored {
    metadata: ObjectMeta,
    spec: Option<StoredSpec>,
}

#[derive(Deserialize)]
struct StoredSpec {
    paused: Option<bool>,
}

impl From<Stored> for Cluster {
    fn from(stored: Stored) -> Self {
        Self {
            key: owners::key(&stored.metadata),
            is_paused: stored.spec.is_some_and(|it| it.paused == Some(true)),
        }
    }
}

impl From<Stored> for Namespace {
    fn from(stored: Stored) -> Self {
        Self {
            key: owners::key(&stored.metadata),
            labels: stored.metadata.labels.unwrap_or_default(),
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
