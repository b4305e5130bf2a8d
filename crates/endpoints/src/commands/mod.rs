//! The subcommands. They plan with the controller's own rules, from a single read of the cluster.

mod adopt;
mod adopted;
mod command;
mod diff;
mod differences;
mod drafts;
mod explain;
mod handover;
mod in_use;
mod lookup;
mod policies;
mod policy_summary;
mod preview;
mod published;
mod release;
mod release_all;
mod snapshot;
mod status;
mod verdict;

pub use self::command::Command;
