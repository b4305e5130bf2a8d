//! The running safeguards: their watches, and a reconciler each for deployments, policies and providers' templates.

mod admission;
mod context;
mod decisions;
mod deployment;
mod handlers;
mod metrics;
mod policy;
mod start;
mod state;
mod templates;

pub use self::{context::Settings, start::Safeguards};
