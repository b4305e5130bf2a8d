//! Rolls Cluster API Machines out within their surge and availability bounds.
//!
//! ```text
//! MachineDeployment ──owns──▶ MachineSet ──owns──▶ Machine ──owns──▶ bootstrap config, infrastructure
//!        │                        └── clones the two templates ─────────────▲
//!        └──▶ ControllerRevision                      Machine ──by provider ID──▶ Node, in the Cluster
//! ```

mod cli;
mod commands;
mod controller;
mod model;
mod plan;

pub use cli::Cli;
pub use model::crds::crds;
pub use plan::fuzzing;

/// The binary's, the Lease's and the field manager's name.
const NAME: &str = "trimtab-machinedeployment";
