//! The subcommands. They plan with the controller's own rules, from a single read of the cluster.

mod command;
mod diff;
mod differences;
mod explain;
mod handover;
mod lookup;
mod snapshot;

pub use self::command::Command;
