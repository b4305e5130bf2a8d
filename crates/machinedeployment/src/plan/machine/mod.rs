//! A Machine: what it copies from its providers and its Node, its conditions, and its deletion's stages.

mod conditions;
pub mod deletion;
pub mod drain;
pub mod node;
mod node_lookup;
mod planner;
mod view;
pub mod volumes;

pub use self::{
    node_lookup::NodeLookup,
    planner::plan,
    view::{Plan, View},
};
