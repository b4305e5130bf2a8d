//! The subcommands.

pub mod check;
pub mod plan;
pub mod rollout;
mod tree;
