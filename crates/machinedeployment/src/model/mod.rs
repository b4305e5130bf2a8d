//! Cluster API's kinds, and as much of the providers' and the workload cluster's as the contract names. Those that
//! the safeguards read too come from `trimtab_cluster_api`.

mod collections;
pub mod crds;
mod drain_rule;
mod external;
mod health_check;
pub mod managed_fields;
mod node;
mod resource_set;

pub use trimtab_cluster_api::{
    collections::*,
    values::{Map, VERSION},
    *,
};

pub use self::{
    collections::{
        BINDINGS, DRAIN_RULES, EXTENSIONS, HEALTH_CHECKS, POOLS, RESOURCE_SETS, resource_collection,
    },
    drain_rule::*,
    external::*,
    health_check::*,
    node::*,
    resource_set::*,
};
