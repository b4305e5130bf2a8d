//! What a series of checks says about one server.

use std::time::{Duration, Instant};

/// A result older than this is from before a pause of our own.
const TRUSTED_FOR: Duration = Duration::from_millis(2500);
/// A server that has failed must pass for this long before it returns, doubled for each recent failure.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(32);
/// Failures are forgotten after this long without one.
const FORGET_FAILURES_AFTER: Duration = Duration::from_mins(5);

/// A server's health, as one instance sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Not checked yet, or not lately: neither added nor dropped.
    Unknown,
    /// Dropped, unless another instance finds it answering.
    Down,
    /// Answering, but not yet for long enough to be added.
    Recovering,
    /// May be added.
    Up,
}

impl Health {
    pub fn answers(self) -> bool {
        matches!(self, Self::Recovering | Self::Up)
    }
}

#[derive(Clone, Debug, Default)]
pub struct CheckHistory {
    checked: Option<Instant>,
    passing_since: Option<Instant>,
    failing_since: Option<Instant>,
    last_passed: Option<Instant>,
    last_failure: Option<Instant>,
    failures: u32,
}

impl CheckHistory {
    /// Takes in a result, and says whether it differs from the one before.
    pub fn observe(&mut self, passed: bool, now: Instant) -> bool {
        let differs = self.checked.is_none() || passed != self.passing_since.is_some();
        self.checked = Some(now);
        self.failing_since = if passed {
            None
        } else {
            self.failing_since.or(Some(now))
        };
        if passed {
            self.passing_since.get_or_insert(now);
            self.last_passed = Some(now);
        } else if self.passing_since.take().is_some() {
            self.failures = if self
                .last_failure
                .is_some_and(|failure| now - failure < FORGET_FAILURES_AFTER)
            {
                self.failures.saturating_add(1)
            } else {
                1
            };
            self.last_failure = Some(now);
        }
        differs
    }

    pub fn health(&self, now: Instant) -> Health {
        let hold = self.failures.checked_sub(1).map_or(Duration::ZERO, |more| {
            (FIRST_BACKOFF * (1 << more.min(8))).min(LONGEST_BACKOFF)
        });
        match self.passing_since {
            _ if self
                .checked
                .is_none_or(|checked| now - checked > TRUSTED_FOR) =>
            {
                Health::Unknown
            }
            None => Health::Down,
            Some(since) if now - since < hold => Health::Recovering,
            Some(_) => Health::Up,
        }
    }

    pub fn failing_since(&self) -> Option<Instant> {
        self.failing_since
    }

    pub fn last_passed(&self) -> Option<Instant> {
        self.last_passed
    }

    pub fn last_failure(&self) -> Option<Instant> {
        self.last_failure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails the server once, and returns how many seconds it must then pass.
    fn backoff_after_a_failure(record: &mut CheckHistory, now: &mut Instant) -> usize {
        record.observe(false, *now);
        assert_eq!(record.health(*now), Health::Down);
        let recovering = std::iter::repeat_with(|| {
            *now += Duration::from_secs(1);
            record.observe(true, *now);
            record.health(*now)
        });
        recovering
            .take_while(|health| *health == Health::Recovering)
            .count()
    }

    #[test]
    fn a_flapping_server_waits_ever_longer_and_a_quiet_spell_forgives_it() {
        let mut record = CheckHistory::default();
        let mut now = Instant::now();
        let holds: Vec<_> = (0..8)
            .map(|_| backoff_after_a_failure(&mut record, &mut now))
            .collect();
        assert_eq!(
            holds,
            [0, 1, 2, 4, 8, 16, 32, 32],
            "the first is a server that had yet to start"
        );
        now += FORGET_FAILURES_AFTER;
        assert_eq!(backoff_after_a_failure(&mut record, &mut now), 1);
    }

    #[test]
    fn a_result_from_before_a_pause_says_nothing() {
        let mut record = CheckHistory::default();
        let now = Instant::now();
        record.observe(false, now);
        assert_eq!(record.health(now + Duration::from_secs(3)), Health::Unknown);
    }
}
