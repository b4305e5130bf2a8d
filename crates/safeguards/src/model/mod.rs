//! RolloutPolicy, the stored record, and as much of each watched kind as the safeguards read.

pub mod admission;
mod deployment;
pub mod format2;
mod machine;
mod meta;
pub mod policy;
pub mod providers;
pub mod record;
pub mod set;
mod surroundings;

pub use self::{
    deployment::Deployment,
    machine::Machine,
    meta::{Meta, Patch},
    set::Set,
    surroundings::{Cluster, Namespace, TemplateKey},
};
