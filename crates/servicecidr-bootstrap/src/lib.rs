//! Creates the default ServiceCIDR and the system namespaces, keeps every ServiceCIDR's life cycle, and
//! grows the Service range before it runs out.
//!
//! ```text
//! IPAddress ──lies in──▶ ServiceCIDR ◀──adds blocks── ServiceCIDRPool ──avoids──▶ Node
//! ```

mod cli;
mod commands;
mod controller;
mod model;
mod plan;

pub use model::{ServiceCIDRPool, ServiceCIDRPoolSpec, ServiceCIDRPoolStatus, fuzzing};

pub use crate::cli::Cli;

/// The binary's, the Lease's and the field manager's name.
const NAME: &str = "trimtab-servicecidr-bootstrap";
