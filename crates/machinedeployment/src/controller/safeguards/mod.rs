//! The safeguards: one reconciler for each deployment's pause, and one for the queue and the policies' statuses.

mod fleet;
mod gate;
mod policy;

pub use self::{gate::GateReconciler, policy::PolicyReconciler};
