//! The rules of a watch: which step comes next, how long to pause before it, and whether the cache can be trusted.
//!
//! A quiet watch and a dead one look alike, so the server is asked to end each after some seconds. An end that
//! comes on time proves that nothing is held up on the way.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Revision,
    audit::{AuditQuery, AuditResult, AuditSample},
    wire::{Change, Identity},
};
use crate::{ApiError, backoff::Backoff};

/// A cache that has had no proof of being current for this long is stale. The rest of 30 s is for probes to see it.
const STALE_AFTER: Duration = Duration::from_secs(27);
/// How late the end of a watch may come.
const END_GRACE: Duration = Duration::from_secs(5);
/// After a failure, a watch this short gives the next proof soon.
const TRIAL_LIFETIME: Duration = Duration::from_secs(1);
/// The rechecks that writers ask for cost a request at most this often.
const RECHECK_SPACING: Duration = Duration::from_secs(5);

/// How a watch is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchStatus {
    /// The first list is complete.
    pub synced: bool,
    /// Why the cache is not being filled or kept current.
    pub problem: Option<String>,
    /// The last request met a bad credential, a missing right or a missing kind, which waiting seldom mends.
    pub is_refused: bool,
}

/// What shows that an open watch is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    /// It ends on time, every few seconds.
    Heartbeat,
    /// Its connection answers pings. For watches of which there may be thousands.
    Connection,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// No older than this revision; consistently if there is none.
    List(Option<String>),
    Ask(AuditQuery),
    Watch {
        revision: String,
        lifetime: Duration,
    },
}

/// Why a watch has ended before its time.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Restart {
    Error,
    Failover,
    Expired,
    Rewound,
    /// The audit has found that this differs.
    Drift(String),
}

enum Position {
    Unlisted(Option<String>),
    At(String),
}

/// Whether to check, before the next watch, that history has not been rewritten.
#[derive(Clone, Copy, PartialEq)]
enum Continuity {
    Trusted,
    Unverified,
    /// It has been, and so it is checked again once a watch from the new list has run.
    Rewound {
        has_watched: bool,
    },
}

struct Failure {
    message: String,
    /// Trying again will not help, so there is no point in waiting before saying so.
    is_lasting: bool,
}

#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one watch"
)]
pub(super) struct WatchState {
    /// For messages.
    kind: String,
    liveness: Liveness,
    relists_from_server_cache: bool,
    position: Position,
    continuity: Continuity,
    /// The server's watches replay history that its lists do not have.
    contradicts_itself: bool,
    audit: AuditSample,
    may_audit: bool,
    synced: bool,
    last_proof: Instant,
    last_asked: Option<Instant>,
    /// When the open watch should end.
    ends_at: Option<Instant>,
    earliest_end: Instant,
    failure: Option<Failure>,
    backoff: Backoff,
}

impl WatchState {
    pub fn new(
        kind: String,
        liveness: Liveness,
        relists_from_server_cache: bool,
        now: Instant,
    ) -> Self {
        Self {
            kind,
            liveness,
            relists_from_server_cache,
            position: Position::Unlisted(None),
            continuity: Continuity::Trusted,
            contradicts_itself: false,
            audit: AuditSample::default(),
            may_audit: false,
            synced: false,
            last_proof: now,
            last_asked: None,
            ends_at: None,
            earliest_end: now,
            failure: None,
            backoff: Backoff::new(Duration::from_millis(20), Duration::from_secs(4)),
        }
    }

    /// `afford_audit` takes one request from the audits' budget, if it has one.
    pub fn next_step(&mut self, now: Instant, afford_audit: impl FnOnce() -> bool) -> Step {
        // A watch that we end ourselves, as for another server, was well until now.
        if self.ends_at.take().is_some()
            && self.liveness == Liveness::Connection
            && self.failure.is_none()
        {
            self.last_proof = now;
        }
        let revision = match &self.position {
            Position::Unlisted(since) => {
                self.audit = AuditSample::default();
                return Step::List(since.clone());
            }
            Position::At(revision) => revision.clone(),
        };
        if matches!(
            self.continuity,
            Continuity::Unverified | Continuity::Rewound { has_watched: true }
        ) {
            return Step::Ask(self.audit.query_for_newest());
        }
        if std::mem::take(&mut self.may_audit) && afford_audit() {
            return Step::Ask(self.audit.random_query());
        }
        // After a watch that was cut short, a whole lifetime more would run past `STALE_AFTER`.
        let needs_proof = now - self.last_proof > END_GRACE;
        let is_trial =
            needs_proof || self.failure.is_some() || self.continuity != Continuity::Trusted;
        // Spread out, so that the watches of many processes do not all reopen together.
        let lifetime = match self.liveness {
            _ if self.audit.mismatch().is_some() => END_GRACE,
            _ if is_trial => TRIAL_LIFETIME,
            Liveness::Heartbeat => Duration::from_secs(fastrand::u64(12..=16)),
            Liveness::Connection => Duration::from_secs(fastrand::u64(240..480)),
        };
        Step::Watch { revision, lifetime }
    }

    fn prove(&mut self, now: Instant) {
        self.last_proof = now;
        self.failure = None;
    }

    /// Takes in an item of a list, or an event. A list that is slow but goes on is no fault.
    pub fn saw(&mut self, object: &Identity, change: Option<Change>, now: Instant) {
        if let Some(change) = change {
            self.audit.note(object, change);
        }
        if change == Some(Change::Listed) {
            if self.failure.is_none() {
                self.last_proof = now;
            }
        } else if let Position::At(revision) = &mut self.position {
            (*object.resource_version).clone_into(revision);
            self.prove(now);
        }
    }

    pub fn listed(&mut self, revision: String, now: Instant) {
        self.position = Position::At(revision);
        self.synced = true;
        if self.continuity == Continuity::Unverified {
            self.continuity = Continuity::Trusted;
        }
        self.prove(now);
    }

    /// The kind is not served, and is taken to have no objects. Returns the pause.
    pub fn absent(&mut self, now: Instant) -> Duration {
        self.listed(String::new(), now);
        self.position = Position::Unlisted(None);
        self.backoff.next()
    }

    pub fn answered(
        &mut self,
        query: AuditQuery,
        answer: &AuditResult,
        now: Instant,
    ) -> Option<Restart> {
        self.last_asked = Some(now);
        let reached = match &self.position {
            Position::At(revision) => revision.parse::<Revision>().ok(),
            Position::Unlisted(_) => None,
        };
        let is_behind = answer
            .revision
            .zip(reached)
            .is_some_and(|(current, reached)| current < reached);
        if self.audit.compare(query, answer) || is_behind {
            self.contradicts_itself = matches!(self.continuity, Continuity::Rewound { .. });
            self.rewind();
            return Some(Restart::Rewound);
        }
        self.continuity = Continuity::Trusted;
        self.contradicts_itself = false;
        None
    }

    /// The server's history is no longer the one that the cache has.
    pub fn rewind(&mut self) {
        self.position = Position::Unlisted(None);
        self.continuity = Continuity::Rewound { has_watched: false };
    }

    /// A writer has reason to think that the cache is wrong. Says whether to end the watch and check.
    pub fn request_recheck(&mut self, now: Instant) -> bool {
        let is_due = self.continuity == Continuity::Trusted
            && self
                .last_asked
                .is_none_or(|time| now - time >= RECHECK_SPACING);
        if is_due {
            self.continuity = Continuity::Unverified;
        }
        is_due
    }

    /// The server's clock has started between the request and its answer, so the end is due between two times.
    pub fn opened(&mut self, earliest_end: Instant, latest_end: Instant) {
        self.earliest_end = earliest_end;
        self.ends_at = Some(latest_end);
    }

    /// When to give up on the open watch. One that is behind gets as long as it keeps delivering.
    pub fn overdue_at(&self) -> Option<Instant> {
        Some(self.ends_at?.max(self.last_proof) + END_GRACE)
    }

    /// The watch has brought no end. Returns the pause.
    pub fn overdue(&mut self, now: Instant) -> (Option<Restart>, Duration) {
        match self.liveness {
            // Not every server that stands in for a workload cluster's ends its watches.
            Liveness::Connection => self.ended(now),
            Liveness::Heartbeat => self.failed(
                &ApiError::Interrupted("the watch has gone silent".into()),
                None,
                now,
            ),
        }
    }

    /// The server has ended the watch. Returns the pause.
    pub fn ended(&mut self, now: Instant) -> (Option<Restart>, Duration) {
        // Two clocks never run at quite the same rate.
        if now + Duration::from_millis(100) < self.earliest_end {
            return self.failed(
                &ApiError::Interrupted("the server has ended the watch early".into()),
                None,
                now,
            );
        }
        self.ends_at = None;
        self.prove(now);
        self.backoff.reset();
        if let Some(what) = self.audit.mismatch() {
            self.position = Position::Unlisted(None);
            return (Some(Restart::Drift(what)), Duration::ZERO);
        }
        self.may_audit = true;
        if let Continuity::Rewound { has_watched } = &mut self.continuity {
            *has_watched = true;
        }
        // Against a server that contradicts itself each round is a whole list.
        (
            None,
            if self.contradicts_itself {
                END_GRACE
            } else {
                Duration::ZERO
            },
        )
    }

    /// A step has failed. `advice` is for a kind that is not served. Returns the pause.
    pub fn failed(
        &mut self,
        error: &ApiError,
        advice: Option<&str>,
        now: Instant,
    ) -> (Option<Restart>, Duration) {
        if self.ends_at.take().is_some()
            && self.liveness == Liveness::Connection
            && self.failure.is_none()
        {
            self.last_proof = now;
        }
        let mut pause = self.backoff.next();
        let verb = match (&mut self.position, error.code()) {
            (Position::At(revision), Some(410)) => {
                let since = if self.relists_from_server_cache {
                    Some(revision.clone())
                } else {
                    None
                };
                self.position = Position::Unlisted(since);
                return (Some(Restart::Expired), pause);
            }
            // Its CRD may have been removed, and then its objects have gone with it.
            (Position::At(_), Some(404)) => {
                self.position = Position::Unlisted(None);
                return (Some(Restart::Error), pause);
            }
            (Position::At(_), _) => "watch",
            (Position::Unlisted(since), code) => {
                // 504: this server's memory has not got as far as we had. etcd has.
                if matches!(code, Some(410 | 504)) {
                    *since = None;
                }
                "list"
            }
        };
        match error {
            // etcd is restored while the API servers are down, so a lost connection is when to look.
            ApiError::Unreachable(_) | ApiError::Interrupted(_)
                if self.continuity == Continuity::Trusted =>
            {
                self.continuity = Continuity::Unverified;
            }
            // Cluster API's in-memory API server answers the audit's query with 500. A list verifies the cache as well,
            // and these watches are small.
            _ if error.code() == Some(500)
                && self.liveness == Liveness::Connection
                && self.continuity != Continuity::Trusted =>
            {
                self.position = Position::Unlisted(None);
                self.continuity = Continuity::Trusted;
            }
            // A server that cannot answer the audit's query may still serve the watch.
            _ if matches!(error.code(), Some(400 | 405 | 422)) => {
                self.continuity = Continuity::Trusted;
            }
            _ => {}
        }
        // A refused connection costs the server nothing, so come back soon.
        if matches!(error, ApiError::Unreachable(_)) {
            pause = pause.min(Duration::from_secs(1));
        }
        let cause = match advice {
            Some(advice) if error.is_not_found() => advice.to_owned(),
            _ => error.to_string(),
        };
        self.failure = Some(Failure {
            message: format!("cannot {verb} {}: {cause}", self.kind),
            is_lasting: matches!(error.code(), Some(401 | 403 | 404)),
        });
        (
            Some(Restart::Error),
            pause.max(error.retry_after().unwrap_or_default()),
        )
    }

    /// When the cache turns stale, if nothing proves it current before.
    pub fn stale_at(&self) -> Instant {
        match self.ends_at {
            Some(end) if self.liveness == Liveness::Connection && self.failure.is_none() => {
                end + STALE_AFTER
            }
            _ => self.last_proof + STALE_AFTER,
        }
    }

    pub fn status(&self, now: Instant) -> WatchStatus {
        let is_stale = now >= self.stale_at();
        let problem = match &self.failure {
            _ if self.contradicts_itself => Some(format!(
                "cannot watch {}: the API server's watches are ahead of its lists. If etcd has been restored, restart the API servers",
                self.kind
            )),
            Some(failure) if is_stale || failure.is_lasting || !self.synced => {
                Some(failure.message.clone())
            }
            None if is_stale => Some(format!(
                "cannot watch {}: the API server has not answered for {}s",
                self.kind,
                STALE_AFTER.as_secs()
            )),
            _ => None,
        };
        WatchStatus {
            synced: self.synced,
            problem,
            is_refused: self.failure.as_ref().is_some_and(|it| it.is_lasting),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_cluster_that_cannot_answer_the_question_is_listed_again() {
        let now = Instant::now();
        let mut state = WatchState::new("nodes".into(), Liveness::Connection, false, now);
        state.listed("7".into(), now);
        state.failed(&ApiError::Interrupted("reset".into()), None, now);
        assert!(matches!(state.next_step(now, || false), Step::Ask(_)));

        let refusal = crate::client::Refusal {
            code: 500,
            ..crate::client::Refusal::default()
        };
        state.failed(&ApiError::Refused(refusal), None, now);
        assert!(matches!(state.next_step(now, || false), Step::List(None)));
        state.listed("3".into(), now);
        assert!(matches!(state.next_step(now, || false), Step::Watch { .. }));
    }
}
