//! What the core is told of one thing that a policy guards, and what it answers.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use trimtab_cluster_api::{conditions::Reason, names, problem::Problem, values::Map};
use trimtab_common::{Key, Text};

use crate::model::{
    policy::Approval,
    record::{Approved, Record, Safety},
};

/// What a policy can guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// With its control plane and its deployments.
    Cluster,
    /// A MachineDeployment.
    Deployment,
}

/// Names a subject. A Cluster and a deployment may have the same key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SubjectKey {
    /// Its namespace and name.
    pub object: Key,
    /// Its kind.
    pub kind: Kind,
}

impl Kind {
    /// The subject of this kind that has that key.
    pub fn key(self, object: &Key) -> SubjectKey {
        SubjectKey {
            object: object.clone(),
            kind: self,
        }
    }
}

/// As the `rollout` subcommands take it.
impl fmt::Display for SubjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Cluster => write!(f, "{}/cluster/{}", self.object.namespace, self.object.name),
            Kind::Deployment => self.object.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub key: SubjectKey,
    /// The subject that it is a part of.
    pub parent: Option<Parent>,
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
    pub pause: Option<Problem>,
    /// Why its change could not go ahead, whoever allowed it.
    pub obstacle: Option<Problem>,
    /// Why it may have a change that does not show in `work`. It then keeps its place before those of a higher order.
    pub unknown_work: Option<&'static str>,
    /// The last answer to the checks that were wanted of it.
    pub checked: Option<Checked>,
    /// Why it must stop if it stalls.
    pub stops_if_stalled: Option<Problem>,
    pub held_since: Option<Timestamp>,
    pub shortfall: Shortfall,
    pub overview: Overview,
}

/// What a guarded subject means to one of its parts.
#[derive(Clone, Debug, PartialEq)]
pub struct Parent {
    pub rules: Arc<ParentRules>,
    /// Why the part may not roll.
    pub hold: Option<Problem>,
    /// Only the time, or the order of the parts, holds it. So it may heal on its new template if it cannot on the old.
    pub may_heal_forward: bool,
    /// The control plane has been given a version that it is kept from rolling to.
    pub holds_control_plane_upgrade: bool,
}

/// What all the parts of a subject take from its policies.
#[derive(Debug, PartialEq)]
pub struct ParentRules {
    pub policies: BTreeMap<String, Approval>,
    pub safety: BTreeMap<String, Safety>,
    pub deadline: Duration,
    /// With the name of its policy.
    pub max_machine_age: Option<(Duration, String)>,
}

/// When a subject's checks are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    BeforeTurn,
    Soak,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Checked {
    pub stage: Stage,
    /// The error says which check has failed, or could not be made.
    pub outcome: Result<(), String>,
}

/// What is only reported of a subject.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overview {
    pub cluster_name: Text,
    /// The Kubernetes version of its oldest Machines.
    pub version: Option<Text>,
    /// The version that it is to have, if that is another.
    pub target: Option<Text>,
    pub deployments: usize,
    /// The API groups of its providers.
    pub groups: Vec<Text>,
    /// Its parts that cannot be held.
    pub uncovered: Vec<String>,
    /// It has Machines that nothing can replace on their version, since their control plane is a minor version ahead.
    pub is_left_behind: bool,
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
    /// Set while its checks have to be made.
    pub wants_checks: Option<Stage>,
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
        self.work == Work::Rollout || self.record.turn.is_some() || self.unknown_work.is_some()
    }

    /// The policies that select it or have done. It keeps its place with the latter, or a canary with a mistyped label
    /// would let the rest go.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        let former = self.record.policies.keys();
        let former = former.filter(|name| !self.policies.contains(name));
        self.policies.iter().chain(former).map(String::as_str)
    }

    /// The answer to its checks at this stage; none until there is one.
    pub fn checked_at(&self, stage: Stage) -> Option<&Result<(), String>> {
        let checked = self.checked.as_ref().filter(|it| it.stage == stage);
        checked.map(|it| &it.outcome)
    }

    /// The approval of its present change.
    pub fn approved(&self) -> Option<&Approved> {
        [&self.approval, &self.record.approved]
            .into_iter()
            .flatten()
            .find(|it| it.change == self.change)
    }
}

/// Why a subject waits, and until when if time decides that.
pub struct Wait {
    pub problem: Problem,
    pub until: Option<Timestamp>,
}

impl From<Problem> for Wait {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            until: None,
        }
    }
}

impl Verdict {
    pub fn hold(&self) -> Option<&Problem> {
        match self {
            Self::Hold(problem) => Some(problem),
            Self::Idle | Self::Allow(_) => None,
        }
    }

    /// Whether nobody has a decision left to make about the change.
    pub fn is_only_a_matter_of_time(&self) -> bool {
        let timed = [Reason::OutsideWindow, Reason::Frozen, Reason::Queued];
        self.hold().is_none_or(|it| timed.contains(&it.reason))
    }

    pub fn allows(&self) -> bool {
        matches!(self, Self::Allow(_))
    }
}

/// The `rollout-order` in a subject's annotations.
pub fn order(annotations: &Map) -> Result<i64, Problem> {
    let Some(text) = annotations.get(names::ROLLOUT_ORDER) else {
        return Ok(0);
    };
    text.trim().parse().map_err(|_| {
        Problem::new(
            Reason::InvalidAnnotation,
            format!("{} is {text:?}: give a whole number", names::ROLLOUT_ORDER),
        )
    })
}

pub fn earliest(first: Option<Timestamp>, second: Option<Timestamp>) -> Option<Timestamp> {
    first.into_iter().chain(second).min()
}
