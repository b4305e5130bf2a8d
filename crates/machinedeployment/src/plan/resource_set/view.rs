//! What the planner of a `ClusterResourceSet` is given, and what it returns.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::content::Lookup;
use crate::{
    model::{Cluster, ClusterResourceSet, ClusterResourceSetBinding, ResourceRef},
    plan::scope::Scope,
};

/// A Cluster of the set's namespace.
pub struct TargetCluster<'a> {
    pub cluster: &'a Cluster,
    pub binding: Option<&'a ClusterResourceSetBinding>,
    /// Why the last attempt to send it this set's resources failed.
    pub failure: Option<String>,
}

pub struct View<'a> {
    pub set: &'a ClusterResourceSet,
    /// By name.
    pub clusters: Vec<TargetCluster<'a>>,
    /// Whether any binding still has an entry for the set.
    pub is_bound: bool,
    pub find: &'a dyn Fn(&ResourceRef) -> Lookup,
    pub scope: &'a Scope,
    pub now: Timestamp,
}

pub struct Plan {
    pub set: ClusterResourceSet,
    /// Resources as they are, and with the set as an owner, which has `clusterctl move` take them along.
    pub owned: Vec<OwnedResource>,
}

pub struct OwnedResource {
    pub resource: ResourceRef,
    pub old: ObjectMeta,
    pub new: ObjectMeta,
}
