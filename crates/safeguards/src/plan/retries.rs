//! When to have a manager try again, after a step has been allowed. It may have been told of the new marks before the
//! API server's own cache was, and after a long hold it would then wait for a quarter of an hour.

use std::time::Duration;

use jiff::Timestamp;

const AFTER: [Duration; 4] = [
    Duration::from_secs(2),
    Duration::from_secs(8),
    Duration::from_secs(30),
    Duration::from_mins(2),
];

pub(super) struct Retries {
    /// How many should have been made.
    pub due: u32,
    pub next: Option<Timestamp>,
}

impl Retries {
    pub fn at(now: Timestamp, allowed: Timestamp) -> Self {
        let times = || AFTER.iter().filter_map(|it| allowed.checked_add(*it).ok());
        Self {
            due: times().map(|it| u32::from(it <= now)).sum(),
            next: times().find(|it| *it > now),
        }
    }
}
