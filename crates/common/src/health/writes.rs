//! Whether the API server takes writes at all.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ApiError;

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
