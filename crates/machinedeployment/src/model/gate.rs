//! What the safeguards keep in a MachineDeployment's annotations.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{MachineDeployment, managed_fields, names};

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
        /// As in [`names::PROGRESS`].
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

impl MachineDeployment {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    /// Sets or removes an annotation.
    pub fn annotate(&mut self, key: &str, value: Option<String>) {
        match value {
            Some(value) => drop(self.annotations_mut().insert(key.into(), value)),
            None => drop(
                self.metadata
                    .annotations
                    .as_mut()
                    .map(|all| all.remove(key)),
            ),
        }
    }

    /// Whether the safeguards have taken charge of it.
    pub fn is_guarded(&self) -> bool {
        self.annotation(names::POLICIES).is_some()
    }

    /// The policies that selected it when it was last written.
    pub fn policies(&self) -> impl Iterator<Item = &str> {
        managed_fields::recorded(&self.metadata, names::POLICIES).filter(|name| !name.is_empty())
    }

    pub fn gate(&self) -> Option<Gate> {
        match self.annotation(names::GATE)? {
            "closed" => Some(Gate::Closed),
            text => Some(Gate::Open(text.strip_prefix("open ")?.to_owned())),
        }
    }

    /// Sets or lifts `spec.paused`, and records that this was Trimtab's doing.
    pub fn set_gate(&mut self, gate: Gate) {
        let text = match gate {
            Gate::Closed => {
                self.spec.paused = Some(true);
                "closed".into()
            }
            Gate::Open(change) => {
                self.spec.paused = self.spec.paused.filter(|paused| !paused);
                format!("open {change}")
            }
        };
        self.annotate(names::GATE, Some(text));
    }

    pub fn paused_by(&self) -> PausedBy {
        if self.spec.paused != Some(true) {
            PausedBy::Nobody
        } else if self.gate() == Some(Gate::Closed)
            && !managed_fields::is_applied(&self.metadata, managed_fields::PAUSED)
        {
            PausedBy::Safeguards
        } else {
            PausedBy::SomebodyElse
        }
    }

    /// An unreadable record counts as none: the deployment then waits for a new turn.
    pub fn turn(&self) -> Option<Turn> {
        serde_json::from_str(self.annotation(names::TURN)?).ok()
    }

    pub fn set_turn(&mut self, turn: Option<&Turn>) {
        self.annotate(
            names::TURN,
            turn.and_then(|it| serde_json::to_string(it).ok()),
        );
    }
}
