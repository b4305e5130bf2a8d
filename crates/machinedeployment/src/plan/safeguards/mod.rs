//! RolloutPolicies: which deployments stay at `spec.paused`, and which may roll.
//!
//! 1. `standing` judges one deployment by itself: what there is to roll, how its turn goes, and its own gates.
//! 2. `queue` puts the standings in order, and gives each waiting deployment a verdict.
//! 3. `planner` turns one standing and its verdict into writes.

pub mod change;
#[cfg(test)]
mod model;
mod planner;
pub mod policy;
pub mod queue;
#[cfg(test)]
mod simulation;
mod standing;
pub mod status;
#[cfg(test)]
mod tests;
mod turn;
mod upkeep;
mod view;
mod windows;

pub use self::{
    planner::plan,
    standing::Standing,
    view::{Notice, Plan, View},
};
