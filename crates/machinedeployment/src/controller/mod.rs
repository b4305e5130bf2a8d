//! The running controllers: one shared state, and a queue and a reconciler for each kind.

mod binding;
mod cluster;
mod context;
mod deletion;
mod deployment;
mod drain;
mod freshness;
mod health_check;
mod kubeconfig;
mod machine;
mod manager;
mod metrics;
pub mod providers;
mod resource_set;
pub mod save;
mod set;
mod settings;
mod start;
mod state;
mod unreadable;
mod wake;
mod workloads;

pub use self::{
    settings::{Controller, Settings},
    start::set_up,
};
