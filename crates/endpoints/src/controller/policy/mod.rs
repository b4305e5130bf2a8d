//! Keeps EndpointPolicies. The slice controller decides each one just before it plans that Service.

mod observers;
mod routing;
mod status;

pub use self::{
    observers::{Observers, review},
    routing::{Routed, Router},
    status::StatusReconciler,
};
