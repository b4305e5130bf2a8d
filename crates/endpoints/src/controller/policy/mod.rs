//! Keeps EndpointPolicies. The slice controller decides each one just before it plans that Service.

mod observers;
mod resolver;
mod routing;
mod status;

pub use self::{
    observers::Observers,
    routing::{Routed, Router},
    status::StatusReconciler,
};
