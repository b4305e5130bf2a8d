//! The subcommands.

pub mod status;
