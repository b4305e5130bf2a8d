//! What `rollout status` says of a deployment.

use kube::ResourceExt;

use crate::model::{
    MachineDeployment, conditions,
    conditions::{ConditionType, Reason},
    names,
};

/// How the rollout stands and, once there is nothing more to wait for, whether it succeeded.
pub fn progress(deployment: &MachineDeployment) -> (String, Option<bool>) {
    let status = deployment.status.clone().unwrap_or_default().group;
    let message = |kind| {
        conditions::find(&status.conditions, kind)
            .filter(|it| it.status == "True")
            .map(|it| (&*it.reason, &it.message))
    };
    let is_frozen = deployment
        .annotations()
        .get(names::PAUSED)
        .is_some_and(|mark| mark != names::PAUSED_FOR_MANAGER);
    let wanted = deployment.spec.group.replicas.unwrap_or(1);
    let [total, current, available] = [
        status.replicas,
        status.up_to_date_replicas,
        status.available_replicas,
    ]
    .map(Option::unwrap_or_default);
    let counts = format!("{current} of {wanted} up to date, {available} available, {total} in all");
    let gate = deployment
        .condition(ConditionType::RolloutHeld)
        .filter(|_| deployment.is_guarded());
    let is_allowed = gate.is_some_and(|it| Reason::Allowed == *it.reason);
    let seen = gate.map_or(status.observed_generation, |it| {
        it.observed_generation.min(status.observed_generation)
    });
    match message(ConditionType::Stalled) {
        _ if is_frozen => ("waiting: it is paused by its annotation".into(), None),
        _ if seen < deployment.metadata.generation => {
            ("waiting for the controller to see the change".into(), None)
        }
        Some((reason, why))
            if Reason::ProgressDeadlineExceeded == *reason || Reason::InvalidSpec == *reason =>
        {
            (format!("stalled: {why}"), Some(false))
        }
        Some((_, why)) => (format!("{counts}; {why}"), None),
        None if let Some(held) = gate.filter(|it| it.status == "True") => {
            (format!("held: {}; {counts}", held.message), None)
        }
        None if [total, current, available] == [wanted; 3]
            && !is_allowed
            && message(ConditionType::RollingOut).is_none() =>
        {
            (format!("done: {counts}"), Some(true))
        }
        None => (
            format!(
                "{counts}{}",
                if message(ConditionType::RolloutPaused).is_some() && gate.is_none() {
                    "; spec.paused holds the rollout"
                } else {
                    ""
                }
            ),
            None,
        ),
    }
}
