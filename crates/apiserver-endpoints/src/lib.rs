//! Keeps `default/kubernetes` leading to the API servers that answer, and only to them.
//!
//! ```text
//! Leases, --address ──name──▶ candidates ──/readyz──▶ members ──▶ Endpoints, EndpointSlice
//!    ▲                                       │
//!    └── each instance's Lease lists the servers that it finds answering
//! ```

mod cli;
mod commands;
mod controller;
mod model;
mod plan;

pub use crate::{cli::Cli, model::member::LABEL as MEMBER_LABEL, plan::fuzzing};

/// The binary's, the Leases' and the field manager's name.
const NAME: &str = "trimtab-apiserver-endpoints";
