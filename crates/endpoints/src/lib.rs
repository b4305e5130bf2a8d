//! Keeps every Service's Endpoints and EndpointSlices following its Pods.
//!
//! ```text
//! Service ──selects──▶ Pod ──runs on──▶ Node (zone, CPU)
//!    ├── same name ──▶ Endpoints ──mirrored, if the Service has no selector──▶ EndpointSlice
//!    └── by label ───▶ EndpointSlice
//! ```
//!
//! [`model`] has compact records of these, [`cluster`] indexes them, and [`plan`] holds the rules.
//! The controller and the subcommands all use those three.

mod cli;
pub mod cluster;
mod commands;
mod controller;
pub mod model;
pub mod plan;
mod sources;

pub use cli::Cli;

/// The binary's, the Lease's and the field manager's name.
const NAME: &str = "trimtab-endpoints";
