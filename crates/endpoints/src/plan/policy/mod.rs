//! EndpointPolicy: which backend is active, and which of its Pods or hosts the Service publishes.
//!
//! [`decide`] turns a policy and what has been [`observed`] for it into a `Routing`. From there the Service's slices
//! and Endpoints are planned as for any selector.

mod choice;
mod decision;
mod external;
pub mod observed;
pub mod pods;
mod published;
pub mod status;
#[cfg(test)]
mod tests;
mod view;

pub use self::{
    decision::{Decision, Switch, decide},
    external::{AllowedRanges, CheckJob},
    view::{Now, View},
};
