//! The gates that one subject must pass, whatever the others do.

use jiff::Timestamp;
use trimtab_cluster_api::{conditions::Reason, problem::Problem};

use super::{
    membership,
    policy::Policy,
    subject::{Subject, Work},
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
}

impl Gates<'_> {
    /// Fails with the first that holds the subject.
    pub fn pass(&self) -> Result<(), Problem> {
        let subject = self.subject;
        match (subject.work, &subject.freeze) {
            (Work::Nothing, _) | (Work::Harmless(_), None) => return Ok(()),
            (_, Some(freeze)) => return Err(freeze.clone()),
            (Work::Rollout, None) => {}
        }
        self.valid_policies()?;
        self.stall()?;
        if subject.approved().is_some_and(|it| it.now) {
            return self.missing_policies();
        }
        subject.order.clone()?;
        self.approval()?;
        self.missing_policies()?;
        self.windows()
    }

    /// When a window next opens or closes.
    pub fn changes_at(&self) -> Option<Timestamp> {
        let edge = |it: &InForce| match it.window {
            WindowState::OpenUntil(time) | WindowState::ClosedUntil(time) => Some(time),
            WindowState::Always => None,
        };
        let first = self.policies.iter().filter_map(edge).min();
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

    fn windows(&self) -> Result<(), Problem> {
        let closed = self.policies.iter().filter_map(|it| match it.window {
            WindowState::ClosedUntil(opens) => Some((opens, it.policy.name())),
            WindowState::Always | WindowState::OpenUntil(_) => None,
        });
        match closed.max() {
            Some((opens, name)) => Err(Problem::new(
                Reason::OutsideWindow,
                format!("the next window of RolloutPolicy {name} opens at {opens}"),
            )),
            None => Ok(()),
        }
    }
}
