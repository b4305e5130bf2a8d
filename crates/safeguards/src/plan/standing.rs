//! One subject, judged by itself.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    checks,
    gates::{Gates, InForce},
    membership,
    policy::{DEFAULT_PROGRESS_DEADLINE, Policy},
    subject::{Subject, Wait, Work, earliest},
    turn::{self, Limits},
};
use crate::model::record::{Phase, Record, Turn};

pub(super) struct Standing<'a> {
    pub subject: &'a Subject,
    pub record: Record,
    pub deadline: Duration,
    /// What holds its work, whatever the other subjects do.
    pub hold: Option<Wait>,
    pub has_checks: bool,
    pub soak_ends: Option<Timestamp>,
    pub changes_at: Option<Timestamp>,
}

impl<'a> Standing<'a> {
    /// `in_force` are the policies that select it. `known` has those too that only used to.
    pub fn of(
        subject: &'a Subject,
        in_force: &[InForce],
        known: &[&Policy],
        now: Timestamp,
    ) -> Self {
        let policies: Vec<_> = in_force.iter().map(|it| it.policy).collect();
        let rules = || policies.iter().filter_map(|it| it.rules.as_ref().ok());
        let mut record = subject.record.clone();
        membership::update(&mut record, subject, &policies);
        let is_soak_known = rules().count() == policies.len() && record.missing.is_empty();
        let limits = Limits {
            deadline: subject
                .deadline
                .or_else(|| rules().map(|it| it.progress_deadline).min())
                .or(subject.parent.as_ref().map(|it| it.rules.deadline))
                .unwrap_or(DEFAULT_PROGRESS_DEADLINE),
            soak: is_soak_known.then_some(rules().map(|it| it.soak).max().unwrap_or_default()),
        };
        let mut turn_changes_at = None;
        let has_checks = rules().any(|it| !it.checks.is_empty());
        record.turn = record.turn.take().and_then(|mut turn| {
            if !has_checks && is_soak_known {
                turn.failed_check = None;
            }
            let may_end = !has_checks || checks::follow_soak(&mut turn, subject, now);
            let advance = turn::advance(subject, &turn, limits, now);
            turn_changes_at = advance.changes_at.filter(|_| turn.failed_check.is_none());
            let phase = match (advance.phase, &turn.phase) {
                (Some(phase), _) => phase,
                (None, _) if may_end || subject.work == Work::Rollout => return None,
                (None, soaking @ Phase::Soaking { .. }) => soaking.clone(),
                (None, _) => Phase::Soaking { finished: now },
            };
            Some(Turn {
                is_correction: turn.is_correction && !matches!(phase, Phase::Soaking { .. }),
                phase,
                ..turn
            })
        });
        let gates = Gates {
            subject,
            record: &record,
            policies: in_force,
            known,
            now,
        };
        let hold = gates.pass().err();
        let of_gates = gates.changes_at();
        // An edit that is held, and perhaps undone, must not cut short the soak that the others wait for.
        if let Some((turn, ends)) = unfinished_soak(subject, limits, now)
            .filter(|_| hold.is_some() && record.turn.is_none())
        {
            record.turn = Some(turn.clone());
            turn_changes_at = Some(ends);
        }
        let is_soaking = matches!(phase(&record), Some(Phase::Soaking { .. }));
        Self {
            subject,
            deadline: limits.deadline,
            hold,
            has_checks,
            soak_ends: turn_changes_at.filter(|_| is_soaking),
            changes_at: earliest(turn_changes_at, of_gates),
            record,
        }
    }

    /// A mistyped number may be the canary's, so it comes before all others.
    pub fn order(&self) -> i64 {
        self.subject.order.clone().unwrap_or(i64::MIN)
    }

    pub fn phase(&self) -> Option<&Phase> {
        phase(&self.record)
    }

    pub fn has_failed(&self) -> bool {
        self.record.turn.as_ref().is_some_and(turn::has_failed)
    }

    /// Whether those of a higher order have to let it go first.
    pub fn is_waiting(&self, has_turn: bool) -> bool {
        let subject = self.subject;
        let needs_turn = !has_turn || matches!(self.phase(), Some(Phase::Soaking { .. }));
        // Its parent may in turn be waiting for one of those.
        let waits_for_parent = subject.parent.as_ref().is_some_and(|it| it.hold.is_some());
        needs_turn
            && !waits_for_parent
            && (subject.work == Work::Rollout || subject.unknown_work.is_some())
    }

    /// Whether only the queue stands between it and its rollout.
    pub fn is_ready_to_roll(&self) -> bool {
        self.subject.work == Work::Rollout && self.hold.is_none()
    }
}

/// The stored turn and the end of its soak, if that lies ahead.
fn unfinished_soak(
    subject: &Subject,
    limits: Limits,
    now: Timestamp,
) -> Option<(&Turn, Timestamp)> {
    let turn = subject.record.turn.as_ref()?;
    let Phase::Soaking { finished } = turn.phase else {
        return None;
    };
    let ends = finished.checked_add(limits.soak?).ok()?;
    (ends > now).then_some((turn, ends))
}

pub(super) fn phase(record: &Record) -> Option<&Phase> {
    record.turn.as_ref().map(|it| &it.phase)
}
