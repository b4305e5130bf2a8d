//! The running controllers: one shared state, and a queue and a reconciler for each kind.

mod binding;
mod cluster;
mod context;
mod deployment;
mod health_check;
mod kubeconfig;
mod machine;
mod metrics;
mod resource_set;
pub mod save;
mod set;
mod start;
mod state;
mod unreadable;
mod watches;

pub use self::start::set_up;
