//! The subcommands. They plan with the controller's own rules, from a single read of the cluster.

mod adopt;
mod adopted;
mod command;
mod diff;
mod differences;
mod explain;
mod handover;
mod lookup;
mod policies;
mod policy_summary;
mod published;
mod release;
mod snapshot;
mod status;

pub use self::command::Command;
