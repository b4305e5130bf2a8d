//! EndpointPolicy: which backend is active, and which of its Pods or hosts the Service publishes.
//!
//! [`decide`] turns a policy and what has been [`observed`] for it into a `Routing`. From there the Service's slices
//! and Endpoints are planned as for any selector.

mod backend;
mod candidate;
pub mod checks;
mod choice;
mod conflicts;
mod decision;
mod evaluation;
mod external;
mod holder;
mod leader;
pub mod observed;
pub mod places;
mod pod_checks;
pub mod pods;
pub mod published;
pub mod status;
#[cfg(test)]
mod tests;
mod versions;
mod view;

pub use self::{
    decision::{Decision, decide, obstacle_in},
    evaluation::{Switch, evaluate},
    external::AllowedRanges,
    versions::Versions,
    view::{LastResort, Now, View},
};
