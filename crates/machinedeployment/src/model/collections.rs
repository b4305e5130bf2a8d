//! Where each kind's objects are.

use std::sync::LazyLock;

use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Secret},
};
use kube::core::{ApiResource, GroupVersionKind};
use trimtab_common::Collection;

use super::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, Machine, MachineDeployment,
    MachineDrainRule, MachineHealthCheck, MachineSet, ResourceKind, ResourceRef, names,
    policy::RolloutPolicy, values::VERSION,
};

pub static DEPLOYMENTS: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineDeployment>);

pub static SETS: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineSet>);

pub static MACHINES: LazyLock<Collection> = LazyLock::new(Collection::of::<Machine>);

pub static CLUSTERS: LazyLock<Collection> = LazyLock::new(Collection::of::<Cluster>);

pub static REVISIONS: LazyLock<Collection> =
    LazyLock::new(|| Collection::of::<ControllerRevision>().labelled(names::HISTORY_OF));

pub static HEALTH_CHECKS: LazyLock<Collection> =
    LazyLock::new(Collection::of::<MachineHealthCheck>);

pub static DRAIN_RULES: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineDrainRule>);

pub static RESOURCE_SETS: LazyLock<Collection> =
    LazyLock::new(Collection::of::<ClusterResourceSet>);

pub static BINDINGS: LazyLock<Collection> =
    LazyLock::new(Collection::of::<ClusterResourceSetBinding>);

pub static POLICIES: LazyLock<Collection> = LazyLock::new(Collection::of::<RolloutPolicy>);

pub static POOLS: LazyLock<Collection> =
    LazyLock::new(|| collection("cluster.x-k8s.io", "MachinePool"));

pub static EXTENSIONS: LazyLock<Collection> =
    LazyLock::new(|| collection("runtime.cluster.x-k8s.io", "ExtensionConfig"));

pub(super) fn collection(group: &str, kind: &str) -> Collection {
    Collection::dynamic(ApiResource::from_gvk(&GroupVersionKind::gvk(
        group, VERSION, kind,
    )))
}

pub fn resource_collection(resource: &ResourceRef, namespace: &str) -> Collection {
    match resource.kind {
        ResourceKind::ConfigMap => Collection::of::<ConfigMap>().within(namespace),
        ResourceKind::Secret => Collection::of::<Secret>().within(namespace),
    }
}
