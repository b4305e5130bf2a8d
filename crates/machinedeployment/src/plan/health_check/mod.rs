//! A MachineHealthCheck: which Machines it marks, and whether their remediation is allowed.

mod health;
mod planner;
#[cfg(test)]
mod tests;
mod view;

pub use self::{
    planner::{plan, stalled},
    view::{MachineUpdate, Plan, Request, Target, View},
};
