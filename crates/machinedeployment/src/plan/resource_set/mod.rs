//! A `ClusterResourceSet`: which Clusters it is for, and how far it has got with them. What each Cluster is sent is
//! planned with its binding, so that one that does not answer holds up no other.

pub mod binding;
pub mod content;
mod planner;
mod selection;
#[cfg(test)]
mod tests;
mod view;

pub use self::{
    planner::plan,
    view::{Plan, TargetCluster, View},
};
