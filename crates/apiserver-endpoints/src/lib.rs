//! Keeps `default/kubernetes` leading to the API servers that answer, and only to them.
//!
//! ```text
//! Leases, --address ──name──▶ candidates ──/readyz──▶ members ──▶ Endpoints, EndpointSlice
//!    ▲                                       │
//!    └── each instance's Lease lists the servers that it finds answering
//! ```

mod cli;
mod controller;
mod member;
mod plan;
mod sources;
mod status;

pub use cli::Cli;

/// The binary's, the Leases' and the field manager's name.
const NAME: &str = "trimtab-apiserver-endpoints";
