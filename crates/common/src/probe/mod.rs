//! Health checks of published addresses: when to make them, and what they ask.

mod check;
mod failure;
mod grpc;
mod http;
mod schedule;
mod tcp;

pub use self::{check::Probe, failure::Failure, schedule::Schedule, tcp::is_reachable};
