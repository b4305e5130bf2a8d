//! Whether an API server still runs its own endpoint reconciler.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Endpoints;
use trimtab_common::upstream::Program;

use super::health::CheckHistory;
use crate::{
    NAME,
    model::{address::Addresses, published},
};

/// How long a server counts as running upstream's reconciler if no check has ever reached it.
const EVIDENCE_LASTS: Duration = Duration::from_mins(5);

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
}

impl UpstreamList {
    pub fn of(endpoints: &Endpoints, seen: Instant) -> Self {
        Self {
            servers: published::in_endpoints(endpoints),
            seen,
        }
    }
    /// Whether any of those servers may have run without a break since.
    pub fn may_still_run<'a>(
        &self,
        record: impl Fn(&IpAddr) -> Option<&'a CheckHistory>,
        now: Instant,
    ) -> bool {
        self.servers.iter().any(|ip| {
            match record(ip).filter(|record| record.last_passed().is_some()) {
                Some(record) => {
                    record
                        .last_failure()
                        .is_none_or(|failure| failure < self.seen)
                        && record.health(now) != super::health::Health::Down
                }
                None => now - self.seen < EVIDENCE_LASTS,
            }
        })
    }
}
