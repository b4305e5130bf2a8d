//! Other writers of the list, and when to let them have their way.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use super::{health::Record, members::Addresses};

/// How long a rival is believed when nothing can show that it has gone.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_mins(5);
/// A write this soon after ours is an answer to it.
const RETORT: Duration = Duration::from_secs(10);

/// A list that an API server's own reconciler has written.
///
/// That reconciler is silent while it is content, so silence proves nothing. But the list names exactly
/// the servers that run it, and changing that flag takes a restart.
pub struct UpstreamList {
    pub servers: Addresses,
    pub seen: Instant,
}

impl UpstreamList {
    /// Whether any of those servers may have run without a break since.
    pub fn may_still_run<'a>(
        &self,
        record: impl Fn(&IpAddr) -> Option<&'a Record>,
        now: Instant,
    ) -> bool {
        self.servers.iter().any(|ip| {
            match record(ip).filter(|record| record.last_passed().is_some()) {
                Some(record) => {
                    record.last_fall().is_none_or(|fall| fall < self.seen)
                        && record.health(now) != super::health::Health::Down
                }
                None => now - self.seen < BENEFIT_OF_THE_DOUBT,
            }
        })
    }
}

/// What two instances can disagree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Address(IpAddr),
    Port(u16),
}

/// Ends a duel with an instance that the Leases do not reconcile us with: one in another mode, namespace
/// or version. What it has put back twice, we leave.
#[derive(Default)]
pub struct Disputes(BTreeMap<Item, Dispute>);

struct Dispute {
    removed: Instant,
    retorts: u32,
}

impl Disputes {
    pub fn we_remove(&mut self, item: Item, now: Instant) {
        self.0
            .retain(|_, dispute| now - dispute.removed < BENEFIT_OF_THE_DOUBT);
        let retorts = self
            .0
            .get(&item)
            .filter(|it| now - it.removed < RETORT)
            .map_or(0, |it| it.retorts);
        self.0.insert(
            item,
            Dispute {
                removed: now,
                retorts,
            },
        );
    }

    /// Says whether we now give in.
    pub fn they_add(&mut self, item: Item, now: Instant) -> bool {
        self.0
            .get_mut(&item)
            .filter(|it| now - it.removed < RETORT)
            .is_some_and(|dispute| {
                dispute.retorts += 1;
                dispute.retorts == 2
            })
    }

    /// The item has gone without our doing, so nobody insists on it any more.
    pub fn they_remove(&mut self, item: Item) {
        if self
            .0
            .get(&item)
            .is_some_and(|dispute| dispute.retorts >= 2)
        {
            self.0.remove(&item);
        }
    }

    pub fn conceded(&self, now: Instant) -> impl Iterator<Item = Item> {
        self.0
            .iter()
            .filter(move |(_, it)| it.retorts >= 2 && now - it.removed < BENEFIT_OF_THE_DOUBT)
            .map(|(item, _)| *item)
    }
}
