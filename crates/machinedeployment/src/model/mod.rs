//! Cluster API's kinds, and as much of the providers' and the workload cluster's as the contract names.
//!
//! Changes are sent as merge patches of what differs, so fields that these types lack survive.

mod cluster;
pub mod crds;
mod deployment;
mod drain_rule;
mod external;
mod health_check;
mod installed;
pub mod json;
mod machine;
pub mod managed_fields;
pub mod manifests;
pub mod names;
mod node;
pub mod owners;
mod resource_set;
mod set;

use std::{collections::BTreeMap, sync::LazyLock};

pub use cluster::*;
pub use deployment::*;
pub use drain_rule::*;
pub use external::*;
pub use health_check::*;
pub use installed::*;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::core::{ApiResource, GroupVersionKind};
pub use machine::*;
pub use node::*;
pub use resource_set::*;
pub use set::*;
use trimtab_common::Collection;

/// The version of Cluster API's kinds that Trimtab reads and writes.
pub const VERSION: &str = "v1beta2";

pub type Map = BTreeMap<String, String>;
/// Fields of a newer Cluster API, carried from a template down to its Machines.
pub type Unknown = BTreeMap<String, serde_json::Value>;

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
pub static POOLS: LazyLock<Collection> =
    LazyLock::new(|| collection("cluster.x-k8s.io", "MachinePool"));
pub static EXTENSIONS: LazyLock<Collection> =
    LazyLock::new(|| collection("runtime.cluster.x-k8s.io", "ExtensionConfig"));

fn collection(group: &str, kind: &str) -> Collection {
    Collection::dynamic(ApiResource::from_gvk(&GroupVersionKind::gvk(
        group, VERSION, kind,
    )))
}
