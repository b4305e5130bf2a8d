//! What a deployment does about a rollout that makes no progress.

use kube::ResourceExt;

use super::{
    history, progress,
    progress::{Blocker, ProgressRecord},
    rollout,
    view::{Plan, View},
};
use crate::{
    model::{
        MachineSet, conditions,
        conditions::{ConditionType, Reason},
        names,
    },
    plan::{problem::Problem, template, values::int32},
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
    let Some(deadline) = progress::deadline(view.deployment)? else {
        return Ok(());
    };
    if !is_under_way {
        return Ok(());
    }
    let all: Vec<_> = view
        .sets
        .iter()
        .flat_map(|(_, machines)| machines)
        .copied()
        .collect();
    let blocker = progress::blocker(&view.sets[current].1, &all);
    if blocker.is_none() && view.deployment.spec.is_on_delete() {
        return Ok(());
    }
    let score = |size: &rollout::Set| {
        if size.is_current {
            int32(size.available_at(size.wanted))
        } else {
            -int32(size.wanted + size.existing)
        }
    };
    let rollout = format!(
        "{}/{}",
        set.number(names::REVISION).unwrap_or(0),
        plan.deployment.spec.group.wanted()
    );
    let record = ProgressRecord {
        rollout,
        score: sizes.iter().map(score).map(i64::from).sum(),
        since: view.now,
    }
    .unless_stored_is_as_good(stored.as_ref());
    set.annotations_mut()
        .insert(names::PROGRESS.into(), record.to_string());
    if let Some(left) = record.time_left(deadline, view.now) {
        plan.requeue_after = Some(plan.requeue_after.map_or(left, |other| other.min(left)));
        return Ok(());
    }
    let of_set = || {
        set.status
            .as_ref()
            .and_then(|status| conditions::find(&status.conditions, ConditionType::Stalled))
            .map(|it| it.message.clone())
    };
    let cause = blocker
        .as_ref()
        .map(|it| format!("waiting for Machine {}: {}", it.machine, it.message))
        .or_else(of_set);
    let message = format!(
        "no progress for {}: {}",
        humantime::format_duration(deadline),
        cause.unwrap_or("no Machine can be replaced within the bounds".into())
    );
    plan.blocker = Some(blocker.unwrap_or_else(|| Blocker {
        machine: String::new(),
        reason: "NoMachine".into(),
        message: String::new(),
    }));
    let outcome = roll_back(view, plan).unwrap_or_default();
    Err(Problem::new(
        Reason::ProgressDeadlineExceeded,
        format!("{message}{outcome}"),
    ))
}

/// Returns to the last good revision if that is asked for, and says what came of it. Neither of the two
/// templates is rolled back again, so a tool that reapplies the bad one starts no loop.
fn roll_back(view: &View, plan: &mut Plan) -> Option<String> {
    let deployment = &mut plan.deployment;
    deployment
        .annotations()
        .get(names::AUTO_ROLLBACK)
        .filter(|value| value.trim().eq_ignore_ascii_case("true"))?;
    let from = template::fingerprint(&deployment.spec.group.template.spec);
    if deployment
        .annotations()
        .get(names::ROLLED_BACK)
        .is_some_and(|pair| pair.contains(&from))
    {
        return Some(". It has been rolled back once, and is not again".into());
    }
    let good = history::last_good(deployment, &view.revisions).and_then(|it| {
        Some((
            history::number(it),
            history::restore(&deployment.spec.group.template.spec, it)?,
        ))
    });
    let Some((number, spec)) = good else {
        return Some(". There is no good revision to return to".into());
    };
    if let Err(problem) = (view.find_templates)(&spec) {
        return Some(format!(
            ". It cannot return to revision {number}: {}",
            problem.message
        ));
    }
    deployment.annotations_mut().insert(
        names::ROLLED_BACK.into(),
        format!("{from},{}", template::fingerprint(&spec)),
    );
    deployment.spec.group.template.spec = spec;
    plan.rolled_back = Some(format!("returning to revision {number}"));
    None
}
