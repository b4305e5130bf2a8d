//! A MachineDeployment: which sets are its own, what they inherit, their sizes, and its history.

mod planner;
pub mod preview;
pub mod rollout;
pub mod rollout_status;
mod sets;
#[cfg(test)]
mod simulation;
mod stall;
mod status;
mod view;

pub use self::{
    planner::plan,
    sets::for_rollout,
    view::{Plan, View},
};
