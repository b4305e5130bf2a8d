//! MachineDeployments: how one is observed, and how a decision about it is enforced.

mod enforce;
mod marks;
mod observe;
mod report;
pub mod requests;
mod sizes;
mod upkeep;
mod view;

pub use self::{
    enforce::{Notice, Plan, enforce},
    observe::observe,
    view::{Family, View},
};
