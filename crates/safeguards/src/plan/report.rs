//! What the safeguards say of a subject of any kind: its conditions `RolloutHeld` and `Stalled`, and Events.

use jiff::Timestamp;
use serde_json::json;
use trimtab_cluster_api::{
    conditions::{self, Condition, ConditionType, Editor, Reason},
    problem::Problem,
    progress,
};

use super::{
    membership,
    subject::{Decision, Subject, Verdict, Work},
};
use crate::model::{Meta, Patch};

/// Something that is worth an Event, and its message.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Allowed(String),
    AllowedNow(String),
    MachineTooOld(String),
    RolledBack(String),
    Released,
    Trouble(Problem),
}

/// A subject's status as it is stored.
pub(super) struct Status<'a> {
    pub meta: &'a Meta,
    pub generation: Option<i64>,
    pub conditions: &'a [Condition],
    pub now: Timestamp,
}

/// The reason and the message of `RolloutHeld`.
pub(super) fn rollout_held(subject: &Subject, decision: &Decision) -> Problem {
    match &decision.verdict {
        Verdict::Hold(problem) => problem.clone(),
        Verdict::Allow(why) => Problem::new(Reason::Allowed, why),
        Verdict::Idle => membership::describe_missing(subject, &decision.record)
            .unwrap_or_else(|| Problem::new(Reason::NoChange, "it has no change to roll out")),
    }
}

impl Status<'_> {
    fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        conditions::find(self.conditions, kind)
    }

    /// Since when its change has been held.
    pub fn held_since(&self) -> Option<Timestamp> {
        let held = self.condition(ConditionType::RolloutHeld);
        held.filter(|it| it.status == "True")
            .map(|it| it.last_transition_time.0)
    }

    /// Trimtab's own machine controllers set `Stalled` too, for other reasons. Those come first.
    fn may_set_stalled(&self) -> bool {
        let stored = self.condition(ConditionType::Stalled);
        stored.is_none_or(progress::is_about_deadline)
    }

    /// The patch that gives it these two conditions; none if it has them.
    pub fn patch(&self, held: Option<(bool, &Problem)>, stall: Option<&Problem>) -> Option<Patch> {
        let mut conditions = self.conditions.to_vec();
        let mut editor = Editor::new(&mut conditions, self.generation, self.now);
        match held {
            Some((is_held, Problem { reason, message })) => {
                editor.set(ConditionType::RolloutHeld, is_held, *reason, message);
            }
            None => editor.remove(ConditionType::RolloutHeld),
        }
        match stall {
            _ if !self.may_set_stalled() => {}
            Some(it) => editor.set(ConditionType::Stalled, true, it.reason, &it.message),
            None => editor.remove(ConditionType::Stalled),
        }
        let mut patch = Patch::new(self.meta);
        if conditions != self.conditions {
            // An empty list and not a null, since Cluster API's CRDs refuse a status with no field.
            patch.change["status"]["conditions"] = json!(conditions);
        }
        patch.unless_empty()
    }

    /// The patch for one that is not guarded any more.
    pub fn clear(&self) -> Option<Patch> {
        self.condition(ConditionType::RolloutHeld)?;
        self.patch(None, None)
    }

    /// What it does not show yet.
    pub fn announce(
        &self,
        subject: &Subject,
        decision: &Decision,
        held: Problem,
        stall: Option<Problem>,
    ) -> Vec<Notice> {
        let shows =
            |kind, reason: Reason| self.condition(kind).is_some_and(|it| reason == *it.reason);
        let is_new = !shows(ConditionType::RolloutHeld, held.reason);
        let mut notices = Vec::new();
        match (&decision.verdict, held.reason) {
            (Verdict::Allow(why), _) if subject.approved().is_some_and(|it| it.now) => {
                let stored = self.condition(ConditionType::RolloutHeld);
                if stored.is_none_or(|it| !it.message.starts_with(why)) {
                    notices.push(Notice::AllowedNow(why.clone()));
                }
            }
            (Verdict::Allow(why), _) if subject.work == Work::Rollout && is_new => {
                notices.push(Notice::Allowed(why.clone()));
            }
            (_, Reason::PolicyMissing | Reason::InvalidTarget | Reason::InvalidAnnotation)
                if is_new =>
            {
                notices.push(Notice::Trouble(held));
            }
            _ => {}
        }
        let stall =
            stall.filter(|it| self.may_set_stalled() && !shows(ConditionType::Stalled, it.reason));
        notices.extend(stall.map(Notice::Trouble));
        notices
    }
}
