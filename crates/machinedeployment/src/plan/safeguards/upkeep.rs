//! What the safeguards do besides pausing: renew old Machines and, for a deployment that Cluster API's manager runs,
//! what that manager leaves undone.

use kube::ResourceExt;
use trimtab_common::conditions::stored_time;

use super::{
    change::{Division, Work},
    standing::Standing,
    view::{Notice, Plan, View, earliest},
};
use crate::{
    model::{
        conditions::{ConditionType, Editor, Reason},
        gate::{Gate, PausedBy, Phase},
        managed_fields, names, owners,
    },
    plan::{
        deployment::{for_rollout, history, progress, rollout, stall, stall::Rollback},
        problem::Problem,
        validation,
        values::int32,
        writes::Edit,
    },
};

/// Returns a remark for the condition, if there is one to make.
pub(super) fn plan(
    view: &View,
    standing: &Standing,
    sets: &Division,
    plan: &mut Plan,
) -> Option<String> {
    if standing.freeze.is_some() {
        return None;
    }
    if !view.is_run_here {
        keep_history(view, sets, plan);
        let problem = handle_stall(view, standing, sets, plan).err();
        report_stall(view, problem, plan);
    }
    if plan.deployment.spec.paused != Some(true) {
        None
    } else if standing.work == Work::Nothing {
        renew_old_machines(view, standing, plan)
    } else if standing.unhealed > 0 {
        Some(format!(
            "{} unhealthy Machines of old sets are not replaced meanwhile",
            standing.unhealed
        ))
    } else if sets.current.is_none() && !view.is_run_here {
        resize(view, plan);
        Some(
            "meanwhile Trimtab resizes its set, which Cluster API's manager does not before v1.14"
                .into(),
        )
    } else {
        None
    }
}

fn keep_history(view: &View, sets: &Division, plan: &mut Plan) {
    let deployment = view.deployment;
    let Some(number) = sets
        .current
        .and_then(|it| view.sets[it].0.number(names::REVISION))
    else {
        return;
    };
    let is_proven = sets.is_finished() && deployment.spec.group.wanted() > 0;
    plan.record = Some(history::record(
        deployment,
        &view.revisions,
        number,
        is_proven,
    ));
    plan.expired = history::expired(deployment, &view.revisions);
}

fn handle_stall(
    view: &View,
    standing: &Standing,
    sets: &Division,
    plan: &mut Plan,
) -> Result<(), Problem> {
    let (Some(deadline), Some(Phase::Stalled { .. })) =
        (progress::deadline(view.deployment)?, standing.phase())
    else {
        return Ok(());
    };
    let current = sets.current.map(|it| view.sets[it].0);
    let (blocker, mut problem) =
        stall::describe(stall::blocker(&view.sets, sets.current), current, deadline);
    plan.blocker = Some(blocker);
    if view.deployment.paused_by() == PausedBy::SomebodyElse {
        return Err(problem);
    }
    // This mode may not read providers' objects. Without its templates the manager makes no set and gives up no Machine.
    match stall::roll_back(&mut plan.deployment, &view.sets, &view.revisions, &|_| {
        Ok(())
    }) {
        Rollback::NotAsked => {}
        Rollback::Refused(why) => problem.message = format!("{}. {why}", problem.message),
        Rollback::Done(message) => {
            // The return is a change like another, and the next plan judges it.
            plan.deployment.set_gate(Gate::Closed);
            plan.reason = format!("{message}: {}", problem.message);
            plan.notice = Some(Notice::RolledBack);
        }
    }
    Err(problem)
}

/// Another process may run the deployment, so only a `Stalled` that could be ours is removed.
pub(super) fn report_stall(view: &View, problem: Option<Problem>, plan: &mut Plan) {
    let is_ours = view
        .deployment
        .condition(ConditionType::Stalled)
        .is_some_and(|it| {
            Reason::ProgressDeadlineExceeded == *it.reason
                || Reason::InvalidAnnotation == *it.reason
        });
    let conditions = plan.deployment.conditions_mut();
    let mut editor = Editor::new(conditions, view.deployment.metadata.generation, view.now);
    match problem {
        Some(problem) => editor.set(
            ConditionType::Stalled,
            true,
            problem.reason,
            &problem.message,
        ),
        None if is_ours => editor.remove(ConditionType::Stalled),
        None => {}
    }
}

/// A manager before v1.14 gives up on a paused deployment when no set matches its template (cluster-api 13827).
fn resize(view: &View, plan: &mut Plan) {
    let deployment = view.deployment;
    // The manager's webhooks have refused a deployment that fails this.
    let Ok((_, bounds)) = validation::check_deployment(&deployment.name_any(), &deployment.spec)
    else {
        return;
    };
    let live: Vec<_> = view
        .sets
        .iter()
        .filter(|(set, _)| !owners::is_deleting(*set))
        .collect();
    let sizes: Vec<_> = live
        .iter()
        .map(|family| for_rollout(family, false))
        .collect();
    let resizes = rollout::plan(rollout::Mode::Held, bounds, &sizes);
    for (position, (old, _)) in live.into_iter().enumerate() {
        let mut set = (*old).clone();
        if let Some(resize) = resizes.iter().find(|it| it.set == position) {
            set.spec.replicas = Some(int32(resize.wanted));
        }
        // These say what size of deployment a set was last sized for, so that a share is worked out once.
        set.annotations_mut().extend([
            (names::DESIRED_REPLICAS.into(), bounds.replicas.to_string()),
            (
                names::MAX_REPLICAS.into(),
                (bounds.replicas + bounds.surge).to_string(),
            ),
        ]);
        let reason = format!(
            "{} to {} replicas: its held deployment was scaled",
            old.spec.wanted(),
            set.spec.wanted()
        );
        plan.sets.push(Edit::update((*old).clone(), set, reason));
    }
}

/// Sets `rollout.after` once a Machine is past `maxMachineAge`, or says why not.
fn renew_old_machines(view: &View, standing: &Standing, plan: &mut Plan) -> Option<String> {
    let deployment = view.deployment;
    let (limit, policy) = view
        .rules()
        .filter_map(|(name, rules)| Some((rules.max_machine_age?, name)))
        .min()?;
    let oldest = view
        .machines()
        .filter(|it| !owners::is_deleting(*it))
        .min_by_key(|it| (owners::created(*it), &it.metadata.name))?;
    let due = oldest
        .metadata
        .creation_timestamp
        .as_ref()?
        .0
        .checked_add(limit)
        .ok()?;
    if due > view.now {
        plan.changes_at = earliest(plan.changes_at, Some(due));
        return None;
    }
    if standing.turn.is_some() {
        return None;
    }
    let finding = format!(
        "Machine {} is past the maxMachineAge of RolloutPolicy {policy}",
        oldest.name_any()
    );
    let obstacle = if deployment.paused_by() == PausedBy::SomebodyElse {
        "somebody else has set spec.paused"
    } else if deployment.spec.is_on_delete() {
        "the strategy is OnDelete"
    } else if deployment
        .spec
        .rollout
        .after
        .as_ref()
        .is_some_and(|it| it.0 > view.now)
    {
        "spec.rollout.after names a later time"
    } else if managed_fields::is_applied(&deployment.metadata, managed_fields::ROLLOUT_AFTER) {
        "a topology or a manifest owns spec.rollout.after"
    } else {
        plan.deployment.spec.rollout.after = Some(stored_time(view.now));
        plan.reason = finding;
        plan.notice = Some(Notice::MachineTooOld);
        return None;
    };
    Some(format!("{finding}, but {obstacle}"))
}
