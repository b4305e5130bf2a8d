//! Whether an API server still runs its own endpoint reconciler.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Endpoints;
use trimtab_common::upstream::Program;

use super::health::{CheckHistory, Health};
use crate::{
    NAME,
    model::{address::Addresses, published},
};

/// How long a server counts as running upstream's reconciler if no check has ever reached it.
const EVIDENCE_LASTS: Duration = Duration::from_mins(5);

/// Upstream's reconciler drops a dead server within 25 s: its lease lasts 15 s, and the list is checked every 10 s.
const UPSTREAM_DROPS_WITHIN: Duration = Duration::from_secs(27);

/// Who has last set the addresses of the Endpoints.
pub enum Author {
    Upstream,
    Trimtab,
    /// Upstream's last server empties the list as it stops, and then no field manager owns the field.
    Nobody,
    Other,
}

pub fn author_of(endpoints: &Endpoints) -> Author {
    match published::author(endpoints) {
        Some(manager) if Program::ApiServer.writes_as(manager) => Author::Upstream,
        Some(NAME) => Author::Trimtab,
        Some(_) => Author::Other,
        None => Author::Nobody,
    }
}

/// A list that an API server's own reconciler has written.
///
/// That reconciler writes nothing while the list is right, so silence proves nothing. But the list names exactly
/// the servers that run it, and changing that flag takes a restart.
pub struct UpstreamList {
    pub servers: Addresses,
    pub seen: Instant,
    /// It was there when this process started, so its servers may have been restarted since it was written.
    pub is_inherited: bool,
}

impl UpstreamList {
    pub fn of(endpoints: &Endpoints, seen: Instant, is_inherited: bool) -> Self {
        Self {
            servers: published::in_endpoints(endpoints),
            seen,
            is_inherited,
        }
    }

    /// Whether any of those servers may have run without a break since.
    pub fn may_still_run<'a>(
        &self,
        record: impl Fn(&IpAddr) -> Option<&'a CheckHistory>,
        now: Instant,
    ) -> bool {
        let is_overdue = |ip| {
            let since = record(ip).and_then(CheckHistory::failing_since);
            since.is_some_and(|since| now - since >= UPSTREAM_DROPS_WITHIN)
        };
        if self.is_inherited && self.servers.iter().any(is_overdue) {
            return false;
        }
        self.servers.iter().any(|ip| {
            match record(ip).filter(|record| record.last_passed().is_some()) {
                Some(record) => {
                    record
                        .last_failure()
                        .is_none_or(|failure| failure < self.seen)
                        && record.health(now) != Health::Down
                }
                None if self.is_inherited => {
                    record(ip).is_some_and(|it| it.health(now) == Health::Unknown)
                }
                None => now - self.seen < EVIDENCE_LASTS,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether an inherited list still counts after `seconds`, in which each server has always passed or always failed.
    fn counts(passing: &[bool], seconds: u64) -> bool {
        let seen = Instant::now();
        let now = seen + Duration::from_secs(seconds);
        let history = |&passed: &bool| {
            let mut history = CheckHistory::default();
            history.observe(passed, seen);
            history.observe(passed, now);
            history
        };
        let addresses = (1..).map(|number| IpAddr::from([10, 0, 0, number]));
        let checks: std::collections::BTreeMap<_, _> =
            addresses.zip(passing.iter().map(history)).collect();
        let list = UpstreamList {
            servers: checks.keys().copied().collect(),
            seen,
            is_inherited: true,
        };
        list.may_still_run(|ip| checks.get(ip), now)
    }

    #[test]
    fn an_inherited_list_counts_while_a_server_of_it_answers() {
        assert!(counts(&[true, true], 3600));
        assert!(!counts(&[false, false], 0));
    }

    #[test]
    fn an_inherited_list_lapses_when_nobody_drops_a_dead_server_from_it() {
        assert!(counts(&[true, false], 26));
        assert!(!counts(&[true, false], 27));
    }
}
