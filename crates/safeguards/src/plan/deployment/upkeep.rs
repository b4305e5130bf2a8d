//! What the safeguards do to a deployment besides holding it: record its history, report and undo a stalled rollout,
//! and renew old Machines.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use serde_json::json;
use trimtab_cluster_api::{
    history::History,
    json::difference,
    names,
    problem::Problem,
    progress::{self, Blocker},
    rollback,
    writes::Edit,
};
use trimtab_common::conditions::stored_time;

use super::view::View;
use crate::{
    model::{Patch, record::Phase},
    plan::{policy, subject::Decision},
};

/// The record of the present template, once a set has it.
pub(super) fn record_history(view: &View, history: &History) -> Option<Edit<ControllerRevision>> {
    let current = view.current().filter(|_| !view.awaits_first_step())?;
    let number = Some(current.set.revision).filter(|number| *number > 0)?;
    let is_proven = view.is_finished() && view.deployment.bounds.replicas > 0;
    Some(history.record(number, is_proven))
}

pub(super) struct Stall {
    pub blocker: Blocker,
    pub problem: Problem,
    /// Says to which revision `patch` returns, if it does.
    pub rollback: Option<String>,
}

/// None unless the rollout has stalled. An automatic rollback is added to `patch`.
pub(super) fn handle_stall(view: &View, decision: &Decision, patch: &mut Patch) -> Option<Stall> {
    let deployment = view.deployment;
    let turn = decision.record.turn.as_ref();
    let turn = turn.filter(|it| matches!(it.phase, Phase::Stalled { .. }))?;
    let cause = match view.current() {
        Some(current) => current.set.scaling_up.as_deref(),
        None => {
            Some("no set has been made for the template: do the objects that it refers to exist?")
        }
    };
    let (blocker, problem) = progress::describe_stall(view.blocker(), cause, decision.deadline);
    let mut stall = Stall {
        blocker,
        problem,
        rollback: None,
    };
    if deployment.is_paused() || view.may_be_stale() {
        return Some(stall);
    }
    let outcome = view.with_history(|history| {
        let stalled = rollback::Stalled {
            history,
            annotations: &deployment.annotations,
            is_topology_owned: deployment.is_topology_owned(),
            is_renewal: turn.from == deployment.template.fingerprint(),
        };
        stalled.rollback()
    });
    match outcome {
        Ok(None) => {}
        Ok(Some(back)) => {
            // The return is a change like another, and the next plan judges it.
            let change = difference(&deployment.template.to_json(), &back.template.to_json());
            patch.change["spec"]["template"]["spec"] = change.unwrap_or(json!({}));
            patch.annotate(names::ROLLED_BACK, None, Some(&back.mark));
            let message = format!(
                "returning to revision {}: {}",
                back.revision, stall.problem.message
            );
            patch.because(&message);
            stall.rollback = Some(message);
        }
        Err(why) => stall.problem.message = format!("{}. {why}", stall.problem.message),
    }
    Some(stall)
}

/// How a deployment at rest stands with `maxMachineAge`.
pub(super) enum Renewal {
    NotDue(Option<Timestamp>),
    /// `patch` sets `rollout.after`, for this reason.
    Begun(String),
    /// Says why not.
    Prevented(String),
}

pub(super) fn renew_old_machines(view: &View, decision: &Decision, patch: &mut Patch) -> Renewal {
    let deployment = view.deployment;
    let inherited = view.parent.and_then(|it| it.rules.max_machine_age.as_ref());
    let inherited = inherited.map(|(age, policy)| (*age, &**policy));
    let limits = inherited
        .into_iter()
        .chain(policy::max_machine_age(&view.policies));
    let live = view.machines().filter(|it| !it.meta.is_deleting);
    let oldest = live.min_by_key(|it| (it.created, &it.meta.key));
    let Some(((limit, policy), oldest)) = limits.min().zip(oldest) else {
        return Renewal::NotDue(None);
    };
    match oldest.created.checked_add(limit) {
        Ok(due) if due > view.now => return Renewal::NotDue(Some(due)),
        Ok(_) if decision.record.turn.is_none() && !view.may_be_stale() => {}
        _ => return Renewal::NotDue(None),
    }
    let finding = format!(
        "Machine {} is past the maxMachineAge of RolloutPolicy {policy}",
        oldest.meta.key.name
    );
    let obstacle = if deployment.is_paused() {
        "spec.paused is set"
    } else if deployment.is_on_delete {
        "the strategy is OnDelete"
    } else if deployment.rollout_after.is_some_and(|it| it > view.now) {
        "spec.rollout.after names a later time"
    } else if deployment.is_rollout_after_applied {
        "a topology or a manifest owns spec.rollout.after"
    } else {
        patch.change["spec"]["rollout"]["after"] = json!(stored_time(view.now));
        patch.because(&finding);
        return Renewal::Begun(finding);
    };
    Renewal::Prevented(format!("{finding}, but {obstacle}"))
}
