//! What the safeguards keep in a MachineDeployment's annotations.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What Trimtab has last done to `spec.paused`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    /// Set it.
    Closed,
    /// Lifted it, for this change.
    Open(String),
}

/// Who has set `spec.paused`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PausedBy {
    Nobody,
    Safeguards,
    SomebodyElse,
}

/// A deployment's place among the `maxConcurrent`: from the start of its rollout to the end of its soak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub change: String,
    /// The fingerprint of the template that its Machines had before.
    pub from: String,
    /// Set once it has gone back to that: the fingerprint of the template that it gave up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gave_up: Option<String>,
    #[serde(flatten)]
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "phase")]
pub enum Phase {
    Rolling {
        /// As in [`super::names::PROGRESS`].
        #[serde(skip_serializing_if = "Option::is_none")]
        progress: Option<String>,
    },
    /// It stays so while it is held too, until it makes progress.
    Stalled {
        progress: String,
        available: usize,
    },
    Soaking {
        finished: Timestamp,
    },
    /// It is back on its earlier template, and keeps the others from trying what it gave up.
    Withdrawn,
}
