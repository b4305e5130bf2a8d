//! A RolloutPolicy's status.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use trimtab_cluster_api::{
    conditions::{ConditionType, Editor, Reason},
    problem::Problem,
    values::int32,
};

use super::{
    policy::Policy,
    queue, repair, standing,
    subject::{Decision, Kind, Subject, Work},
    turn,
};
use crate::model::{
    policy::{LONGEST_QUEUE, PolicyStatus, QueueEntry},
    record::{Phase, Record},
};

/// Why no check can be made.
pub const NO_PROMETHEUS: &str = "checks need --prometheus-url, which is the chart's prometheusURL";
/// How many objects a condition names.
const MOST_NAMED: usize = 10;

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
        let overview = &self.subject.overview;
        QueueEntry {
            version: overview.version.as_deref().map(String::from),
            target: overview.target.as_deref().map(String::from),
            until: self.decision.record.until.map(Time),
            deployment: self.subject.key.to_string(),
            state: state(
                &self.decision.record,
                self.held_by().map(|it| it.to_string()),
            ),
        }
    }
}

/// One word for a subject that has its turn, or is held for this reason.
pub fn state(record: &Record, held_by: Option<String>) -> String {
    let has_failed_check = record
        .turn
        .as_ref()
        .is_some_and(|it| it.failed_check.is_some());
    match (standing::phase(record), held_by) {
        (Some(Phase::Stalled { .. }), _) => "Stalled".into(),
        (_, Some(reason)) => reason,
        _ if has_failed_check => Reason::CheckFailed.to_string(),
        (Some(Phase::Soaking { .. }), _) => "Soaking".into(),
        (Some(Phase::Withdrawn), _) => "Withdrawn".into(),
        _ => "Rolling".into(),
    }
}

/// What a status needs besides the subjects.
pub struct Surroundings<'a> {
    /// Names the admission policies once they have been seen to refuse, and is none while there is nothing for them
    /// to refuse.
    pub admission: &'a Result<Option<String>, Problem>,
    pub has_prometheus: bool,
    pub repairs: repair::Summary,
}

pub fn of(
    policy: &Policy,
    mut members: Vec<Member>,
    surroundings: &Surroundings,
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
    let selected: Vec<_> = members.iter().filter(is_selected).collect();
    let repairs = Some(&surroundings.repairs).filter(|_| policy.stored.spec.repair.is_some());
    let mut status = PolicyStatus {
        observed_generation: generation,
        clusters: (policy.kind() == Kind::Cluster).then_some(int32(selected.len())),
        deployments: int32(
            selected
                .iter()
                .map(|it| it.subject.overview.deployments)
                .sum(),
        ),
        repairing: repairs.map(|it| int32(it.repairing)),
        repairs_held: repairs.map(|it| int32(it.held)),
        protected_groups: protected_groups(policy, &members),
        rolling: int32(members.iter().filter(is_rolling).count()),
        waiting: int32(waiting().count()),
        waiting_since: waiting()
            .filter_map(|it| it.subject.held_since)
            .min()
            .map(Time),
        unhealed_machines: int32(waiting().map(|it| it.subject.shortfall.unhealed).sum()),
        missing_machines: int32(waiting().map(|it| it.subject.shortfall.missing).sum()),
        admission_checked: surroundings.admission.clone().ok().flatten(),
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
    let mut editor = Editor::new(&mut status.conditions, generation, now);
    let (is_ready, Problem { reason, message }) = match readiness(policy, &selected, surroundings) {
        Ok(summary) => (true, summary),
        Err(problem) => (false, problem),
    };
    editor.set(ConditionType::Ready, is_ready, reason, &message);
    for (kind, trouble) in [
        (ConditionType::Stalled, failure(&members)),
        (
            ConditionType::RepairHeld,
            repairs.and_then(|it| it.cause.clone()),
        ),
        (ConditionType::HealingBlocked, blocked_healing(&members)),
        (ConditionType::Uncovered, uncovered(&selected)),
    ] {
        match trouble {
            Some(it) => editor.set(kind, true, it.reason, &it.message),
            None => editor.remove(kind),
        }
    }
    status
}

fn protected_groups(policy: &Policy, members: &[Member]) -> Vec<String> {
    let is_protected = |it: &&Member| {
        let safety = it.decision.record.safety.get(policy.name());
        safety.is_some_and(|it| it.protect)
    };
    let mut groups = BTreeSet::new();
    for member in members.iter().filter(is_protected) {
        groups.insert("cluster.x-k8s.io");
        groups.extend(member.subject.overview.groups.iter().map(|it| &**it));
    }
    groups.into_iter().map(String::from).collect()
}

fn readiness(
    policy: &Policy,
    selected: &[&Member],
    surroundings: &Surroundings,
) -> Result<Problem, Problem> {
    let invalid = |message| Problem::new(Reason::InvalidSpec, message);
    let rules = policy.rules.as_ref();
    let rules = rules.map_err(|why| invalid(format!("{why}; what it guards stays held")))?;
    surroundings.admission.clone()?;
    if !rules.checks.is_empty() && !surroundings.has_prometheus {
        return Err(Problem::new(Reason::NoPrometheus, NO_PROMETHEUS));
    }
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
        let message = match policy.kind() {
            Kind::Cluster => "no Cluster matches",
            Kind::Deployment => "no MachineDeployment matches",
        };
        Problem::new(Reason::NothingSelected, message)
    } else {
        Problem::new(
            Reason::Guarding,
            "the API server refuses each rollout that has not been allowed",
        )
    })
}

fn failure(members: &[Member]) -> Option<Problem> {
    let after_turn = members.iter().find_map(|member| {
        let record = &member.decision.record;
        let turn = record.turn.as_ref().filter(|it| turn::has_failed(it))?;
        let reason = if turn.failed_check.is_some() {
            Reason::CheckFailed
        } else if turn.gave_up.is_some() && !member.is_stalled() {
            Reason::Withdrawn
        } else {
            Reason::ProgressDeadlineExceeded
        };
        Some(Problem::new(
            reason,
            queue::describe_failure(&member.subject.key, record),
        ))
    });
    after_turn.or_else(|| {
        let next = members
            .iter()
            .find(|it| it.held_by() == Some(Reason::CheckFailed))?;
        let why = &next.decision.verdict.hold()?.message;
        Some(Problem::new(
            Reason::CheckFailed,
            format!("{} is next, but {why}", next.subject.key),
        ))
    })
}

fn blocked_healing(members: &[Member]) -> Option<Problem> {
    let is_blocked = |it: &&Member| {
        let heals_forward = it.subject.key.kind == Kind::Cluster
            && it.has_turn()
            && it.decision.verdict.is_only_a_matter_of_time();
        it.subject.overview.is_left_behind && it.held_by().is_some() && !heals_forward
    };
    let blocked = || members.iter().filter(is_blocked);
    let advice = match blocked().next()?.subject.key.kind {
        Kind::Cluster => "Let the upgrade go on",
        Kind::Deployment => {
            "Let them roll, and use clusterSelector to hold the next upgrade before it begins"
        }
    };
    let message = format!(
        "{} cannot heal or grow while held: kubeadm joins no Machine to a control plane that is a minor version ahead. {advice}",
        name_some(blocked().map(|it| it.subject.key.to_string()))
    );
    Some(Problem::new(Reason::VersionSkew, message))
}

fn uncovered(selected: &[&Member]) -> Option<Problem> {
    let all = || {
        selected
            .iter()
            .flat_map(|it| &it.subject.overview.uncovered)
    };
    all().next()?;
    let message = format!(
        "an edit of these takes effect at once, though a topology's version reaches them only in their Cluster's turn: {}",
        name_some(all().cloned())
    );
    Some(Problem::new(Reason::NotHoldable, message))
}

fn name_some(mut names: impl Iterator<Item = String>) -> String {
    let first: Vec<_> = names.by_ref().take(MOST_NAMED).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
