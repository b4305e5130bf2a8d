//! The conditions that the safeguards keep on a deployment: `RolloutHeld`, and `Stalled` for its own reasons.

use serde_json::json;
use trimtab_cluster_api::{
    conditions::{Condition, ConditionType, Editor, Reason},
    problem::Problem,
    progress,
};

use super::view::{Family, View};
use crate::{
    model::Patch,
    plan::{
        membership,
        subject::{Decision, Shortfall, Subject, Verdict},
    },
};

/// `remark` is added to the message.
pub(super) fn rollout_held(
    view: &View,
    subject: &Subject,
    decision: &Decision,
    remark: Option<String>,
) -> Problem {
    let mut problem = match &decision.verdict {
        Verdict::Hold(problem) => problem.clone(),
        Verdict::Allow(why) => Problem::new(Reason::Allowed, why),
        Verdict::Idle => membership::describe_missing(subject, &decision.record)
            .unwrap_or_else(|| Problem::new(Reason::NoChange, "it has no change to roll out")),
    };
    let shortfall = match decision.verdict {
        Verdict::Hold(_) => describe_shortfall(view, subject.shortfall),
        Verdict::Idle | Verdict::Allow(_) => Vec::new(),
    };
    let of_template = view.template_problem.map(String::from);
    for more in remark.into_iter().chain(shortfall).chain(of_template) {
        problem.message = format!("{}; {more}", problem.message);
    }
    problem
}

fn describe_shortfall(view: &View, shortfall: Shortfall) -> Vec<String> {
    let mut remarks = Vec::new();
    let live = || view.sets.iter().flat_map(Family::live);
    let first_sick = live()
        .filter_map(|it| Some((&it.meta.key.name, it.sickness.as_ref()?)))
        .min_by_key(|(name, _)| *name);
    if let Some((name, sickness)) = first_sick {
        remarks.push(format!(
            "it is not healing: {} unhealthy Machines have not been replaced ({name}: {})",
            shortfall.unhealed, sickness.message
        ));
    }
    if shortfall.missing > 0 {
        let of_set = view.live_sets().find_map(|it| it.set.scaling_up.clone());
        let of_machine = || {
            let first = live()
                .filter(|it| !it.has_node)
                .min_by_key(|it| &it.meta.key);
            let blocker = first?.blocker.as_ref()?;
            Some(format!("{}: {}", blocker.machine, blocker.message))
        };
        let cause = of_set.or_else(of_machine).map(|it| format!(" ({it})"));
        remarks.push(format!(
            "it is not growing to its size: {} Machines with a Node are missing{}",
            shortfall.missing,
            cause.unwrap_or_default()
        ));
    }
    remarks
}

/// The deployment's conditions with these two; with neither if it is not guarded.
pub(super) fn conditions(
    view: &View,
    held: Option<(bool, &Problem)>,
    stall: Option<&Problem>,
) -> Vec<Condition> {
    let deployment = view.deployment;
    let mut conditions = deployment.conditions.clone();
    let mut editor = Editor::new(&mut conditions, deployment.generation, view.now);
    match held {
        Some((is_held, Problem { reason, message })) => {
            editor.set(ConditionType::RolloutHeld, is_held, *reason, message);
        }
        None => editor.remove(ConditionType::RolloutHeld),
    }
    // Trimtab's own deployment controller sets `Stalled` too, for other reasons. Those come first.
    let stored = deployment.condition(ConditionType::Stalled);
    if stored.is_none_or(progress::is_about_deadline) {
        match stall {
            Some(it) => editor.set(ConditionType::Stalled, true, it.reason, &it.message),
            None => editor.remove(ConditionType::Stalled),
        }
    }
    conditions
}

/// The patch of the deployment's status; none if it has these conditions.
pub(super) fn patch(view: &View, conditions: &[Condition]) -> Option<Patch> {
    let mut patch = Patch::new(&view.deployment.meta);
    if conditions != view.deployment.conditions {
        patch.change["status"]["conditions"] = json!(Some(conditions).filter(|it| !it.is_empty()));
    }
    patch.unless_empty()
}
