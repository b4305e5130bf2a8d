//! One address's check, and what its results add up to.

use std::net::{IpAddr, SocketAddr};

use tokio::time::Instant;
use trimtab_common::{Text, hosts::Host, probe::Failure};

use crate::model::{Shared, Target, check::Check};

/// An address to check.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CheckJob {
    pub key: CheckKey,
    pub host: Host,
    pub address: SocketAddr,
    pub check: Check,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CheckKey {
    pub backend: Text,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Host(IpAddr),
    /// With its UID, so that no Pod inherits the results of another of its name or address.
    Pod(Shared<Target>),
}

#[derive(Debug, Default, PartialEq)]
pub struct CheckResults {
    /// None until it has passed often enough, or has failed once.
    pub verdict: Option<Result<(), Failure>>,
    /// None while the verdict is only assumed.
    pub times: Option<CheckTimes>,
    /// Results in a row that contradict the verdict.
    contrary: usize,
}

/// These let the results of two Pods be compared, though their checks are not in step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CheckTimes {
    /// When the last finished check began.
    pub last_began: Instant,
    /// When the verdict was reached.
    pub verdict_since: Instant,
    /// Since when every check has had an answer. None if the last had none.
    pub answering_since: Option<Instant>,
}

impl CheckKey {
    pub fn host(backend: &Text, ip: IpAddr) -> Self {
        Self {
            backend: backend.clone(),
            subject: Subject::Host(ip),
        }
    }

    pub fn pod(backend: &Text, pod: &Shared<Target>) -> Self {
        Self {
            backend: backend.clone(),
            subject: Subject::Pod(pod.clone()),
        }
    }
}

impl CheckResults {
    pub fn assumed(ready: Option<bool>, failure: &str) -> Self {
        let verdict = |ready| {
            if ready {
                Ok(())
            } else {
                Err(Failure::Answer(failure.into()))
            }
        };
        Self {
            verdict: ready.map(verdict),
            ..Self::default()
        }
    }

    pub fn passes(&self) -> bool {
        self.verdict == Some(Ok(()))
    }

    /// Whether it passes, and has not begun to fail.
    pub fn has_just_passed(&self) -> bool {
        self.passes() && self.contrary == 0
    }

    /// Whether the last check that has finished began at `time` or later.
    pub fn is_newer_than(&self, time: Instant) -> bool {
        self.times.is_some_and(|it| it.last_began >= time)
    }

    pub fn answering_since(&self) -> Option<Instant> {
        self.times?.answering_since
    }

    /// Takes in the result of a check that ran from `began` until `now`, and returns whether a decision could now
    /// differ. A failing address keeps its first cause, until it falls silent or begins to answer.
    pub fn observe(
        &mut self,
        outcome: Result<(), Failure>,
        check: &Check,
        began: Instant,
        now: Instant,
    ) -> bool {
        let old = self.times;
        let answering_since = match &outcome {
            Err(Failure::Silence(_)) => None,
            _ => self.answering_since().or(Some(now)),
        };
        let has_new_verdict = self.count(outcome, check);
        let verdict_since = match old {
            Some(old) if !has_new_verdict => old.verdict_since,
            _ => now,
        };
        self.times = Some(CheckTimes {
            last_began: began,
            verdict_since,
            answering_since,
        });
        has_new_verdict || old.is_none_or(|it| it.answering_since != answering_since)
    }

    fn count(&mut self, outcome: Result<(), Failure>, check: &Check) -> bool {
        let needed = match (&self.verdict, &outcome) {
            (Some(Err(old)), Err(new)) if old.is_silence() != new.is_silence() => 1,
            (Some(Ok(())), Ok(())) | (Some(Err(_)), Err(_)) => {
                self.contrary = 0;
                return false;
            }
            (_, Ok(())) => check.success_threshold,
            (Some(Ok(())), Err(_)) => check.failure_threshold,
            (None, Err(_)) => 1,
        };
        self.contrary += 1;
        if self.contrary < needed {
            return false;
        }
        self.verdict = Some(outcome);
        self.contrary = 0;
        true
    }
}
