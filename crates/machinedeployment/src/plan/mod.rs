//! The rules. No client, no clock.
//!
//! Each kind has a folder, whose planner takes objects and returns them as they should be. The files beside the
//! folders hold the rules that several kinds share.

pub mod cluster;
pub mod deployment;
pub mod health_check;
pub mod inherit;
pub mod machine;
pub mod manager;
pub mod pacing;
pub mod resource_set;
pub mod set;
pub mod standing;
pub mod summary;
pub mod takeover;
pub mod template;
#[cfg(test)]
mod tests;
pub mod unreadable;
pub mod v1beta1;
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

    /// Whether this says only that a provider's object does not exist.
    pub fn is_absence(&self) -> bool {
        self.reason == "DoesNotExist"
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

/// The sooner of two requests to look again.
pub fn sooner(
    first: Option<std::time::Duration>,
    second: Option<std::time::Duration>,
) -> Option<std::time::Duration> {
    first.into_iter().chain(second).min()
}
