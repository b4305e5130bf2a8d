//! The rules. No client, no clock.
//!
//! [`decide::decide`] is the core, and knows no kind: it takes subjects and policies, and says of each subject whether
//! it is held or allowed. A kind has a folder that turns its objects into a subject, and a decision into writes.

pub mod admission;
pub mod checks;
pub mod cluster;
pub mod decide;
pub mod deployment;
mod freezes;
pub mod fuzzing;
mod gates;
mod membership;
pub mod policy;
mod queue;
pub mod repair;
pub mod report;
mod retries;
mod standing;
pub mod status;
pub mod subject;
#[cfg(test)]
mod tests;
mod turn;
mod windows;
