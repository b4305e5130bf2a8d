//! The subcommands.

mod approve;
pub mod check;
mod follow;
mod history;
mod input;
mod list;
pub mod plan;
mod release;
pub mod rollout;
mod selection;
pub mod status;
mod templates;
mod tree;
