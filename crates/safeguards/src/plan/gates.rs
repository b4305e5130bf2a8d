//! The gates that one subject must pass, whatever the others do.

use jiff::Timestamp;
use trimtab_cluster_api::{conditions::Reason, problem::Problem};

use super::{
    freezes, membership,
    policy::Policy,
    subject::{Subject, Wait, Work},
    windows::WindowState,
};
use crate::model::{
    policy::Approval,
    record::{Phase, Record},
};

/// A policy at one moment.
#[derive(Clone, Copy)]
pub(super) struct InForce<'a> {
    pub policy: &'a Policy,
    pub window: WindowState,
}

pub(super) struct Gates<'a> {
    pub subject: &'a Subject,
    /// As it should be stored.
    pub record: &'a Record,
    pub policies: &'a [InForce<'a>],
    /// Also those that only used to select it. A mistyped label must not get it past their freezes.
    pub known: &'a [&'a Policy],
    pub now: Timestamp,
}

impl Gates<'_> {
    /// Fails with the first that holds the subject.
    pub fn pass(&self) -> Result<(), Wait> {
        let subject = self.subject;
        match (subject.work, &subject.pause) {
            (Work::Nothing, _) | (Work::Harmless(_), None) => return Ok(()),
            (_, Some(pause)) => return Err(pause.clone().into()),
            (Work::Rollout, None) => {}
        }
        self.valid_policies()?;
        self.stall()?;
        subject.obstacle.clone().map_or(Ok(()), Err)?;
        let is_urgent = subject.approved().is_some_and(|it| it.now);
        if !is_urgent {
            subject.order.clone()?;
            self.approval()?;
        }
        self.missing_policies()?;
        self.freezes()?;
        if !is_urgent {
            self.windows()?;
        }
        let of_parent = subject.parent.as_ref().and_then(|it| it.hold.clone());
        of_parent.map_or(Ok(()), |hold| Err(hold.into()))
    }

    /// When a window or a freeze next begins or ends.
    pub fn changes_at(&self) -> Option<Timestamp> {
        let of_window = |it: &InForce| match it.window {
            WindowState::OpenUntil(time) | WindowState::ClosedUntil(time) => Some(time),
            WindowState::Always => None,
        };
        let of_freeze =
            |it: &&Policy| freezes::next_edge(&it.rules.as_ref().ok()?.freezes, self.now);
        let of_windows = self.policies.iter().filter_map(of_window);
        let first = of_windows
            .chain(self.known.iter().filter_map(of_freeze))
            .min();
        first.filter(|_| self.subject.work == Work::Rollout)
    }

    fn valid_policies(&self) -> Result<(), Problem> {
        for InForce { policy, .. } in self.policies {
            if let Err(why) = &policy.rules {
                let message = format!("RolloutPolicy {} allows nothing: {why}", policy.name());
                return Err(Problem::new(Reason::InvalidPolicy, message));
            }
        }
        Ok(())
    }

    fn stall(&self) -> Result<(), Problem> {
        let phase = self.record.turn.as_ref().map(|it| &it.phase);
        match (phase, &self.subject.stops_if_stalled) {
            (Some(Phase::Stalled { .. }), Some(problem)) => Err(problem.clone()),
            _ => Ok(()),
        }
    }

    fn approval(&self) -> Result<(), Problem> {
        let Subject { key, change, .. } = self.subject;
        let mut policies = self.policies.iter().map(|it| it.policy);
        match policies.find(|it| it.stored.spec.approval == Approval::Manual) {
            Some(policy) if self.subject.approved().is_none() && !self.subject.is_rolled_back => {
                let message = format!(
                    "RolloutPolicy {} needs approval of change {change}: run `rollout approve {key}`",
                    policy.name()
                );
                Err(Problem::new(Reason::AwaitingApproval, message))
            }
            _ => Ok(()),
        }
    }

    fn missing_policies(&self) -> Result<(), Problem> {
        let is_acknowledged = self.subject.approved().is_some_and(|it| it.without_policy);
        match membership::describe_missing(self.subject, self.record) {
            Some(problem) if !is_acknowledged => Err(problem),
            _ => Ok(()),
        }
    }

    fn freezes(&self) -> Result<(), Wait> {
        let in_force = self.known.iter().filter_map(|policy| {
            let (freeze, ends) = freezes::in_force(&policy.rules.as_ref().ok()?.freezes, self.now)?;
            Some((ends, policy.name(), &freeze.reason))
        });
        let Some((ends, name, reason)) = in_force.max() else {
            return Ok(());
        };
        let reason = reason.as_ref().map(|it| format!(": {it}"));
        let message = format!(
            "RolloutPolicy {name} has a freeze until {ends}{}",
            reason.unwrap_or_default()
        );
        Err(Wait {
            problem: Problem::new(Reason::Frozen, message),
            until: Some(ends),
        })
    }

    fn windows(&self) -> Result<(), Wait> {
        let closed = self.policies.iter().filter_map(|it| match it.window {
            WindowState::ClosedUntil(opens) => Some((opens, it.policy.name())),
            WindowState::Always | WindowState::OpenUntil(_) => None,
        });
        let Some((opens, name)) = closed.max() else {
            return Ok(());
        };
        let message = format!("the next window of RolloutPolicy {name} opens at {opens}");
        Err(Wait {
            problem: Problem::new(Reason::OutsideWindow, message),
            until: Some(opens),
        })
    }
}
