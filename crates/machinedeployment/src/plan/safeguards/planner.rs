//! Plans one deployment's pause, its annotations and its condition.

use super::{
    change::{self, Division, Work},
    queue::{self, Verdict},
    standing::Standing,
    turn, upkeep,
    view::{Notice, Plan, View},
};
use crate::{
    model::{
        conditions::{ConditionType, Editor, Reason},
        gate::{Gate, PausedBy, Phase},
        names, owners,
    },
    plan::problem::Problem,
};

/// `verdict` is the queue's last. It may be older than the view, so it can only add to the deployment's own gates.
pub fn plan(view: &View, verdict: Option<&Verdict>) -> Plan {
    let mut plan = Plan {
        deployment: view.deployment.clone(),
        reason: "keeping the record of its rollout".into(),
        ..Plan::default()
    };
    if owners::is_deleting(view.deployment) {
        return plan;
    }
    if view.policies.is_empty() {
        release(view, &mut plan);
        return plan;
    }
    let mut standing = Standing::of(view);
    let sets = Division::of(view);
    let hold = standing
        .hold
        .clone()
        .or_else(|| match (standing.work, verdict) {
            (Work::Nothing | Work::Harmless(_), _) => None,
            (Work::Rollout, Some(Verdict::Go(change))) if *change == standing.change => None,
            (Work::Rollout, Some(Verdict::Wait(problem))) => Some(problem.clone()),
            (Work::Rollout, _) => Some(queue::queued()),
        });
    if standing.work == Work::Rollout && hold.is_none() {
        standing
            .turn
            .get_or_insert_with(|| turn::begin(&standing.change, &sets));
    } else if verdict == Some(&Verdict::EndTurn) {
        standing.turn.take_if(|turn| turn.phase == Phase::Withdrawn);
    }
    plan.changes_at = standing.changes_at;
    keep_records(view, &standing, &mut plan);
    set_gate(view, &standing, hold.as_ref(), &mut plan);
    let remark = upkeep::plan(view, &standing, &sets, &mut plan);
    report(view, &standing, hold, remark, &mut plan);
    plan
}

fn keep_records(view: &View, standing: &Standing, plan: &mut Plan) {
    let deployment = &mut plan.deployment;
    let policies: Vec<_> = view.policies.iter().map(|it| it.name).collect();
    deployment.annotate(names::POLICIES, Some(policies.join(",")));
    deployment.annotate(
        names::FIRST_MACHINES,
        standing.has_first_machines.then_some("true".into()),
    );
    deployment.set_turn(standing.turn.as_ref());
    // An approval that outlived its change would let a return to that change through.
    if standing.work == Work::Nothing
        || deployment.annotation(names::APPROVED) != Some(&standing.change)
    {
        deployment.annotate(names::APPROVED, None);
    }
}

fn set_gate(view: &View, standing: &Standing, hold: Option<&Problem>, plan: &mut Plan) {
    let stored = view.deployment;
    let paused_by = stored.paused_by();
    if paused_by == PausedBy::SomebodyElse {
        if stored.gate() != Some(Gate::Closed) {
            plan.deployment.annotate(names::GATE, None);
        }
        return;
    }
    if standing.work != Work::Nothing && hold.is_none() {
        plan.deployment
            .set_gate(Gate::Open(standing.change.clone()));
        if paused_by == PausedBy::Safeguards {
            plan.reason = allowance(standing);
            plan.notice = Some(Notice::Allowed);
        }
        return;
    }
    plan.deployment.set_gate(Gate::Closed);
    if paused_by == PausedBy::Nobody {
        plan.reason = hold.map_or("it has nothing to roll out".into(), |it| it.message.clone());
        if standing.work == Work::Rollout
            && change::is_unchecked(stored, view.now)
            && !standing.is_rolled_back(view)
        {
            plan.reason = format!(
                "it was unpaused with a change that is not allowed yet: {}",
                plan.reason
            );
            plan.notice = Some(Notice::PauseRestored);
        }
    }
}

fn allowance(standing: &Standing) -> String {
    match standing.work {
        Work::Harmless(why) => why.into(),
        _ => format!("every policy allows change {}", standing.change),
    }
}

fn report(
    view: &View,
    standing: &Standing,
    hold: Option<Problem>,
    remark: Option<String>,
    plan: &mut Plan,
) {
    let is_held = hold.is_some();
    let Problem {
        reason,
        mut message,
    } = hold.unwrap_or_else(|| match standing.work {
        Work::Nothing => Problem::new(
            Reason::NoChange,
            "spec.paused stays set until a change is allowed",
        ),
        _ => Problem::new(Reason::Allowed, allowance(standing)),
    });
    if let Some(remark) = remark {
        message = format!("{message}; {remark}");
    }
    let conditions = plan.deployment.conditions_mut();
    Editor::new(conditions, view.deployment.metadata.generation, view.now).set(
        ConditionType::RolloutHeld,
        is_held,
        reason,
        &message,
    );
}

/// Leaves a deployment as it would be had no policy ever selected it, but for its history.
fn release(view: &View, plan: &mut Plan) {
    let deployment = &mut plan.deployment;
    if view.deployment.paused_by() == PausedBy::Safeguards {
        deployment.spec.paused = None;
    }
    for key in [
        names::POLICIES,
        names::GATE,
        names::TURN,
        names::APPROVED,
        names::FIRST_MACHINES,
    ] {
        deployment.annotate(key, None);
    }
    plan.reason = "no RolloutPolicy selects it any more".into();
    plan.notice = Some(Notice::Released);
    if view
        .deployment
        .condition(ConditionType::RolloutHeld)
        .is_some()
    {
        if !view.is_run_here {
            upkeep::report_stall(view, None, plan);
        }
        let conditions = plan.deployment.conditions_mut();
        Editor::new(conditions, None, view.now).remove(ConditionType::RolloutHeld);
    }
}
