//! MachineDeployments: how one is observed, and how a decision about it is enforced.

mod enforce;
mod marks;
mod observe;
mod report;
pub mod requests;
pub mod reverts;
mod sizes;
pub mod skew;
mod upkeep;
mod view;

pub use self::{
    enforce::{Plan, enforce},
    observe::{observe, overview, shortfall},
    view::{Family, View},
};
