//! A MachineSet: which Machines are its own, what they inherit, and which come and go.

pub mod candidates;
pub mod clones;
mod planner;
mod preflight;
pub mod replicas;
mod view;

pub use self::{
    planner::plan,
    replicas::{members, reserved},
    view::{Plan, View},
};
