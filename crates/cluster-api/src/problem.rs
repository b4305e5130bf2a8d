//! Why something cannot go ahead.

use crate::conditions::Reason;

/// Why something cannot go ahead: a condition's reason and message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    /// Whether this says only that a provider's object does not exist.
    pub fn is_absence(&self) -> bool {
        self.reason == Reason::DoesNotExist
    }

    pub fn no_cluster(name: &str) -> Self {
        Self::new(
            Reason::ClusterNotFound,
            format!("the Cluster {name} does not exist"),
        )
    }
}
