//! The rules. No client, no clock.
//!
//! Each kind has a folder, whose planner takes objects and returns them as they should be. The files beside the
//! folders hold the rules that several kinds share.

pub mod batching;
pub mod cluster;
pub mod connection;
pub mod deployment;
pub mod fuzzing;
pub mod health_check;
pub mod inherit;
pub mod kubeconfig;
pub mod machine;
pub mod manifest;
pub mod providers;
pub mod resource_set;
pub mod restore;
pub mod scope;
pub mod set;
pub mod settings;
pub mod summary;
pub mod takeover;
#[cfg(test)]
mod tests;
pub mod topology;
pub mod unreadable;
pub mod upstream;
pub mod v1beta1;
pub mod validation;
mod versions;
pub mod writes;

pub use trimtab_cluster_api::{
    bounds, problem, problem::Problem, template, values, values::sooner,
};
