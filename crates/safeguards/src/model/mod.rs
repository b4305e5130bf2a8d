//! RolloutPolicy, the stored record, and as much of each watched kind as the safeguards read.

pub mod admission;
pub mod cluster;
mod control_plane;
mod deployment;
pub mod format2;
pub mod machine;
mod meta;
pub mod policy;
pub mod providers;
pub mod record;
mod revision;
pub mod set;
mod surroundings;

pub use self::{
    cluster::Cluster,
    control_plane::ControlPlane,
    deployment::Deployment,
    machine::Machine,
    meta::{Meta, Patch, fingerprint},
    revision::Revision,
    set::Set,
    surroundings::{Class, Namespace, Pool, TemplateKey},
};
