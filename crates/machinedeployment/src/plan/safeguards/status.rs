//! A RolloutPolicy's status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{
    change::Work,
    policy::{NAMESPACE_UNKNOWN, Policy},
    queue::{self, Verdict, Verdicts},
    standing::Standing,
};
use crate::{
    model::{
        conditions::{ConditionType, Editor, Reason},
        gate::Phase,
        policy::{LONGEST_QUEUE, PolicyStatus, QueueEntry},
    },
    plan::values::int32,
};

/// `standings` are the whole fleet's, as the queue has sorted them. `is_blind`: the policy cannot tell of some
/// deployment whether it selects it.
pub fn of(
    policy: &Policy,
    standings: &[Standing],
    verdicts: &Verdicts,
    is_blind: bool,
    now: Timestamp,
) -> PolicyStatus {
    let own: Vec<_> = standings
        .iter()
        .filter(|it| it.policies.iter().any(|it| it.name == policy.name()))
        .collect();
    let held_by =
        |standing: &Standing| match (&standing.hold, verdicts.by_deployment.get(&standing.key)) {
            (Some(problem), _) | (_, Some(Verdict::Wait(problem))) => Some(problem.reason),
            _ => None,
        };
    let (waiting, free): (Vec<_>, Vec<_>) =
        own.iter().copied().partition(|it| held_by(it).is_some());
    let has_turn =
        |it: &Standing| it.turn.is_some() || it.work == Work::Rollout && held_by(it).is_none();
    let with_turn = own.iter().filter(|it| has_turn(it));
    let entry = |standing: &&Standing| QueueEntry {
        deployment: standing.key.to_string(),
        state: match (standing.phase(), held_by(standing)) {
            _ if standing.is_stalled => "Stalled".into(),
            (_, Some(reason)) => reason.to_string(),
            (Some(Phase::Soaking { .. }), _) => "Soaking".into(),
            (Some(Phase::Withdrawn), _) => "Withdrawn".into(),
            _ => "Rolling".into(),
        },
    };
    let generation = policy.stored.metadata.generation;
    let mut status = PolicyStatus {
        observed_generation: generation,
        deployments: int32(own.len()),
        rolling: int32(free.iter().filter(|it| it.work == Work::Rollout).count()),
        waiting: int32(waiting.len()),
        waiting_since: waiting
            .iter()
            .filter_map(|it| it.held_since)
            .min()
            .map(Time),
        unhealed_machines: int32(waiting.iter().map(|it| it.unhealed).sum()),
        current: with_turn.clone().next().map(|it| it.key.to_string()),
        next: waiting.first().map(|it| it.key.to_string()),
        next_reason: waiting
            .first()
            .and_then(|it| held_by(it))
            .map(|it| it.to_string()),
        queue: with_turn
            .chain(waiting.iter().filter(|it| !has_turn(it)))
            .take(LONGEST_QUEUE)
            .map(entry)
            .collect(),
        conditions: policy
            .stored
            .status
            .as_ref()
            .map(|it| it.conditions.clone())
            .unwrap_or_default(),
    };
    let mut editor = Editor::new(&mut status.conditions, generation, now);
    report_readiness(&mut editor, policy, &own, is_blind);
    match own.iter().find(|it| it.has_failed()) {
        Some(failed) => {
            let reason = if failed.is_stalled {
                Reason::ProgressDeadlineExceeded
            } else {
                Reason::Withdrawn
            };
            editor.set(
                ConditionType::Stalled,
                true,
                reason,
                &queue::describe_failure(failed),
            );
        }
        None => editor.remove(ConditionType::Stalled),
    }
    status
}

fn report_readiness(editor: &mut Editor, policy: &Policy, own: &[&Standing], is_blind: bool) {
    let (is_ready, reason, message) = match (&policy.rules, own.iter().find(|it| !it.is_taken_over))
    {
        (Err(why), _) => (
            false,
            Reason::InvalidSpec,
            format!("{why}; its deployments stay held"),
        ),
        (Ok(rules), _) if let Some(why) = &rules.refused_age => (
            false,
            Reason::InvalidSpec,
            format!("{why}. Until then no Machine is renewed, and the other rules stay in force"),
        ),
        _ if is_blind => (
            false,
            Reason::NamespaceUnknown,
            format!("{NAMESPACE_UNKNOWN}: the log says why"),
        ),
        (_, Some(first)) => (
            false,
            Reason::Pausing,
            format!(
                "{} has yet to be paused: if this lasts, the log says why",
                first.key
            ),
        ),
        _ if own.is_empty() => (
            true,
            Reason::NothingSelected,
            "no MachineDeployment matches".into(),
        ),
        _ => (
            true,
            Reason::Guarding,
            "each selected MachineDeployment is paused, or allowed to roll".into(),
        ),
    };
    editor.set(ConditionType::Ready, is_ready, reason, &message);
}
