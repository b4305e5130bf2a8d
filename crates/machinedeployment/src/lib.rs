//! Rolls Cluster API Machines out within their surge and availability bounds.
//!
//! ```text
//! MachineDeployment ──owns──▶ MachineSet ──owns──▶ Machine ──owns──▶ bootstrap config, infrastructure
//!        │                        └── clones the two templates ─────────────▲
//!        └──▶ ControllerRevision                      Machine ──by provider ID──▶ Node, in the Cluster
//! ```

mod api;
mod cli;
mod commands;
mod controller;
mod plan;

pub use api::crds::crds;
pub use cli::Cli;

/// The binary's, the Lease's and the field manager's name.
const NAME: &str = "trimtab-machinedeployment";
