//! What `rollout status` says of a deployment, or of a Cluster that is guarded whole.

use kube::ResourceExt;
use trimtab_cluster_api::values;

use crate::model::{
    Cluster, MachineDeployment, conditions,
    conditions::{Condition, ConditionType, Reason},
    names,
};

/// Why the wait for a rollout is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// It may have been rolled back as well.
    Stalled,
    TimedOut,
}

/// Whether a rollback lies between two states. A person who removes the record only allows another.
pub fn was_rolled_back(before: &MachineDeployment, after: &MachineDeployment) -> bool {
    let record = after.annotation(names::ROLLED_BACK);
    record.is_some() && record != before.annotation(names::ROLLED_BACK)
}

/// An approval is an annotation, so no generation tells whether the controller has seen it.
fn predates_approval(object: &impl ResourceExt, held: &Condition) -> bool {
    let approval = object.annotations().get(names::APPROVED);
    Reason::AwaitingApproval == *held.reason
        && approval
            .and_then(|it| it.split_whitespace().next())
            .is_some_and(|change| held.message.contains(&format!("change {change}:")))
}

/// How the rollout stands and, once there is nothing more to wait for, how it has ended.
pub fn progress(deployment: &MachineDeployment) -> (String, Option<Ending>) {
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
    let seen = match gate {
        // A manager whose new set is refused reports no generation.
        Some(held) if held.status == "True" => held.observed_generation,
        Some(gate) => gate.observed_generation.min(status.observed_generation),
        None => status.observed_generation,
    };
    match message(ConditionType::Stalled) {
        _ if is_frozen => ("waiting: it is paused by its annotation".into(), None),
        _ if seen < deployment.metadata.generation => {
            ("waiting for the controller to see the change".into(), None)
        }
        Some((reason, why))
            if Reason::ProgressDeadlineExceeded == *reason || Reason::InvalidSpec == *reason =>
        {
            (format!("stalled: {why}"), Some(Ending::Stalled))
        }
        Some((_, why)) => (format!("{counts}; {why}"), None),
        None if gate.is_some_and(|it| predates_approval(deployment, it)) => (
            "waiting for the controller to see the approval".into(),
            None,
        ),
        None if let Some(held) = gate.filter(|it| it.status == "True") => {
            (format!("held: {}; {counts}", held.message), None)
        }
        None if [total, current, available] == [wanted; 3]
            && !is_allowed
            && message(ConditionType::RollingOut).is_none() =>
        {
            (format!("done: {counts}"), Some(Ending::Done))
        }
        None => (
            format!(
                "{counts}{}",
                if message(ConditionType::RolloutPaused).is_some() {
                    "; spec.paused holds the rollout"
                } else {
                    ""
                }
            ),
            None,
        ),
    }
}

/// The same for a Cluster whose topology has `version`. None if it is not guarded.
pub fn cluster_progress(
    cluster: &Cluster,
    version: Option<&str>,
) -> Option<(String, Option<Ending>)> {
    cluster.labels().get(names::GUARDED)?;
    let unseen = |what| {
        Some((
            format!("waiting for the controller to see the {what}"),
            None,
        ))
    };
    let find = |kind| conditions::find(cluster.conditions(), kind);
    let held = find(ConditionType::RolloutHeld);
    let Some(held) = held.filter(|it| it.observed_generation >= cluster.metadata.generation) else {
        return unseen("change");
    };
    let target = cluster.annotations().get(names::TARGET_VERSION);
    let has_target = values::target_version(target.map(String::as_str), version).is_some();
    let stalled =
        find(ConditionType::Stalled).filter(|it| Reason::ProgressDeadlineExceeded == *it.reason);
    let invalid = Some(held).filter(|it| Reason::InvalidTarget == *it.reason);
    Some(match stalled.or(invalid) {
        Some(why) => (format!("stalled: {}", why.message), Some(Ending::Stalled)),
        None if predates_approval(cluster, held) => return unseen("approval"),
        None if held.status == "True" => (format!("held: {}", held.message), None),
        None if Reason::Allowed == *held.reason => ("it has its turn".into(), None),
        None if has_target => return unseen("change"),
        None => (
            "done: it has no change to roll out".into(),
            Some(Ending::Done),
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_is_approved_is_not_said_to_need_approval() {
        let held: Condition = serde_json::from_value(serde_json::json!({
            "type": "RolloutHeld",
            "status": "True",
            "reason": "AwaitingApproval",
            "message": "RolloutPolicy p needs approval of change abc: run `rollout approve n/d`",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }))
        .unwrap();
        for (approval, expected) in [
            (None, false),
            (Some("abc"), true),
            (Some("abc now"), true),
            (Some("ab"), false),
        ] {
            let mut deployment = MachineDeployment::default();
            deployment.annotate(names::APPROVED, approval.map(String::from));
            assert_eq!(
                predates_approval(&deployment, &held),
                expected,
                "{approval:?}"
            );
        }
    }

    #[test]
    fn only_a_new_record_is_a_rollback() {
        let with = |record: Option<&str>| {
            let mut deployment = MachineDeployment::default();
            deployment.annotate(names::ROLLED_BACK, record.map(String::from));
            deployment
        };
        for (before, after, expected) in [
            (None, None, false),
            (None, Some("a,b"), true),
            (Some("a,b"), Some("a,b"), false),
            (Some("a,b"), Some("c,b"), true),
            (Some("a,b"), None, false),
        ] {
            let seen = was_rolled_back(&with(before), &with(after));
            assert_eq!(seen, expected, "{before:?} {after:?}");
        }
    }
}
