//! Cluster API's kinds, and as much of the providers' and the workload cluster's as the contract names.
//!
//! Changes are sent as merge patches of what differs, so fields that these types lack survive.

mod cluster;
mod collections;
pub mod conditions;
pub mod crds;
mod deployment;
mod drain_rule;
mod external;
pub mod gate;
mod health_check;
mod installed;
pub mod json;
mod machine;
pub mod managed_fields;
pub mod manifests;
pub mod names;
mod node;
pub mod owners;
pub mod policy;
mod resource_set;
mod set;
pub mod slim;
mod values;

pub use self::{
    cluster::*,
    collections::{
        BINDINGS, CLUSTERS, DEPLOYMENTS, DRAIN_RULES, EXTENSIONS, HEALTH_CHECKS, MACHINES,
        POLICIES, POOLS, RESOURCE_SETS, REVISIONS, SETS, resource_collection,
    },
    deployment::*,
    drain_rule::*,
    external::*,
    health_check::*,
    installed::*,
    machine::*,
    node::*,
    resource_set::*,
    set::*,
    values::{Contract, Map, VERSION},
};
