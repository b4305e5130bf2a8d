//! Where each kind's objects are.

use std::sync::LazyLock;

use k8s_openapi::api::apps::v1::ControllerRevision;
use trimtab_common::Collection;

use crate::{Cluster, Machine, MachineDeployment, MachineSet, names};

pub static DEPLOYMENTS: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineDeployment>);

pub static SETS: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineSet>);

pub static MACHINES: LazyLock<Collection> = LazyLock::new(Collection::of::<Machine>);

pub static CLUSTERS: LazyLock<Collection> = LazyLock::new(Collection::of::<Cluster>);

pub static REVISIONS: LazyLock<Collection> =
    LazyLock::new(|| Collection::of::<ControllerRevision>().labelled(names::HISTORY_OF));

/// What a process says while the server lacks one of Cluster API's kinds.
pub const HOW_TO_INSTALL: &str =
    "install the chart with crds.install=true, or run `kubectl create -f crds/cluster-api/`";
