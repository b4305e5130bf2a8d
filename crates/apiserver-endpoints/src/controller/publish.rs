//! Keeps the Endpoints, the slice and the Service.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tracing::{info, warn};
use trimtab_common::{
    Pass, Write,
    events::{self, Event},
    metrics::level,
};

use super::{
    Keeper,
    leases::own_word,
    metrics,
    state::{self, State},
};
use crate::{
    cli::Mode,
    member::{ANNOUNCES_FOR, VOUCHES_FOR},
    plan::{
        health::Health,
        members::{self, Addresses, Decision, View},
        objects::{self, Listing},
        rivals::Item,
    },
    sources::{self, ENDPOINTS, KUBERNETES},
};

/// How often to look again while time alone may change the list.
const WHILE_PROVISIONAL: Duration = Duration::from_millis(100);
/// How often to look again while the only thing to wait for is a rival's or a Lease's expiry.
const WHILE_SETTLED: Duration = Duration::from_secs(5);
/// A server that was dropped returns by itself for this long, even with no instance beside it.
const REMEMBERED_FOR: Duration = Duration::from_mins(10);
/// Published addresses that are checked without anybody having announced them. More are dropped unchecked.
const MOST_STRANGERS: usize = 64;

struct Plan {
    writes: Vec<Write>,
    removed: BTreeSet<Item>,
    provisional: bool,
}

impl Keeper {
    pub(super) async fn publish(&self, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        let mut plan = self.plan(pass);
        if !plan.removed.is_empty() && matches!(*self.mode, Mode::Beside { .. }) {
            // Peers that seem silent may only be behind a watch that has stalled, or a pause of ours.
            for lease in pass
                .api()
                .list::<Lease>(&sources::member_leases(self.process.lease_namespace()))
                .await?
            {
                self.state.lock().observe_lease(&lease);
            }
            plan = self.plan(pass);
        }
        if pass.is_dry_run() && !plan.writes.is_empty() {
            plan.provisional = false;
        }
        plan.removed
            .iter()
            .for_each(|&item| self.state.lock().disputes.we_remove(item, Instant::now()));
        // Either object is worth writing when the other is refused.
        for outcome in
            futures::future::join_all(plan.writes.into_iter().map(|write| pass.write(write))).await
        {
            outcome?;
        }
        Ok(Some(if plan.provisional {
            WHILE_PROVISIONAL
        } else {
            WHILE_SETTLED
        }))
    }

    fn plan(&self, pass: &Pass) -> Plan {
        let mut state = self.state.lock();
        let now = Instant::now();
        let port = self.port(&state, now);
        let view = self.view(&mut state, port, now);
        let decision = members::decide(&view);
        let answering: Addresses = view
            .health
            .iter()
            .filter(|(_, health)| health.answers())
            .map(|(ip, _)| *ip)
            .collect();
        state.served.retain(|_, last| now - *last < REMEMBERED_FOR);
        state.served.extend(
            (&view.published & &answering)
                .into_iter()
                .map(|ip| (ip, now)),
        );
        if !decision.members.is_disjoint(&answering) {
            state.last_good.clone_from(&decision.members);
        }
        let record = |ip: &IpAddr| {
            state
                .checks
                .get(&SocketAddr::new(*ip, port))
                .map(|check| &check.record)
        };
        if state
            .upstream
            .as_ref()
            .is_some_and(|upstream| !upstream.may_still_run(record, now))
        {
            state.upstream = None;
        }
        metrics::SERVERS
            .with_label_values(&["answering"])
            .set(level(answering.len()));
        metrics::SERVERS.with_label_values(&["down"]).set(level(
            view.health
                .values()
                .filter(|it| **it == Health::Down)
                .count(),
        ));
        metrics::SERVERS
            .with_label_values(&["published"])
            .set(level(view.published.len()));
        raise_warnings(&mut state, &decision, pass);

        let endpoints = state.endpoints.get(&KUBERNETES).map(|it| &**it);
        let slice = state.slice.get(&KUBERNETES).map(|it| &**it);
        let listing = Listing {
            members: &decision.members,
            port,
        };
        let may_write = |listed: Option<Addresses>| {
            !decision.members.is_empty()
                && (state.upstream.is_none() || listed.is_none_or(|it| it.is_empty()))
        };
        let for_endpoints = listing
            .endpoints(endpoints)
            .filter(|_| may_write(endpoints.map(objects::in_endpoints)));
        let for_slice = listing
            .slice(slice)
            .filter(|_| may_write(slice.map(objects::in_slice)));
        let mut removed = endpoints
            .filter(|_| for_endpoints.is_some())
            .map(state::items)
            .unwrap_or_default();
        removed.retain(|item| {
            *item != Item::Port(port)
                && !matches!(item, Item::Address(ip) if decision.members.contains(ip))
        });
        Plan {
            writes: for_endpoints.into_iter().chain(for_slice).collect(),
            removed,
            provisional: decision.provisional,
        }
    }

    fn port(&self, state: &State, now: Instant) -> u16 {
        let published = state
            .endpoints
            .get(&KUBERNETES)
            .and_then(|it| objects::port(it));
        match *self.mode {
            _ if let Some(port) = published
                && state
                    .disputes
                    .conceded(now)
                    .any(|item| item == Item::Port(port)) =>
            {
                port
            }
            Mode::Static { port, .. } => port,
            Mode::Beside { own, .. } => {
                let ours = own_word(state, own);
                let own_lease = self.own_lease();
                let peers = state.peers.iter().filter(|(name, peer)| {
                    **name != *own_lease.name && now - peer.renewed < ANNOUNCES_FOR
                });
                members::port(
                    peers
                        .filter_map(|(_, peer)| peer.member.as_ref())
                        .chain([&ours]),
                    published,
                )
                .unwrap_or(own.port())
            }
        }
    }

    /// Gathers what the rule needs, and has every address in it checked.
    fn view(&self, state: &mut State, port: u16, now: Instant) -> View {
        let endpoints = state.endpoints.get(&KUBERNETES);
        let slice = state.slice.get(&KUBERNETES);
        let is_malformed = endpoints
            .is_some_and(|it| it.subsets.as_ref().is_some_and(|subsets| subsets.len() > 1));
        let mut lists = [
            endpoints.map(|it| objects::in_endpoints(it)),
            slice.map(|it| objects::in_slice(it)),
        ]
        .map(Option::unwrap_or_default);
        let conceded = state.disputes.conceded(now).filter_map(|item| {
            if let Item::Address(ip) = item {
                Some(ip)
            } else {
                None
            }
        });
        let mut view = View {
            vouched: conceded.collect(),
            ..View::default()
        };
        let mut checked = BTreeSet::new();
        match &*self.mode {
            Mode::Beside { own, count } => {
                let own_lease = self.own_lease();
                for (_, peer) in state
                    .peers
                    .iter()
                    .filter(|(name, _)| **name != *own_lease.name)
                {
                    let Some(member) = &peer.member else { continue };
                    view.candidates.extend(
                        (count.is_none() && now - peer.renewed < ANNOUNCES_FOR)
                            .then_some(member.server.ip()),
                    );
                    let vouched = member
                        .answering
                        .iter()
                        .filter(|server| server.port() == port && now - peer.renewed < VOUCHES_FOR);
                    view.vouched.extend(vouched.map(SocketAddr::ip));
                }
                view.candidates
                    .extend(state.served.keys().chain([&own.ip()]));
                view.count = *count;
                checked.insert(*own);
                if count.is_some() && is_malformed {
                    lists[0].clear();
                }
            }
            Mode::Static { hosts, .. } => {
                view.candidates = state.resolved.values().flatten().copied().collect();
                // Until each name has resolved once, a published address may be one of its last.
                view.exclusive = hosts
                    .iter()
                    .all(|host| state.resolved.contains_key(&host.to_string()));
            }
        }
        let is_ipv4 = state
            .cluster_ip
            .or(self.mode.literal_addresses().1.pop())
            .is_none_or(|ip| ip.is_ipv4());
        for list in lists.iter_mut().chain([&mut view.candidates]) {
            list.retain(|ip| ip.is_ipv4() == is_ipv4 && objects::publishable(*ip));
        }
        let (known, strangers): (Addresses, Addresses) = lists
            .iter()
            .flatten()
            .partition(|ip| view.candidates.contains(ip));
        view.published = known
            .into_iter()
            .chain(strangers.into_iter().take(MOST_STRANGERS))
            .collect();
        // What is published comes first, so that instances which remember different lists do not duel. The
        // one elected instance knows better than an edit.
        let remembered = [state.last_good.clone()];
        let (first, second) = if view.exclusive {
            (&remembered[..], &lists[..])
        } else {
            (&lists[..], &remembered[..])
        };
        view.last_good = first
            .iter()
            .chain(second)
            .find(|list| !list.is_empty())
            .cloned()
            .unwrap_or_default();

        self.add_health(state, &mut view, checked, port, now);
        view
    }

    /// Has the view's addresses checked, besides those in `checked`, and notes what is known of each.
    fn add_health(
        &self,
        state: &mut State,
        view: &mut View,
        mut checked: BTreeSet<SocketAddr>,
        port: u16,
        now: Instant,
    ) {
        let all = &view.published | &view.candidates;
        if matches!(*self.mode, Mode::Static { checked: false, .. }) {
            view.health = all.into_iter().map(|ip| (ip, Health::Up)).collect();
            return;
        }
        let to_check = if view.exclusive && state.upstream.is_none() {
            &view.candidates
        } else {
            &all
        };
        checked.extend(to_check.iter().map(|ip| SocketAddr::new(*ip, port)));
        self.check_only(state, &checked);
        view.health = state
            .checks
            .iter()
            .filter(|(server, _)| server.port() == port)
            .map(|(server, it)| (server.ip(), it.record.health(now)))
            .collect();
    }

    /// Creates the Service if it is missing. It is never changed.
    pub(super) async fn keep_service(&self, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        let (port, remembered) = {
            let state = self.state.lock();
            if state.service.get(&KUBERNETES).is_some() {
                return Ok(None);
            }
            (self.port(&state, Instant::now()), state.cluster_ip)
        };
        let Some(address) = sources::first_service_address(pass.api())
            .await?
            .or(remembered)
        else {
            warn!(
                "cannot create the Service default/kubernetes until the ServiceCIDR kubernetes gives its address"
            );
            return Ok(Some(WHILE_SETTLED));
        };
        match pass.write(objects::create_service(address, port)).await {
            // The API server or another instance was first, with the name or with the address.
            Err(error)
                if error.is_conflict() || error.to_string().contains("already allocated") =>
            {
                Ok(Some(Duration::from_secs(1)))
            }
            outcome => Ok(outcome.map(|()| None)?),
        }
    }
}

/// Sets each warning's gauge, and records an Event when one comes into force.
fn raise_warnings(state: &mut State, decision: &Decision, pass: &Pass) {
    let upstream = "an API server still runs its own endpoint reconciler, so Trimtab only refills an empty list. \
                    Give every kube-apiserver --endpoint-reconciler-type=none";
    let warnings = [
        (
            decision.all_failing,
            &metrics::ALL_FAILING,
            "AllChecksFailing",
            "no API server passes its check, so the last good list stays",
        ),
        (
            decision.over_count,
            &metrics::OVER_COUNT,
            "TooManyAPIServers",
            "more API servers answer than --apiserver-count, so the list holds still",
        ),
        (
            state.upstream.is_some(),
            &metrics::UPSTREAM,
            "UpstreamReconcilerRunning",
            upstream,
        ),
    ];
    for (in_force, gauge, reason, message) in warnings {
        gauge.set(in_force.into());
        if in_force && state.warned.insert(reason) {
            let uid = state
                .endpoints
                .get(&KUBERNETES)
                .and_then(|it| it.uid())
                .unwrap_or_default();
            pass.record(Event::warning(
                events::reference(&ENDPOINTS, &KUBERNETES, &uid),
                reason,
                message,
            ));
        } else if !in_force && state.warned.remove(reason) {
            info!("{reason} no longer holds");
        }
    }
}
