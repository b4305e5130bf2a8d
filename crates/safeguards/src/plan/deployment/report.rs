//! What a deployment's condition `RolloutHeld` says beyond the decision.

use trimtab_cluster_api::problem::Problem;

use super::view::{Family, View};
use crate::plan::{
    report,
    subject::{Decision, Shortfall, Subject, Verdict},
};

/// `remark` is added to the message.
pub(super) fn rollout_held(
    view: &View,
    subject: &Subject,
    decision: &Decision,
    remark: Option<String>,
) -> Problem {
    let mut problem = report::rollout_held(subject, decision);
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
