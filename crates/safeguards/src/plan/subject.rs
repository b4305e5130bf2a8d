//! What the core is told of one thing that a policy guards, and what it answers.

use std::time::Duration;

use jiff::Timestamp;
use trimtab_cluster_api::problem::Problem;
use trimtab_common::Key;

use crate::model::record::{Approved, Record};

#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub key: Key,
    /// The names of the policies that select it, sorted.
    pub policies: Vec<String>,
    /// Names what it asks of its Machines: a fingerprint, and after a dash anything that renews them.
    pub change: String,
    /// The fingerprint that most of its outdated Machines have.
    pub origin: String,
    pub work: Work,
    /// None unless it has a turn.
    pub progress: Option<Progress>,
    /// As it is stored, with the turn brought up to the present change.
    pub record: Record,
    /// The record is stored wherever it has to be.
    pub is_recorded: bool,
    pub approval: Option<Approved>,
    /// The change is an automatic rollback, which needs no approval.
    pub is_rolled_back: bool,
    pub order: Result<i64, Problem>,
    /// Its own progress deadline, which beats the policies'.
    pub deadline: Option<Duration>,
    /// Why nothing may be done to it for now.
    pub freeze: Option<Problem>,
    /// Why it must stop if it stalls.
    pub stops_if_stalled: Option<Problem>,
    pub held_since: Option<Timestamp>,
    pub shortfall: Shortfall,
}

/// What allowing a change would set off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Nothing,
    /// It replaces no working Machine, for this reason, and so passes no gate.
    Harmless(&'static str),
    Rollout,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    UnderWay {
        /// The size that it is heading for. Scores compare only at one size.
        size: usize,
        /// Rises as the rollout goes on.
        score: i64,
        /// New Machines that are available.
        available: usize,
        /// The next step is for a person to take, so no deadline runs.
        waits_for_a_person: bool,
    },
    /// Every Machine is new and available.
    Finished {
        /// When the last of them became so; none if there are none.
        available_since: Option<Timestamp>,
    },
}

/// What a subject with a change lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortfall {
    /// Machines that have failed their health check, and are still there.
    pub unhealed: usize,
    /// How far the Machines that have a Node fall short of the replicas.
    pub missing: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub verdict: Verdict,
    /// As it should be stored.
    pub record: Record,
    /// The progress deadline that applies.
    pub deadline: Duration,
    /// When time alone may change the decision.
    pub changes_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It has no change. Whatever comes is held until it has been judged.
    Idle,
    /// Says why.
    Allow(String),
    Hold(Problem),
}

impl Subject {
    /// Whether it can hold others, or be held by them.
    pub fn is_in_queue(&self) -> bool {
        self.work == Work::Rollout || self.record.turn.is_some()
    }

    /// The policies that select it or have done. It keeps its place with the latter, or a canary with a mistyped label
    /// would let the rest go.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        let former = self.record.policies.keys();
        let former = former.filter(|name| !self.policies.contains(name));
        self.policies.iter().chain(former).map(String::as_str)
    }

    /// The approval of its present change.
    pub fn approved(&self) -> Option<&Approved> {
        [&self.approval, &self.record.approved]
            .into_iter()
            .flatten()
            .find(|it| it.change == self.change)
    }
}

impl Verdict {
    pub fn hold(&self) -> Option<&Problem> {
        match self {
            Self::Hold(problem) => Some(problem),
            Self::Idle | Self::Allow(_) => None,
        }
    }

    pub fn allows(&self) -> bool {
        matches!(self, Self::Allow(_))
    }
}

pub fn earliest(first: Option<Timestamp>, second: Option<Timestamp>) -> Option<Timestamp> {
    first.into_iter().chain(second).min()
}
