//! What an instance has observed, and remembers from one plan to the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Instant,
};

use k8s_openapi::api::{core::v1::Endpoints, discovery::v1::EndpointSlice};
use trimtab_common::{upstream::UpstreamGuard, watch::Revision};

use super::{
    bridge::Bridge,
    conflicts::{Entry, PeerConflicts, entries},
    health::CheckHistory,
    upstream::UpstreamList,
};
use crate::model::{
    address::Addresses,
    member::{ABANDONED_AFTER, Member, RENEW_PERIOD},
};

#[derive(Default)]
pub struct Observed {
    pub endpoints: Option<Arc<Endpoints>>,
    pub slice: Option<Arc<EndpointSlice>>,
    pub bridge: Bridge,
    /// The instances, this one included, by the names of their Leases.
    pub peers: BTreeMap<String, Peer>,
    /// The servers that are to be checked, and the results so far.
    pub checks: BTreeMap<SocketAddr, CheckHistory>,
    /// The last addresses of each `--address` that has had any.
    pub resolved: BTreeMap<String, Addresses>,
    /// When each address was last published while it answered.
    pub served: BTreeMap<IpAddr, Instant>,
    /// The last list in which something answered.
    pub last_good: Addresses,
    /// The Service's address, as last seen.
    pub cluster_ip: Option<IpAddr>,
    pub upstream: UpstreamGuard<UpstreamList>,
    pub conflicts: PeerConflicts,
}

/// An instance's Lease, and when we saw it change. No clock but ours is trusted.
pub struct Peer {
    /// None for a malformed Lease.
    pub member: Option<Member>,
    pub uid: String,
    pub revision: Revision,
    pub renewed: Instant,
}

impl Observed {
    /// What the Lease of the instance beside `server` should say.
    pub fn own_report(&self, server: SocketAddr, now: Instant) -> Member {
        let answering = self
            .checks
            .iter()
            .filter(|(_, check)| check.health(now).answers());
        Member {
            server,
            answering: answering.map(|(server, _)| *server).collect(),
        }
    }

    /// A Lease whose instance has gone. After an outage every Lease is old, so there is none unless our own is fresh.
    pub fn abandoned_lease(&self, own_lease: &str, now: Instant) -> Option<(&String, &Peer)> {
        if now - self.peers.get(own_lease)?.renewed >= RENEW_PERIOD * 3 {
            return None;
        }
        self.peers
            .iter()
            .find(|(_, it)| it.member.is_some() && now - it.renewed > ABANDONED_AFTER)
    }

    /// Takes in another instance's write, and returns the entries that we now stop removing.
    pub fn note_peer_write(
        &mut self,
        old: Option<&Endpoints>,
        new: &Endpoints,
        now: Instant,
    ) -> BTreeSet<Entry> {
        let old = old.map(entries).unwrap_or_default();
        let new = entries(new);
        for &entry in old.difference(&new) {
            self.conflicts.removed_by_peer(entry);
        }
        let mut conceded = &new - &old;
        conceded.retain(|&entry| {
            !self.has_recovered(entry, now) && self.conflicts.added_by_peer(entry, now)
        });
        conceded
    }

    /// A server that has come back is rightly put back, so that is no conflict.
    fn has_recovered(&self, entry: Entry, now: Instant) -> bool {
        self.checks.iter().any(|(server, check)| {
            entry == Entry::Address(server.ip())
                && check.last_failure().is_some()
                && check.health(now).answers()
        })
    }
}
