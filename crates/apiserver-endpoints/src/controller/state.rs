//! The caches, and which keys each watch event concerns.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Instant,
};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Endpoints, Service},
    discovery::v1::EndpointSlice,
};
use kube::ResourceExt;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use trimtab_common::{Cache, Key, text::one_line, watch::Event};

use super::key::ReconcileKey;
use crate::{
    model::{
        collections,
        collections::{BRIDGE, KUBERNETES},
        member::Member,
        warning::Warning,
    },
    plan::{
        authentication::Trust,
        observed::{Observed, Peer},
        upstream,
        upstream::{Author, UpstreamList},
    },
};

#[derive(Default)]
pub struct State {
    pub service: Cache<Service>,
    endpoints: Cache<Endpoints>,
    slice: Cache<EndpointSlice>,
    bridge: Cache<EndpointSlice>,
    pub config_map: WholeConfigMap,
    leases: Cache<Lease>,
    pub observed: Observed,
    /// A check ends when its task is dropped.
    pub check_tasks: BTreeMap<SocketAddr, AbortOnDropHandle<Option<()>>>,
    /// Has every server checked at once.
    pub recheck: watch::Sender<()>,
    /// The warnings that are in force.
    pub warned: BTreeSet<Warning>,
    pub trust: Trust,
}

/// As plain JSON, so that an update keeps every field.
pub struct WholeConfigMap(pub Cache<Value>);

impl Default for WholeConfigMap {
    fn default() -> Self {
        Self(Cache::new(|_| collections::AUTHENTICATION.clone()))
    }
}

impl State {
    pub fn on_service(&mut self, event: Event<Service>) -> &'static [ReconcileKey] {
        self.service.apply(event);
        self.observed.cluster_ip = self
            .service
            .get(&KUBERNETES)
            .and_then(|it| collections::cluster_ip(it))
            .or(self.observed.cluster_ip);
        &[ReconcileKey::Service, ReconcileKey::Publish]
    }

    pub fn on_slice(&mut self, event: Event<EndpointSlice>) -> &'static [ReconcileKey] {
        self.slice.apply(event);
        self.observed.slice = self.slice.get(&KUBERNETES).cloned();
        &[ReconcileKey::Publish]
    }

    pub fn on_bridge(&mut self, event: Event<EndpointSlice>) -> &'static [ReconcileKey] {
        self.bridge.apply(event);
        self.observed.bridge.slice = self.bridge.get(&BRIDGE).cloned();
        &[ReconcileKey::Publish]
    }

    pub fn on_endpoints(&mut self, event: Event<Endpoints>) -> &'static [ReconcileKey] {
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
            let now = Instant::now();
            match upstream::author_of(new) {
                Author::Upstream => {
                    _ = self
                        .observed
                        .upstream
                        .update(Some(UpstreamList::of(new, now, is_first)));
                }
                Author::Nobody => _ = self.observed.upstream.update(None),
                Author::Trimtab => {
                    for entry in self
                        .observed
                        .note_peer_write(delta.old.as_deref(), new, now)
                    {
                        warn!(
                            "another instance keeps putting back {entry:?}, so it stays: give all instances the same flags and namespace"
                        );
                    }
                }
                Author::Other => {}
            }
        }
        self.observed.endpoints = self.endpoints.get(&KUBERNETES).cloned();
        &[ReconcileKey::Publish]
    }

    /// Only a creation or a deletion is answered at once. Answering updates would let two versions undo each other for ever.
    pub fn on_config_map(&mut self, event: Event<Value>) -> &'static [ReconcileKey] {
        let deltas = self.config_map.0.apply(event);
        if deltas
            .iter()
            .any(|delta| delta.old.is_none() || delta.new.is_none())
        {
            &[ReconcileKey::Authentication]
        } else {
            &[]
        }
    }

    pub fn on_lease(&mut self, event: Event<Lease>) -> &'static [ReconcileKey] {
        let mut has_changed = false;
        for delta in self.leases.apply(event) {
            has_changed |= match (&delta.old, &delta.new) {
                (_, Some(lease)) => self.observe_lease(lease),
                (Some(lease), None) => self.observed.peers.remove(&lease.name_any()).is_some(),
                (None, None) => false,
            };
        }
        if has_changed {
            // A server stays until every instance has found it down, so follow a peer's news without delay.
            self.recheck.send_replace(());
            &[ReconcileKey::Publish]
        } else {
            &[]
        }
    }

    /// Takes in a Lease from the watch or from a read that has overtaken it, and says whether the plan may change.
    pub fn observe_lease(&mut self, lease: &Lease) -> bool {
        let revision = lease
            .resource_version()
            .and_then(|text| text.parse().ok())
            .unwrap_or_default();
        let old = self.observed.peers.get(&lease.name_any());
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
        let has_changed = old.is_none_or(|old| {
            old.member != peer.member
                || old.renewed.elapsed() > crate::model::member::PEER_REPORT_LASTS
        });
        self.observed.peers.insert(lease.name_any(), peer);
        has_changed
    }
}
