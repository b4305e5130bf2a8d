//! The Machine reconciler.

mod access;
mod deletion;
mod drain;
mod reconciler;

pub use self::reconciler::MachineReconciler;
