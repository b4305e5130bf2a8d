//! Where each kind's objects are.

use std::sync::LazyLock;

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::core::{ApiResource, GroupVersionKind};
use trimtab_common::Collection;

use crate::{Cluster, Machine, MachineDeployment, MachineSet, names, values::VERSION};

pub static DEPLOYMENTS: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineDeployment>);

pub static SETS: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineSet>);

pub static MACHINES: LazyLock<Collection> = LazyLock::new(Collection::of::<Machine>);

pub static CLUSTERS: LazyLock<Collection> = LazyLock::new(Collection::of::<Cluster>);

pub static CLASSES: LazyLock<Collection> =
    LazyLock::new(|| untyped("ClusterClass", "clusterclasses"));

pub static POOLS: LazyLock<Collection> = LazyLock::new(|| untyped("MachinePool", "machinepools"));

/// A kind of Cluster API's for which Trimtab has no type.
fn untyped(kind: &str, plural: &str) -> Collection {
    let kind = GroupVersionKind::gvk("cluster.x-k8s.io", VERSION, kind);
    Collection::dynamic(ApiResource::from_gvk_with_plural(&kind, plural))
}

pub static REVISIONS: LazyLock<Collection> =
    LazyLock::new(|| Collection::of::<ControllerRevision>().labelled(names::HISTORY_OF));

/// What a process says while the server lacks one of Cluster API's kinds.
pub const HOW_TO_INSTALL: &str =
    "install the chart with crds.install=true, or run `kubectl create -f crds/cluster-api/`";
