//! Where the objects are of the kinds that only the machine controllers read.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::{ApiResource, GroupVersionKind};
use trimtab_common::Collection;

use super::{
    ClusterResourceSet, ClusterResourceSetBinding, MachineDrainRule, MachineHealthCheck,
    ResourceKind, ResourceRef, VERSION,
};

pub static HEALTH_CHECKS: LazyLock<Collection> =
    LazyLock::new(Collection::of::<MachineHealthCheck>);

pub static DRAIN_RULES: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineDrainRule>);

pub static RESOURCE_SETS: LazyLock<Collection> =
    LazyLock::new(Collection::of::<ClusterResourceSet>);

pub static BINDINGS: LazyLock<Collection> =
    LazyLock::new(Collection::of::<ClusterResourceSetBinding>);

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
