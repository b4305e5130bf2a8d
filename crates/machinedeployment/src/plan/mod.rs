//! The rules. No client, no clock.
//!
//! [`rollout`] and [`replicas`] hold the arithmetic that the bounds rest on, over plain counts. The other
//! planners take objects and return them as they should be.

pub mod cluster;
pub mod deployment;
pub mod drain;
pub mod history;
pub mod inherit;
pub mod machine;
pub mod node;
pub mod preflight;
pub mod progress;
pub mod replicas;
pub mod rollout;
pub mod set;
#[cfg(test)]
mod simulation;
pub mod standing;
pub mod summary;
pub mod template;
#[cfg(test)]
mod tests;
pub mod validation;

use sha2::{Digest, Sha256};

/// Why something cannot go ahead: a condition's reason and message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    pub fn no_cluster(name: &str) -> Self {
        Self::new(
            "ClusterNotFound",
            format!("the Cluster {name} does not exist"),
        )
    }
}

/// Up to 32 characters that look random, and are the same for any process that starts from `seed`.
pub fn suffix(seed: &str, length: usize) -> String {
    trimtab_common::names::suffix(&Sha256::digest(seed)[..length])
}

pub fn int32(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
