//! The rules: an observed [`Cluster`] goes in, changes come out. No client, no clock.

mod changes;
pub(crate) mod delay;
mod endpoints;
mod hints;
pub(crate) mod members;
pub(crate) mod membership;
mod mirror;
pub(crate) mod needs;
pub(crate) mod node_check;
pub(crate) mod outage;
mod packing;
mod planner;
pub(crate) mod policy;
pub mod reason;
mod settings;
mod slices;
mod subsets;
#[cfg(test)]
mod tests;
pub(crate) mod upstream;

pub use self::{
    changes::{Change, Edit, Notice, Plan, Step, Tally, Verb},
    planner::plan,
    settings::{Controller, Scope, Settings},
};
