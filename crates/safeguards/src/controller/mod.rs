//! The running safeguards: their watches, and a reconciler each for Clusters, deployments, policies, checks, repairs
//! and providers' templates.

mod admission;
mod checks;
mod cluster;
mod context;
mod control_planes;
mod deciding;
mod decisions;
mod deployment;
mod events;
mod handlers;
mod metrics;
mod policy;
mod prometheus;
mod repair;
mod reverts;
mod start;
mod state;
mod templates;
mod views;

pub use self::{context::Settings, start::Safeguards};
