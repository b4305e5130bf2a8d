//! The rules of an election: whether the Lease may be claimed, and when a candidate has a problem.

use std::time::Duration;

use tokio::time::Instant;

/// A candidate that has had no answer about the Lease for this long cannot tell whether anybody leads.
const UNREADY_AFTER: Duration = Duration::from_secs(20);

/// As much of a Lease as decides an election.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record {
    /// Empty if it has been given up.
    pub holder: String,
    pub duration: Duration,
    /// Changes with each renewal.
    pub stamp: String,
}

pub(super) struct Election {
    identity: String,
    /// The Lease as last seen, and since when it has been so.
    observed: Option<(Record, Instant)>,
    /// When somebody, this candidate or another, was last known to hold the Lease.
    last_led: Instant,
    failure: Option<String>,
}

impl Election {
    pub fn new(identity: String, now: Instant) -> Self {
        Self {
            identity,
            observed: None,
            last_led: now,
            failure: None,
        }
    }

    /// Takes in the Lease as it has been read, and returns its holder if it may not be claimed.
    pub fn read(&mut self, current: Option<Record>, now: Instant) -> Option<&str> {
        if let Some(record) = current
            && self
                .observed
                .as_ref()
                .is_none_or(|(seen, _)| *seen != record)
        {
            self.observed = Some((record, now));
        }
        // A Lease that was deleted still binds us until it would have expired.
        let (seen, since) = self.observed.as_ref()?;
        if seen.holder.is_empty() || seen.holder == self.identity || now - *since >= seen.duration {
            return None;
        }
        // Only a renewal shows that the holder is alive.
        self.last_led = self.last_led.max(*since);
        self.failure = None;
        Some(&seen.holder)
    }

    pub fn claimed(&mut self, now: Instant) {
        self.observed = None;
        self.last_led = now;
        self.failure = None;
    }

    pub fn failed(&mut self, why: String) {
        self.failure = Some(why);
    }

    /// After a time in which it has not stood for election.
    pub fn resume(&mut self, now: Instant) {
        self.last_led = now;
        self.failure = None;
    }

    /// Why this candidate cannot be sure that anybody does the work.
    pub fn problem(&self, now: Instant) -> Option<String> {
        let why = self.failure.as_ref()?;
        if now - self.last_led < UNREADY_AFTER {
            return None;
        }
        Some(format!(
            "cannot take the Lease, and nobody is known to hold it: {why}"
        ))
    }
}
