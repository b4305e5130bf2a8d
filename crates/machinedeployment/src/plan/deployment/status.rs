//! A deployment's status.

use std::cmp::Ordering;

use kube::core::Selector;
use serde_json::json;
use trimtab_common::conditions::{self, Editor};

use super::{Plan, View, rollout::Bounds};
use crate::model::json::for_v1beta1;
use crate::plan::{
    Problem,
    summary::{self, Summary},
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
    let stalled_set = view
        .sets
        .iter()
        .find_map(|(set, _)| conditions::find(&set.status.as_ref()?.conditions, "Stalled"));
    let of_set = stalled_set.map(|condition| Problem::new("MachineSetStalled", &condition.message));
    let problem = problem.or(of_set.as_ref());
    let summary = Summary {
        machines: &machines,
        wanted: spec.group.wanted(),
        deleting: meta.deletion_timestamp.is_some(),
        obstacle: problem,
    };
    let status = plan.deployment.status.get_or_insert_default();
    let mut editor = Editor::new(&mut status.group.conditions, meta.generation, view.now);
    view.claim.report_pause(meta, pause, &mut editor);
    if pause.is_some() {
        return;
    }
    summary::report_problem(&mut editor, problem);
    summary.set_conditions(&mut editor);
    if spec.paused == Some(true) {
        editor.set(
            "RolloutPaused",
            true,
            "SpecPaused",
            "spec.paused holds only the rollout: scaling and healing go on",
        );
    } else {
        editor.remove("RolloutPaused");
    }
    let outdated = summary.count("UpToDate", false);
    if plan.is_rolling_out || outdated > 0 {
        editor.set(
            "RollingOut",
            true,
            "RollingOut",
            &format!("{outdated} Machines are not up to date"),
        );
    } else {
        editor.set("RollingOut", false, "NotRollingOut", "");
    }
    match plan.bounds.map(Bounds::least_available) {
        Some(least) if summary.available() >= least => {
            editor.set("Available", true, "Available", "");
        }
        Some(least) => editor.set(
            "Available",
            false,
            "NotAvailable",
            &format!(
                "{} Machines are available, and {least} are needed",
                summary.available()
            ),
        ),
        None if summary.deleting => {
            editor.set("Available", false, "Deleting", "it is being deleted");
        }
        None => editor.set(
            "Available",
            None,
            "Stalled",
            problem.map_or("", |problem| &problem.message),
        ),
    }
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
