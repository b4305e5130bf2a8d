//! The rules: an observed [`Cluster`] goes in, changes come out. No client, no clock.

mod changes;
mod endpoints;
pub mod hints;
pub(crate) mod members;
pub mod membership;
mod mirror;
pub(crate) mod needs;
pub(crate) mod outage;
mod packing;
mod planner;
pub(crate) mod policy;
pub(crate) mod reason;
mod settings;
mod slices;
mod subsets;
#[cfg(test)]
mod tests;
pub(crate) mod upstream;

pub(crate) use self::changes::Verb;
pub use self::{
    changes::{Change, Edit, Notice, Plan, Step, Tally},
    planner::plan,
    settings::{Controller, Scope, Settings},
};
pub use crate::deprecated::Part;
