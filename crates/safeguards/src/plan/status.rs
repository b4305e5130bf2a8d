//! A RolloutPolicy's status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use trimtab_cluster_api::{
    conditions::{ConditionType, Editor, Reason},
    problem::Problem,
    values::int32,
};

use super::{
    policy::Policy,
    queue, standing,
    subject::{Decision, Subject, Work},
    turn,
};
use crate::model::{
    policy::{LONGEST_QUEUE, PolicyStatus, QueueEntry},
    record::Phase,
};

/// A subject that is in the policy's queue, or would be with a change.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub subject: &'a Subject,
    pub decision: &'a Decision,
}

impl Member<'_> {
    fn held_by(&self) -> Option<Reason> {
        self.decision.verdict.hold().map(|it| it.reason)
    }

    fn has_turn(&self) -> bool {
        self.decision.record.turn.is_some()
    }

    fn is_stalled(&self) -> bool {
        matches!(
            standing::phase(&self.decision.record),
            Some(Phase::Stalled { .. })
        )
    }

    fn entry(&self) -> QueueEntry {
        QueueEntry {
            deployment: self.subject.key.to_string(),
            state: match (standing::phase(&self.decision.record), self.held_by()) {
                (Some(Phase::Stalled { .. }), _) => "Stalled".into(),
                (_, Some(reason)) => reason.to_string(),
                (Some(Phase::Soaking { .. }), _) => "Soaking".into(),
                (Some(Phase::Withdrawn), _) => "Withdrawn".into(),
                _ => "Rolling".into(),
            },
        }
    }
}

/// `admission` names the admission policies once they have been seen to refuse, and is none while there is nothing
/// for them to refuse.
pub fn of(
    policy: &Policy,
    mut members: Vec<Member>,
    admission: &Result<Option<String>, Problem>,
    now: Timestamp,
) -> PolicyStatus {
    members.sort_by_key(|it| (it.subject.order.as_ref().ok(), &it.subject.key));
    let waiting = || members.iter().filter(|it| it.held_by().is_some());
    let with_turn = || members.iter().filter(|it| it.has_turn());
    let is_selected = |it: &&Member| it.subject.policies.iter().any(|it| it == policy.name());
    let is_rolling = |it: &&Member| {
        it.decision.verdict.allows() && (it.has_turn() || it.subject.work == Work::Rollout)
    };
    let generation = policy.stored.metadata.generation;
    let stored = policy.stored.status.as_ref();
    let mut status = PolicyStatus {
        observed_generation: generation,
        deployments: int32(members.iter().filter(is_selected).count()),
        rolling: int32(members.iter().filter(is_rolling).count()),
        waiting: int32(waiting().count()),
        waiting_since: waiting()
            .filter_map(|it| it.subject.held_since)
            .min()
            .map(Time),
        unhealed_machines: int32(waiting().map(|it| it.subject.shortfall.unhealed).sum()),
        missing_machines: int32(waiting().map(|it| it.subject.shortfall.missing).sum()),
        admission_checked: admission.clone().ok().flatten(),
        current: with_turn().next().map(|it| it.subject.key.to_string()),
        next: waiting().next().map(|it| it.subject.key.to_string()),
        next_reason: waiting().find_map(Member::held_by).map(|it| it.to_string()),
        queue: with_turn()
            .chain(waiting().filter(|it| !it.has_turn()))
            .take(LONGEST_QUEUE)
            .map(Member::entry)
            .collect(),
        conditions: stored.map(|it| it.conditions.clone()).unwrap_or_default(),
    };
    let selected: Vec<_> = members.iter().filter(is_selected).collect();
    let mut editor = Editor::new(&mut status.conditions, generation, now);
    let (is_ready, Problem { reason, message }) = match readiness(policy, &selected, admission) {
        Ok(summary) => (true, summary),
        Err(problem) => (false, problem),
    };
    editor.set(ConditionType::Ready, is_ready, reason, &message);
    report_failure(&mut editor, &members);
    status
}

fn readiness(
    policy: &Policy,
    selected: &[&Member],
    admission: &Result<Option<String>, Problem>,
) -> Result<Problem, Problem> {
    let invalid = |message| Problem::new(Reason::InvalidSpec, message);
    let rules = policy.rules.as_ref();
    let rules = rules.map_err(|why| invalid(format!("{why}; its deployments stay held")))?;
    admission.clone()?;
    if let Some(why) = &rules.refused_age {
        return Err(invalid(format!(
            "{why}. Until then no Machine is renewed, and the other rules stay in force"
        )));
    }
    if let Some(first) = selected.iter().find(|it| !it.subject.is_recorded) {
        let message = format!(
            "{} has yet to be marked as guarded: if this lasts, the log says why",
            first.subject.key
        );
        return Err(Problem::new(Reason::TakingCharge, message));
    }
    Ok(if selected.is_empty() {
        Problem::new(Reason::NothingSelected, "no MachineDeployment matches")
    } else {
        Problem::new(
            Reason::Guarding,
            "the API server refuses each rollout that has not been allowed",
        )
    })
}

fn report_failure(editor: &mut Editor, members: &[Member]) {
    let has_failed = |it: &&Member| {
        it.decision
            .record
            .turn
            .as_ref()
            .is_some_and(turn::has_failed)
    };
    let Some(failed) = members.iter().find(has_failed) else {
        return editor.remove(ConditionType::Stalled);
    };
    let record = &failed.decision.record;
    let has_gone_back = record.turn.as_ref().is_some_and(|it| it.gave_up.is_some());
    let reason = if has_gone_back && !failed.is_stalled() {
        Reason::Withdrawn
    } else {
        Reason::ProgressDeadlineExceeded
    };
    let message = queue::describe_failure(&failed.subject.key, record);
    editor.set(ConditionType::Stalled, true, reason, &message);
}
