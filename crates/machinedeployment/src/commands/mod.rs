//! The subcommands.

mod approve;
pub mod check;
mod follow;
mod history;
mod input;
mod list;
pub mod plan;
pub mod rollout;
pub mod status;
mod tree;
