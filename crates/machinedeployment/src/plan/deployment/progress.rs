//! Whether a rollout has stalled, and on what.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    model::{
        Machine, MachineDeployment,
        conditions::{ConditionType, Reason},
        names, owners,
    },
    plan::problem::Problem,
};

/// The annotation's deadline, if there is one.
pub fn deadline(deployment: &MachineDeployment) -> Result<Option<Duration>, Problem> {
    let Some(text) = deployment.annotations().get(names::PROGRESS_DEADLINE) else {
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
#[derive(Clone)]
pub struct Blocker {
    /// Empty if there is none.
    pub machine: String,
    /// From the condition that explains it.
    pub reason: String,
    pub message: String,
}

/// `new` are the current set's Machines.
pub fn blocker<'a>(new: &[&'a Machine], all: &[&'a Machine]) -> Option<Blocker> {
    let oldest = |machines: &[&'a Machine], wanted: fn(&Machine) -> bool| {
        machines
            .iter()
            .copied()
            .filter(|machine| wanted(machine))
            .min_by_key(|&machine| (owners::created(machine), &machine.metadata.name))
    };
    let (machine, conditions) =
        match oldest(new, |it| !it.is_available() && !owners::is_deleting(it)) {
            Some(machine) => (
                machine,
                &[ConditionType::Ready, ConditionType::Available][..],
            ),
            None => (
                oldest(all, owners::is_deleting)?,
                &[ConditionType::Deleting][..],
            ),
        };
    let telling = conditions
        .iter()
        .filter_map(|kind| machine.condition(*kind))
        .find(|condition| !condition.message.is_empty());
    let (reason, message) = telling.map_or(("NoStatus", "it has no status yet"), |condition| {
        (&condition.reason, &condition.message)
    });
    Some(Blocker {
        machine: machine.name_any(),
        reason: reason.to_owned(),
        message: message.to_owned(),
    })
}
