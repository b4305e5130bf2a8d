//! Readiness, and the HTTP server that reports it beside the metrics.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use slab::Slab;

use tokio::time::Instant;

use crate::{
    ApiError,
    metrics::{self, IntGauge},
};

static READY: LazyLock<IntGauge> =
    LazyLock::new(|| metrics::plain_gauge("trimtab_ready", "1 while /readyz passes."));

/// The process is ready while none of its checks names a problem.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<Mutex<Slab<Option<String>>>>);

/// One condition of readiness. It ends when dropped.
pub struct Check {
    health: Health,
    slot: usize,
}

impl Health {
    /// Adds a check that fails with `problem` until told otherwise.
    pub fn check(&self, problem: impl Into<String>) -> Check {
        Check {
            slot: self.0.lock().insert(Some(problem.into())),
            health: self.clone(),
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.0
            .lock()
            .iter()
            .filter_map(|(_, problem)| problem.clone())
            .collect()
    }

    pub fn routes(&self) -> Router {
        let for_metrics = self.clone();
        let for_readiness = self.clone();
        let metrics = async move || {
            READY.set(for_metrics.problems().is_empty().into());
            ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics::render())
        };
        let readiness = async move || match &for_readiness.problems()[..] {
            [] => (StatusCode::OK, "ok\n".to_owned()),
            problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
        };
        Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
    }
}

impl Check {
    /// Records what is wrong now, if anything, and says whether that is news.
    pub fn report(&self, problem: Option<String>) -> bool {
        let mut checks = self.health.0.lock();
        let changed = checks[self.slot] != problem;
        checks[self.slot] = problem;
        changed
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        self.health.0.lock().remove(self.slot);
    }
}

/// Whether the API server takes writes at all. One that it refuses with a reason is that object's own trouble.
#[derive(Clone, Default)]
pub(crate) struct WriteHealth(Arc<Mutex<Writes>>);

#[derive(Default)]
struct Writes {
    /// Since when writes have been sent, and none has had an answer of the server's own.
    unanswered_since: Option<Instant>,
    in_flight: usize,
    last_failure: Option<(Instant, String)>,
}

/// A write in flight.
pub(crate) struct WriteAttempt(WriteHealth);

impl WriteHealth {
    const UNREADY_AFTER: Duration = Duration::from_secs(25);
    /// Longer than the longest pause between retries: past this, whatever failed is no longer wanted.
    const FORGET_AFTER: Duration = Duration::from_secs(35);

    pub fn attempt(&self) -> WriteAttempt {
        let mut writes = self.0.lock();
        writes.forget_if_idle();
        writes.unanswered_since.get_or_insert_with(Instant::now);
        writes.in_flight += 1;
        WriteAttempt(self.clone())
    }

    pub fn problem(&self) -> Option<String> {
        let mut writes = self.0.lock();
        writes.forget_if_idle();
        if writes.unanswered_since?.elapsed() < Self::UNREADY_AFTER {
            return None;
        }
        let why = writes
            .last_failure
            .as_ref()
            .map_or("no answer", |(_, why)| why);
        Some(format!(
            "no write has succeeded for {}s: {why}",
            Self::UNREADY_AFTER.as_secs()
        ))
    }

    /// Whatever was to be written is another leader's to write now.
    pub fn reset(&self) {
        let mut writes = self.0.lock();
        writes.unanswered_since = None;
        writes.last_failure = None;
    }
}

impl Writes {
    /// A single failure, whose retry has found nothing to write, is no lasting fault.
    fn forget_if_idle(&mut self) {
        let lapsed = |(time, _): &(Instant, String)| {
            let failed_for = self
                .unanswered_since
                .map_or(Duration::ZERO, |since| *time - since);
            time.elapsed()
                > (failed_for * 2 + Duration::from_secs(2)).min(WriteHealth::FORGET_AFTER)
        };
        if self.in_flight == 0 && self.last_failure.as_ref().is_none_or(lapsed) {
            self.unanswered_since = None;
            self.last_failure = None;
        }
    }
}

impl WriteAttempt {
    pub fn finish(self, error: Option<&ApiError>) {
        match error {
            Some(ApiError::Deposed) | None => self.0.reset(),
            Some(error)
                if error
                    .code()
                    .is_some_and(|code| code < 500 && code != 401 && code != 429) =>
            {
                self.0.reset();
            }
            Some(error) => self.0.0.lock().last_failure = Some((Instant::now(), error.to_string())),
        }
    }
}

impl Drop for WriteAttempt {
    fn drop(&mut self) {
        self.0.0.lock().in_flight -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Refusal;

    /// Fails a write with `code` at the queue's pace for `seconds`, and says whether that is a problem 26 s on.
    async fn is_problem(code: u16, seconds: u64) -> bool {
        let health = WriteHealth::default();
        let start = Instant::now();
        let mut pause = Duration::from_millis(5);
        while start.elapsed().as_secs() < seconds {
            health.attempt().finish(Some(&ApiError::Refused(Refusal {
                code,
                ..Refusal::default()
            })));
            tokio::time::sleep_until((Instant::now() + pause).min(start + Duration::from_secs(26)))
                .await;
            pause *= 2;
        }
        tokio::time::sleep_until(start + Duration::from_secs(26)).await;
        health.problem().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn only_writes_that_keep_failing_on_the_servers_side_are_a_problem() {
        assert!(is_problem(500, 26).await);
        assert!(!is_problem(500, 2).await);
        assert!(!is_problem(422, 26).await);
    }
}
