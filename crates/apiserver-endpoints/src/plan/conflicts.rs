//! Ends a write loop with another instance of Trimtab that has other flags.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Endpoints;

use crate::model::published;

/// How long an entry stays once we have stopped removing it.
const CONCEDED_FOR: Duration = Duration::from_mins(5);
/// An entry that is put back this soon after we removed it was put back because we did.
const RESTORED_WITHIN: Duration = Duration::from_secs(10);

/// What two instances can disagree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    Address(IpAddr),
    Port(u16),
}

/// Instances in another mode, namespace or version do not read our Lease. What one has put back twice, we leave.
#[derive(Default)]
pub struct PeerConflicts(BTreeMap<Entry, Conflict>);

struct Conflict {
    removed: Instant,
    times_restored: u32,
}

impl PeerConflicts {
    pub fn removed_by_us(&mut self, entry: Entry, now: Instant) {
        self.0
            .retain(|_, conflict| now - conflict.removed < CONCEDED_FOR);
        let times_restored = self
            .0
            .get(&entry)
            .filter(|it| now - it.removed < RESTORED_WITHIN)
            .map_or(0, |it| it.times_restored);
        self.0.insert(
            entry,
            Conflict {
                removed: now,
                times_restored,
            },
        );
    }

    /// Says whether we now give in.
    pub fn added_by_peer(&mut self, entry: Entry, now: Instant) -> bool {
        self.0
            .get_mut(&entry)
            .filter(|it| now - it.removed < RESTORED_WITHIN)
            .is_some_and(|conflict| {
                conflict.times_restored += 1;
                conflict.times_restored == 2
            })
    }

    /// The item has gone without our doing, so nobody insists on it any more.
    pub fn removed_by_peer(&mut self, entry: Entry) {
        if self
            .0
            .get(&entry)
            .is_some_and(|conflict| conflict.times_restored >= 2)
        {
            self.0.remove(&entry);
        }
    }

    pub fn conceded(&self, now: Instant) -> impl Iterator<Item = Entry> {
        self.0
            .iter()
            .filter(move |(_, it)| it.times_restored >= 2 && now - it.removed < CONCEDED_FOR)
            .map(|(entry, _)| *entry)
    }
}

/// The addresses and the port of an Endpoints.
pub fn entries(endpoints: &Endpoints) -> BTreeSet<Entry> {
    published::in_endpoints(endpoints)
        .into_iter()
        .map(Entry::Address)
        .chain(published::port(endpoints).map(Entry::Port))
        .collect()
}
