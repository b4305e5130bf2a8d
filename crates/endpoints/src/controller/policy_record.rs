//! What is kept for each Service that has a policy, between reconciles.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use trimtab_common::{Text, process::WatchHandle};

use crate::{
    model::routing::Routing,
    plan::policy::{checks::CheckJob, observed::Observed, places::Claim, status::Report},
};

pub type Task = AbortOnDropHandle<Option<()>>;

#[derive(Default)]
pub struct PolicyRecord {
    /// For the spec in force and the one on trial, by their text.
    pub observations: HashMap<Text, Observation>,
    /// The slices have the present routing. Until then the Endpoints does not follow it.
    pub is_published: bool,
    /// Somebody has written a slice since the last decision.
    pub has_new_slices: bool,
    /// Since when this standby has chosen otherwise than the leader.
    pub differs_since: Option<Instant>,
    /// What the status should say.
    pub report: Option<Report>,
}

/// What is learnt for one spec. Dropping it ends its watches, lookups and checks.
#[derive(Default)]
pub struct Observation {
    pub observed: Observed,
    pub lease_watches: Vec<(Text, WatchHandle)>,
    #[expect(dead_code, reason = "held, so that they go on")]
    pub lookups: Vec<Task>,
    pub wanted_checks: Vec<CheckJob>,
    /// Those of them that have a place.
    pub running_checks: Vec<(CheckJob, RunningCheck)>,
    pub is_trial: bool,
    /// When its policy was created, in Unix seconds.
    pub created: Option<i64>,
}

/// Dropping it ends the check.
pub struct RunningCheck {
    pub hurry: Arc<Notify>,
    #[expect(dead_code, reason = "held, so that it goes on")]
    pub task: Task,
}

impl PolicyRecord {
    /// What `routing` was decided from.
    pub fn observed_for(&self, routing: &Routing) -> Option<&Observed> {
        Some(&self.observations.get(routing.spec.as_ref()?)?.observed)
    }
}

impl Observation {
    /// Has the checks that the last decision waits for run now.
    pub fn hurry_awaited_checks(&self) {
        let awaited = &self.observed.timers.awaited_checks;
        for (job, running) in &self.running_checks {
            if awaited.contains(&job.key) {
                running.hurry.notify_one();
            }
        }
    }

    pub fn claim(&self) -> Claim {
        Claim {
            is_trial: self.is_trial,
            created: self.created.unwrap_or(i64::MAX),
            is_short: self.running_checks.len() < self.wanted_checks.len(),
            wanted: self.wanted_checks.len(),
        }
    }
}
