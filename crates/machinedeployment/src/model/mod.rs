//! Cluster API's kinds, and as much of the providers' and the workload cluster's as the contract names.
//!
//! Changes are sent as merge patches of what differs, so fields that these types lack survive.

mod cluster;
pub mod crds;
mod deployment;
mod external;
pub mod json;
mod machine;
pub mod names;
mod node;
pub mod owners;
mod set;

use std::{collections::BTreeMap, sync::LazyLock};

pub use cluster::*;
pub use deployment::*;
pub use external::*;
use k8s_openapi::api::apps::v1::ControllerRevision;
pub use machine::*;
pub use node::*;
pub use set::*;
use trimtab_common::Collection;

pub type Map = BTreeMap<String, String>;
/// Fields of a newer Cluster API, carried from a template down to its Machines.
pub type Unknown = BTreeMap<String, serde_json::Value>;

pub static DEPLOYMENTS: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineDeployment>);
pub static SETS: LazyLock<Collection> = LazyLock::new(Collection::of::<MachineSet>);
pub static MACHINES: LazyLock<Collection> = LazyLock::new(Collection::of::<Machine>);
pub static CLUSTERS: LazyLock<Collection> = LazyLock::new(Collection::of::<Cluster>);
pub static REVISIONS: LazyLock<Collection> =
    LazyLock::new(|| Collection::of::<ControllerRevision>().labelled(names::HISTORY_OF));
