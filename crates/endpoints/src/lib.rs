//! Keeps every Service's Endpoints and EndpointSlices following its Pods.
//!
//! ```text
//! Service ──selects──▶ Pod ──runs on──▶ Node (zone, CPU)
//!    ├── same name ──▶ EndpointPolicy ──chooses among──▶ Pods and outside hosts
//!    ├── same name ──▶ Endpoints ──mirrored, if the Service has no selector──▶ EndpointSlice
//!    └── by label ───▶ EndpointSlice
//! ```
//!
//! [`model`] has compact records of these and indexes them, and [`plan`] holds the rules. The controller and the
//! subcommands use the same two.

mod cli;
mod commands;
mod controller;
pub mod model;
pub mod plan;

pub use crate::{cli::Cli, model::policy_resource::crd as policy_crd};

/// The binary's, the Lease's and the field manager's name.
const NAME: &str = "trimtab-endpoints";
