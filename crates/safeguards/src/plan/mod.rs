//! The rules. No client, no clock.
//!
//! [`decide::decide`] is the core, and knows no kind: it takes subjects and policies, and says of each subject whether
//! it is held or allowed. A kind has a folder that turns its objects into a subject, and a decision into writes.

pub mod admission;
pub mod decide;
pub mod deployment;
pub mod fuzzing;
mod gates;
mod membership;
pub mod policy;
mod queue;
mod standing;
pub mod status;
pub mod subject;
#[cfg(test)]
mod tests;
mod turn;
mod windows;
