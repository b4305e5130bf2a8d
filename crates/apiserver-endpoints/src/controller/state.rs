//! What this instance has observed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    time::Instant,
};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Endpoints, Service},
    discovery::v1::EndpointSlice,
};
use kube::ResourceExt;
use serde_json::Value;
use tracing::warn;
use trimtab_common::{
    Cache, Key,
    names::is_upstream,
    text::one_line,
    watch::{Event, Revision},
};

use super::{Duty, checks::Check};
use crate::{
    NAME,
    member::Member,
    plan::{
        authentication::Trust,
        members::Addresses,
        objects,
        rivals::{Disputes, Item, UpstreamList},
    },
    sources::{self, KUBERNETES},
};

const API_SERVER: &str = "kube-apiserver";

#[derive(Default)]
pub struct State {
    pub service: Cache<Service>,
    pub endpoints: Cache<Endpoints>,
    pub slice: Cache<EndpointSlice>,
    pub config_map: WholeConfigMap,
    leases: Cache<Lease>,
    /// The instances, by the names of their Leases.
    pub peers: BTreeMap<String, Peer>,
    pub checks: BTreeMap<SocketAddr, Check>,
    /// The last addresses of each `--address` that has had any.
    pub resolved: BTreeMap<String, Addresses>,
    /// When each address was last published while it answered.
    pub served: BTreeMap<IpAddr, Instant>,
    /// The last list in which something answered.
    pub last_good: Addresses,
    /// The Service's address, as last seen.
    pub cluster_ip: Option<IpAddr>,
    pub upstream: Option<UpstreamList>,
    pub disputes: Disputes,
    /// The reasons of the warnings that are in force.
    pub warned: BTreeSet<&'static str>,
    pub trust: Trust,
}

/// As plain JSON, so that an update keeps every field.
pub struct WholeConfigMap(pub Cache<Value>);

impl Default for WholeConfigMap {
    fn default() -> Self {
        Self(Cache::new(|_| sources::AUTHENTICATION.clone()))
    }
}

/// An instance's Lease, and when we saw it change. No clock but ours is trusted.
pub struct Peer {
    /// None for a malformed Lease.
    pub member: Option<Member>,
    pub uid: String,
    pub revision: Revision,
    pub renewed: Instant,
}

impl State {
    pub fn on_service(&mut self, event: Event<Service>) -> &'static [Duty] {
        self.service.apply(event);
        self.cluster_ip = self
            .service
            .get(&KUBERNETES)
            .and_then(|it| sources::cluster_ip(it))
            .or(self.cluster_ip);
        &[Duty::Service, Duty::Publish]
    }

    pub fn on_slice(&mut self, event: Event<EndpointSlice>) -> &'static [Duty] {
        self.slice.apply(event);
        &[Duty::Publish]
    }

    pub fn on_endpoints(&mut self, event: Event<Endpoints>) -> &'static [Duty] {
        let is_first =
            !matches!(event, Event::Apply(_)) && self.endpoints.get(&KUBERNETES).is_none();
        for delta in self.endpoints.apply(event) {
            let Some(new) = delta.new.as_deref().filter(|new| {
                delta
                    .old
                    .as_ref()
                    .is_none_or(|old| old.subsets != new.subsets)
            }) else {
                continue;
            };
            match objects::author(new) {
                Some(manager) if is_first && is_upstream(manager, API_SERVER) => {
                    warn!(
                        "kube-apiserver last wrote default/kubernetes: every API server needs --endpoint-reconciler-type=none"
                    );
                }
                Some(manager) if is_upstream(manager, API_SERVER) => {
                    self.upstream = Some(UpstreamList {
                        servers: objects::in_endpoints(new),
                        seen: Instant::now(),
                    });
                }
                Some(NAME) => self.note_retorts(delta.old.as_deref(), new),
                // Upstream's last server empties the list as it stops, and owns no field by that.
                None => self.upstream = None,
                Some(_) => {}
            }
        }
        &[Duty::Publish]
    }

    fn note_retorts(&mut self, old: Option<&Endpoints>, new: &Endpoints) {
        let old = old.map(items).unwrap_or_default();
        let new = items(new);
        let now = Instant::now();
        old.difference(&new)
            .for_each(|&item| self.disputes.they_remove(item));
        for &item in new.difference(&old) {
            // A server that has come back is no dispute.
            let has_recovered = |(server, check): (&SocketAddr, &Check)| {
                item == Item::Address(server.ip())
                    && check.record.last_fall().is_some()
                    && check.record.health(now).answers()
            };
            if !self.checks.iter().any(has_recovered) && self.disputes.they_add(item, now) {
                warn!(
                    "another instance keeps putting back {item:?}, so it stays: give all instances the same flags and namespace"
                );
            }
        }
    }

    /// Only a creation or a deletion is answered at once. Answering updates would let two versions duel.
    pub fn on_config_map(&mut self, event: Event<Value>) -> &'static [Duty] {
        let deltas = self.config_map.0.apply(event);
        if deltas
            .iter()
            .any(|delta| delta.old.is_none() || delta.new.is_none())
        {
            &[Duty::Authentication]
        } else {
            &[]
        }
    }

    pub fn on_lease(&mut self, event: Event<Lease>) -> &'static [Duty] {
        let mut news = false;
        for delta in self.leases.apply(event) {
            news |= match (&delta.old, &delta.new) {
                (_, Some(lease)) => self.observe_lease(lease),
                (Some(lease), None) => self.peers.remove(&lease.name_any()).is_some(),
                (None, None) => false,
            };
        }
        if news { &[Duty::Publish] } else { &[] }
    }

    /// Takes in a Lease from the watch or from a read that has overtaken it, and says whether it is news.
    pub fn observe_lease(&mut self, lease: &Lease) -> bool {
        let revision = lease
            .resource_version()
            .and_then(|text| text.parse().ok())
            .unwrap_or_default();
        let old = self.peers.get(&lease.name_any());
        if old.is_some_and(|old| old.revision >= revision) {
            return false;
        }
        let member = Member::from_lease(lease);
        if let Err(error) = &member
            && old.is_none_or(|old| old.member.is_some())
        {
            warn!(
                "{}",
                one_line(&format!("skipping Lease {}: {error}", Key::of(lease)))
            );
        }
        let peer = Peer {
            member: member.ok(),
            uid: lease.uid().unwrap_or_default(),
            revision,
            renewed: Instant::now(),
        };
        let news = old.is_none_or(|old| {
            old.member != peer.member || old.renewed.elapsed() > crate::member::VOUCHES_FOR
        });
        self.peers.insert(lease.name_any(), peer);
        news
    }
}

/// What an Endpoints says, in the terms of a dispute.
pub fn items(endpoints: &Endpoints) -> BTreeSet<Item> {
    objects::in_endpoints(endpoints)
        .into_iter()
        .map(Item::Address)
        .chain(objects::port(endpoints).map(Item::Port))
        .collect()
}
