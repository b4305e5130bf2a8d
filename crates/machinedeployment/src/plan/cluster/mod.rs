//! A Cluster: what it owns, what it copies from its providers, and the order in which it goes.

mod outcome;
mod planner;
mod status;
pub mod teardown;
mod view;

pub use self::{
    outcome::{KubeconfigStep, Plan},
    planner::plan,
    view::{ProviderRef, View},
};
