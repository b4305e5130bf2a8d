//! Whether a rollout has stalled, and on what.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    Machine,
    conditions::{Condition, ConditionType, Reason},
    names, owners,
    problem::Problem,
    values::Map,
};

/// The deadline in a deployment's annotations, if there is one.
pub fn deadline(annotations: &Map) -> Result<Option<Duration>, Problem> {
    let Some(text) = annotations.get(names::PROGRESS_DEADLINE) else {
        return Ok(None);
    };
    let parsed = text
        .trim()
        .parse::<u32>()
        .map(|seconds| Duration::from_secs(seconds.into()))
        .or_else(|_| trimtab_common::cli::duration(text));
    parsed.map(Some).map_err(|why| {
        Problem::new(
            Reason::InvalidAnnotation,
            format!("{} is {text:?}: {why}", names::PROGRESS_DEADLINE),
        )
    })
}

/// The best that a rollout has done. Only a new best is progress, so a Machine that keeps being replaced
/// and failing is not.
pub struct ProgressRecord {
    /// The revision and the replicas: a change of either starts afresh.
    pub rollout: String,
    pub score: i64,
    pub since: Timestamp,
}

impl ProgressRecord {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            [rollout, score, since] => Some(Self {
                rollout: rollout.to_owned(),
                score: score.parse().ok()?,
                since: since.parse().ok()?,
            }),
            _ => None,
        }
    }

    /// This mark, or the stored one if that is of the same rollout and no worse.
    pub fn unless_stored_is_as_good(self, stored: Option<&String>) -> Self {
        stored
            .and_then(|text| Self::parse(text))
            .filter(|best| best.rollout == self.rollout && best.score >= self.score)
            .unwrap_or(self)
    }

    /// How long until `deadline` has passed; none if it has.
    pub fn time_left(&self, deadline: Duration, now: Timestamp) -> Option<Duration> {
        deadline
            .checked_sub(
                now.duration_since(self.since)
                    .try_into()
                    .unwrap_or_default(),
            )
            .filter(|left| !left.is_zero())
    }
}

impl std::fmt::Display for ProgressRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", self.rollout, self.score, self.since)
    }
}

/// The Machine that a stalled rollout waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    /// Empty if there is none.
    pub machine: String,
    /// From the condition that explains it.
    pub reason: String,
    pub message: String,
}

impl Blocker {
    /// Why `machine` has not become available, or has not gone. None if it is available.
    pub fn of(machine: &Machine) -> Option<Self> {
        let kinds: &[_] = match machine {
            it if it.is_available() => return None,
            it if owners::is_deleting(it) => &[ConditionType::Deleting],
            _ => &[ConditionType::Ready, ConditionType::Available],
        };
        let telling = kinds
            .iter()
            .filter_map(|kind| machine.condition(*kind))
            .find(|condition| !condition.message.is_empty());
        let (reason, message) = telling.map_or(("NoStatus", "it has no status yet"), |condition| {
            (&condition.reason, &condition.message)
        });
        Some(Self {
            machine: machine.name_any(),
            reason: reason.to_owned(),
            message: message.to_owned(),
        })
    }
}

/// A stall, for the metric and for the condition. `otherwise` is its cause if it waits for no Machine.
pub fn describe_stall(
    blocker: Option<Blocker>,
    otherwise: Option<&str>,
    deadline: Duration,
) -> (Blocker, Problem) {
    let cause = match &blocker {
        Some(it) => format!("waiting for Machine {}: {}", it.machine, it.message),
        None => otherwise
            .unwrap_or("no Machine can be replaced within the bounds")
            .to_owned(),
    };
    let message = format!(
        "no progress for {}: {cause}",
        humantime::format_duration(deadline)
    );
    let blocker = blocker.unwrap_or_else(|| Blocker {
        machine: String::new(),
        reason: "NoMachine".into(),
        message: String::new(),
    });
    (
        blocker,
        Problem::new(Reason::ProgressDeadlineExceeded, message),
    )
}

/// Whether the condition `Stalled` is one that whoever watches a rollout's progress sets.
pub fn is_about_deadline(stalled: &Condition) -> bool {
    [Reason::ProgressDeadlineExceeded, Reason::InvalidAnnotation]
        .iter()
        .any(|reason| *reason == *stalled.reason)
}
