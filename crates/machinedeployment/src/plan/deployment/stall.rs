//! What a deployment does about a rollout that makes no progress.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;

use super::{
    history, progress,
    progress::{Blocker, ProgressRecord},
    rollout,
    view::{Plan, SetWithMachines, View},
};
use crate::{
    model::{
        MachineDeployment, MachineSet, MachineSpec, conditions,
        conditions::{ConditionType, Reason},
        names,
    },
    plan::{problem::Problem, scope, template, values::int32},
};

/// What came of asking for an automatic rollback.
pub enum Rollback {
    NotAsked,
    /// Says to which revision.
    Done(String),
    /// Says why not.
    Refused(String),
}

/// Keeps the current set's progress mark, and fails once the deadline has passed.
pub(super) fn watch_progress(
    view: &View,
    plan: &mut Plan,
    sizes: &[rollout::Set],
    current: usize,
    set: &mut MachineSet,
    is_under_way: bool,
) -> Result<(), Problem> {
    let stored = set.annotations_mut().remove(names::PROGRESS);
    let Some(deadline) = progress::deadline(view.deployment)? else {
        return Ok(());
    };
    if !is_under_way {
        return Ok(());
    }
    let blocker = blocker(&view.sets, Some(current));
    if blocker.is_none() && view.deployment.spec.is_on_delete() {
        return Ok(());
    }
    let rollout = format!(
        "{}/{}",
        set.number(names::REVISION).unwrap_or(0),
        plan.deployment.spec.group.wanted()
    );
    let record = measure(rollout, sizes, view.now).unless_stored_is_as_good(stored.as_ref());
    set.annotations_mut()
        .insert(names::PROGRESS.into(), record.to_string());
    if let Some(left) = record.time_left(deadline, view.now) {
        plan.requeue_after = Some(plan.requeue_after.map_or(left, |other| other.min(left)));
        return Ok(());
    }
    let (blocker, mut problem) = describe(blocker, Some(set), deadline);
    plan.blocker = Some(blocker);
    match roll_back(
        &mut plan.deployment,
        &view.sets,
        &view.revisions,
        view.find_templates,
    ) {
        Rollback::NotAsked => {}
        Rollback::Done(message) => plan.rolled_back = Some(message),
        Rollback::Refused(why) => problem.message = format!("{}. {why}", problem.message),
    }
    Err(problem)
}

/// How far a rollout has got.
pub fn measure(rollout: String, sizes: &[rollout::Set], now: Timestamp) -> ProgressRecord {
    let score = |size: &rollout::Set| {
        if size.is_current {
            int32(size.available_at(size.wanted))
        } else {
            -int32(size.wanted + size.existing)
        }
    };
    ProgressRecord {
        rollout,
        score: sizes.iter().map(score).map(i64::from).sum(),
        since: now,
    }
}

/// The Machine that a rollout waits for.
pub fn blocker(sets: &[SetWithMachines], current: Option<usize>) -> Option<Blocker> {
    let all: Vec<_> = sets
        .iter()
        .flat_map(|(_, machines)| machines)
        .copied()
        .collect();
    progress::blocker(current.map_or(&[], |it| &sets[it].1), &all)
}

/// A stall, for the metric and for the condition.
pub fn describe(
    blocker: Option<Blocker>,
    current: Option<&MachineSet>,
    deadline: Duration,
) -> (Blocker, Problem) {
    let cause = match (&blocker, current) {
        (Some(it), _) => format!("waiting for Machine {}: {}", it.machine, it.message),
        (None, None) => {
            "no set has been made for the template: do the objects that it refers to exist?".into()
        }
        (None, Some(set)) => set
            .status
            .as_ref()
            .and_then(|status| conditions::find(&status.conditions, ConditionType::Stalled))
            .map_or("no Machine can be replaced within the bounds", |it| {
                &it.message
            })
            .into(),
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

pub fn wants_rollback(deployment: &MachineDeployment) -> bool {
    deployment
        .annotation(names::AUTO_ROLLBACK)
        .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

/// Returns to the last good revision if that is asked for. Neither of the two templates is rolled back again, so a
/// tool that reapplies the bad one starts no loop.
pub fn roll_back(
    deployment: &mut MachineDeployment,
    sets: &[SetWithMachines],
    revisions: &[&ControllerRevision],
    find_templates: &dyn Fn(&MachineSpec) -> Result<(), Problem>,
) -> Rollback {
    if !wants_rollback(deployment) {
        return Rollback::NotAsked;
    }
    if scope::is_topology_owned(&deployment.metadata) {
        return Rollback::Refused(
            "It is not rolled back, since its Cluster's topology would put the change back".into(),
        );
    }
    let from = template::fingerprint(&deployment.spec.group.template.spec);
    if deployment
        .annotation(names::ROLLED_BACK)
        .is_some_and(|pair| pair.contains(&from))
    {
        return Rollback::Refused("It has been rolled back once, and is not again".into());
    }
    // As when `rollout.after` renews Machines: an earlier revision would be a change that nobody has asked for.
    let is_renewal = sets.len() > 1
        && sets
            .iter()
            .all(|(set, _)| template::fingerprint(&set.spec.template.spec) == from);
    if is_renewal || deployment.turn().is_some_and(|turn| turn.from == from) {
        return Rollback::Refused(
            "It is not rolled back, since its Machines had this template before".into(),
        );
    }
    let good = history::last_good(deployment, revisions).and_then(|it| {
        Some((
            history::number(it),
            history::restore(&deployment.spec.group.template.spec, it)?,
        ))
    });
    let Some((number, spec)) = good else {
        return Rollback::Refused("There is no good revision to return to".into());
    };
    if let Err(problem) = find_templates(&spec) {
        return Rollback::Refused(format!(
            "It cannot return to revision {number}: {}",
            problem.message
        ));
    }
    deployment.annotations_mut().insert(
        names::ROLLED_BACK.into(),
        format!("{from},{}", template::fingerprint(&spec)),
    );
    deployment.spec.group.template.spec = spec;
    Rollback::Done(format!("returning to revision {number}"))
}
