//! What a deployment does about a rollout that makes no progress. The safeguards see to those that they guard.

use jiff::Timestamp;
use kube::ResourceExt;
use trimtab_cluster_api::{
    history::History,
    progress::{self, Blocker, ProgressRecord},
    rollback::Stalled,
};

use super::{
    rollout,
    view::{Plan, View},
};
use crate::{
    model::{Machine, MachineSet, conditions, conditions::ConditionType, names, owners},
    plan::{problem::Problem, scope, template, values::int32},
};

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
    let Some(deadline) = progress::deadline(view.deployment.annotations())? else {
        return Ok(());
    };
    if !is_under_way {
        return Ok(());
    }
    let blocker = blocker(view, current);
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
    let of_set = set
        .status
        .as_ref()
        .and_then(|status| conditions::find(&status.conditions, ConditionType::Stalled));
    let (blocker, mut problem) =
        progress::describe_stall(blocker, of_set.map(|it| &*it.message), deadline);
    plan.blocker = Some(blocker);
    if let Err(why) = roll_back(view, plan) {
        problem.message = format!("{}. {why}", problem.message);
    }
    Err(problem)
}

/// How far a rollout has got.
fn measure(rollout: String, sizes: &[rollout::Set], now: Timestamp) -> ProgressRecord {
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

/// The Machine that a rollout waits for: a new one that is not available, or else one that has not gone.
fn blocker(view: &View, current: usize) -> Option<Blocker> {
    let by_age = |it: &&&Machine| (owners::created(**it), it.metadata.name.clone());
    let new = view.sets[current].1.iter();
    let unavailable = new.filter(|it| !it.is_available() && !owners::is_deleting(**it));
    let all = view.sets.iter().flat_map(|(_, machines)| machines);
    let deleting = || {
        all.filter(|it| owners::is_deleting(**it))
            .min_by_key(by_age)
    };
    Blocker::of(unavailable.min_by_key(by_age).or_else(deleting)?)
}

/// Returns to the last good revision if that is asked for. An error says why it does not.
fn roll_back(view: &View, plan: &mut Plan) -> Result<(), String> {
    let history = History::of(view.deployment, &view.revisions);
    let mut templates = view.sets.iter().map(|(set, _)| &set.spec.template.spec);
    let stalled = Stalled {
        annotations: view.deployment.annotations(),
        is_topology_owned: scope::is_topology_owned(&view.deployment.metadata),
        is_renewal: view.sets.len() > 1
            && templates.all(|spec| template::Replacing::of(spec) == history.present),
        history,
    };
    let Some(back) = stalled.rollback()? else {
        return Ok(());
    };
    let number = back.revision;
    let mut spec = plan.deployment.spec.group.template.spec.clone();
    back.template.apply_to(&mut spec);
    (view.find_templates)(&spec)
        .map_err(|problem| format!("It cannot return to revision {number}: {}", problem.message))?;
    plan.deployment
        .annotate(names::ROLLED_BACK, Some(back.mark));
    plan.deployment.spec.group.template.spec = spec;
    plan.rolled_back = Some(format!("returning to revision {number}"));
    Ok(())
}
