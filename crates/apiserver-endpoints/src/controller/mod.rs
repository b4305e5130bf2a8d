//! The running controller: the Endpoints and the slice, the Service, a Lease and a ConfigMap, on one queue.

mod authentication;
mod checks;
mod cleanup;
mod context;
mod key;
mod leases;
mod metrics;
mod names;
mod publish;
mod reconciler;
mod service;
mod start;
mod state;

pub use self::{
    authentication::{TrustFiles, TrustSettings},
    start::set_up,
};
