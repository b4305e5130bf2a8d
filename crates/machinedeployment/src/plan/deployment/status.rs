//! A deployment's status.

use std::cmp::Ordering;

use kube::core::Selector;
use serde_json::json;
use trimtab_cluster_api::progress;

use super::view::{Plan, View};
use crate::{
    model::{
        conditions,
        conditions::{ConditionType, Editor, Reason},
        json::for_v1beta1,
    },
    plan::{bounds::Bounds, problem::Problem, summary, summary::Summary},
};

pub(super) fn set_status(
    view: &View,
    plan: &mut Plan,
    pause: Option<&str>,
    problem: Option<&Problem>,
) {
    let meta = &view.deployment.metadata;
    let spec = &plan.deployment.spec;
    let machines: Vec<_> = view
        .sets
        .iter()
        .flat_map(|(_, machines)| machines)
        .copied()
        .collect();
    let stalled_set = view.sets.iter().find_map(|(set, _)| {
        conditions::find(&set.status.as_ref()?.conditions, ConditionType::Stalled)
    });
    let of_set =
        stalled_set.map(|condition| Problem::new(Reason::MachineSetStalled, &condition.message));
    let problem = problem.or(of_set.as_ref());
    let summary = Summary {
        machines: &machines,
        wanted: spec.group.wanted(),
        deleting: meta.deletion_timestamp.is_some(),
        obstacle: problem,
    };
    let status = plan.deployment.status.get_or_insert_default();
    let mut editor = Editor::new(&mut status.group.conditions, meta.generation, view.now);
    view.scope.report_pause(meta, pause, &mut editor);
    if pause.is_some() {
        return;
    }
    let stall = view.deployment.condition(ConditionType::Stalled);
    let is_safeguards_stall =
        view.deployment.is_guarded() && stall.is_some_and(progress::is_about_deadline);
    if problem.is_some() || !is_safeguards_stall {
        summary::report_problem(&mut editor, problem);
    }
    summary.set_conditions(&mut editor);
    if spec.paused == Some(true) {
        editor.set(
            ConditionType::RolloutPaused,
            true,
            Reason::SpecPaused,
            "spec.paused holds only the rollout: scaling and healing go on",
        );
    } else {
        editor.remove(ConditionType::RolloutPaused);
    }
    let outdated = summary.count(ConditionType::UpToDate, false);
    if plan.is_rolling_out || outdated > 0 {
        editor.set(
            ConditionType::RollingOut,
            true,
            Reason::Holds(ConditionType::RollingOut),
            &format!("{outdated} Machines are not up to date"),
        );
    } else {
        editor.set(
            ConditionType::RollingOut,
            false,
            Reason::Not(ConditionType::RollingOut),
            "",
        );
    }
    report_availability(&mut editor, plan.bounds, &summary);

    summary.set_counts(&mut status.group);
    let for_v1beta1 = for_v1beta1(&mut status.group.deprecated);
    for_v1beta1["updatedReplicas"] = json!(status.group.up_to_date_replicas);
    for_v1beta1["unavailableReplicas"] = json!(summary.wanted.saturating_sub(summary.available()));
    let selector = Selector::try_from(spec.group.selector.clone())
        .ok()
        .filter(|selector| !selector.selects_all());
    status.group.selector = selector.map(|it| it.to_string());
    status.group.observed_generation = meta.generation;
    status.phase = Some(match machines.len().cmp(&summary.wanted) {
        Ordering::Less => "ScalingUp".into(),
        Ordering::Equal => "Running".into(),
        Ordering::Greater => "ScalingDown".into(),
    });
}

/// There are no `bounds` for a deployment that is invalid or being deleted.
fn report_availability(editor: &mut Editor, bounds: Option<Bounds>, summary: &Summary) {
    const KIND: ConditionType = ConditionType::Available;
    let available = summary.available();
    match bounds.map(Bounds::least_available) {
        Some(least) if available >= least => editor.set(KIND, true, Reason::Holds(KIND), ""),
        Some(least) => {
            let message = format!("{available} Machines are available, and {least} are needed");
            editor.set(KIND, false, Reason::Not(KIND), &message);
        }
        None if summary.deleting => editor.set(
            KIND,
            false,
            Reason::Holds(ConditionType::Deleting),
            "it is being deleted",
        ),
        None => {
            let message = summary.obstacle.map_or("", |problem| &problem.message);
            editor.set(KIND, None, Reason::Holds(ConditionType::Stalled), message);
        }
    }
}
