//! The subcommands.

mod approve;
pub mod check;
mod cluster_changes;
mod cluster_tree;
mod fleet;
mod follow;
mod history;
mod input;
mod list;
pub mod plan;
mod plan_topology;
mod release;
pub mod rollout;
mod selection;
pub mod status;
mod templates;
mod tree;
