//! When an address is checked.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// Bounds the rate of checks, however often they are hurried.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// When one address is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// From the start of one check to the start of the next.
    pub period: Duration,
    /// The longest that a check takes.
    pub deadline: Duration,
}

impl Schedule {
    /// Checks for ever, one at a time. The next check is early if `hurry` ends, or if this one has run out of time:
    /// a silent host has then cost a deadline already.
    pub async fn repeat<E, Check: Future<Output = Result<(), E>>, Hurry: Future>(
        self,
        check: impl Fn() -> Check,
        hurry: impl Fn() -> Hurry,
        mut record: impl FnMut(Result<(), E>),
    ) {
        loop {
            let started = Instant::now();
            let outcome = check().await;
            let took = started.elapsed();
            // A failure that took far longer than the deadline shows that this process was paused, not that the host is down.
            if outcome.is_ok() || took < self.deadline + self.period * 2 {
                record(outcome);
            }
            sleep(LEAST_PAUSE).await;
            if took < self.deadline {
                let _ = timeout(self.period.saturating_sub(started.elapsed()), hurry()).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_check_that_has_timed_out_is_repeated_without_waiting_for_the_period() {
        let schedule = Schedule {
            period: Duration::from_secs(2),
            deadline: Duration::from_secs(1),
        };
        for (takes, expected) in [(0, [0, 2000, 4000]), (1000, [1000, 2050, 3100])] {
            let started = Instant::now();
            let mut failures = Vec::new();
            let check = || async move {
                sleep(Duration::from_millis(takes)).await;
                Err(String::new())
            };
            let checks = schedule.repeat(check, pending::<()>, |_| {
                failures.push(started.elapsed().as_millis());
            });
            let _ = timeout(Duration::from_millis(4100), checks).await;
            assert_eq!(failures, expected);
        }
    }
}
