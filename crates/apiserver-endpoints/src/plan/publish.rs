//! From what an instance has observed to the writes of the Endpoints and the slice.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use trimtab_common::Write;

use super::{
    bridge::Servers,
    conflicts::{Entry, entries},
    health::Health,
    members::{self, Decision, View},
    objects::Desired,
    observed::Observed,
    upstream::{Author, author_of},
};
use crate::model::{
    address::{Addresses, publishable},
    member::{ANNOUNCES_FOR, PEER_REPORT_LASTS},
    mode::Mode,
    published,
};

/// A server that was dropped returns by itself for this long, even with no instance beside it.
const REMEMBERED_FOR: Duration = Duration::from_mins(10);
/// Published addresses that are checked without anybody having announced them. More are dropped unchecked.
const MOST_UNANNOUNCED: usize = 64;

/// The instance that plans.
pub struct Instance<'a> {
    pub mode: &'a Mode,
    /// The name of its Lease, if its mode has one.
    pub lease: &'a str,
}

pub struct Plan {
    pub writes: Vec<Write>,
    /// What the writes take out of the Endpoints.
    pub removed: BTreeSet<Entry>,
    /// A write replaces a slice that differs from the Endpoints. Upstream writes the Endpoints first, and only they name their
    /// author, so that slice may be upstream's, with the Endpoints' watch behind.
    pub needs_current_endpoints: bool,
    /// The resourceVersion of the Endpoints that were planned from.
    pub endpoints_version: Option<String>,
    pub decision: Decision,
    pub counts: Counts,
    /// The servers that this instance finds answering.
    pub answering: BTreeSet<SocketAddr>,
}

/// Numbers of servers, for the metrics.
pub struct Counts {
    pub answering: usize,
    pub down: usize,
    pub published: usize,
}

/// Also brings what `observed` remembers up to date, including which servers are to be checked.
pub fn plan(observed: &mut Observed, instance: &Instance, now: Instant) -> Plan {
    let port = port(observed, instance, now);
    let mut view = view(observed, instance, port, now);
    add_health(observed, instance.mode, &mut view, port, now);
    let decision = members::decide(&view);

    let answering = view.health.iter().filter(|(_, health)| health.answers());
    let answering: Addresses = answering.map(|(ip, _)| *ip).collect();
    observed
        .served
        .retain(|_, last| now - *last < REMEMBERED_FOR);
    observed
        .served
        .extend(view.published.intersection(&answering).map(|ip| (*ip, now)));
    if !decision.members.is_disjoint(&answering) {
        observed.last_good.clone_from(&decision.members);
    }
    let check_of = |ip: &IpAddr| observed.checks.get(&SocketAddr::new(*ip, port));
    if observed
        .upstream
        .evidence()
        .is_some_and(|list| !list.may_still_run(check_of, now))
    {
        observed.upstream.update(None);
    }

    let mut plan = Plan {
        writes: Vec::new(),
        removed: BTreeSet::new(),
        needs_current_endpoints: false,
        endpoints_version: observed
            .endpoints
            .as_ref()
            .and_then(|it| it.metadata.resource_version.clone()),
        counts: Counts {
            answering: answering.len(),
            down: view
                .health
                .values()
                .filter(|it| **it == Health::Down)
                .count(),
            published: view.published.len(),
        },
        decision,
        answering: answering
            .iter()
            .map(|ip| SocketAddr::new(*ip, port))
            .collect(),
    };
    add_writes(observed, port, &mut plan);
    // An instance that reaches no member knows too little to change the bridge.
    if !plan.decision.members.is_disjoint(&answering) {
        add_bridge(observed, &view, port, now, &mut plan);
    }
    let is_inherited = observed
        .upstream
        .evidence()
        .is_some_and(|it| it.is_inherited);
    plan.decision.provisional |=
        is_inherited && view.published.iter().any(|ip| !answering.contains(ip));
    plan
}

fn add_bridge(observed: &mut Observed, view: &View, port: u16, now: Instant, plan: &mut Plan) {
    let mut addable = Addresses::new();
    if observed.upstream.is_running() {
        let up = view.health.iter().filter(|(_, it)| **it == Health::Up);
        addable.extend(up.map(|(ip, _)| *ip));
    }
    let servers = Servers {
        members: &plan.decision.members,
        in_main_slice: &observed
            .slice
            .as_deref()
            .map(published::in_slice)
            .unwrap_or_default(),
        addable: &addable,
    };
    let members = &observed.bridge.wanted(&servers, now);
    plan.writes
        .extend(Desired { members, port }.bridge(observed.bridge.slice.as_deref()));
    plan.decision.provisional |= observed.bridge.is_waiting(now);
}

/// An empty list is never written. While upstream runs, only an empty one is written over.
fn add_writes(observed: &Observed, port: u16, plan: &mut Plan) {
    let members = &plan.decision.members;
    if members.is_empty() {
        return;
    }
    let may_replace = |listed: &Addresses| !observed.upstream.is_running() || listed.is_empty();
    let desired = Desired { members, port };
    let endpoints = observed.endpoints.as_deref();
    let in_endpoints = endpoints.map(published::in_endpoints).unwrap_or_default();
    if may_replace(&in_endpoints)
        && let Some(write) = desired.endpoints(endpoints)
    {
        plan.writes.push(write);
        plan.removed = endpoints.map(entries).unwrap_or_default();
        plan.removed.retain(|entry| match entry {
            Entry::Address(ip) => !members.contains(ip),
            Entry::Port(listed) => *listed != port,
        });
    }
    let slice = observed.slice.as_deref();
    let in_slice = slice.map(published::in_slice).unwrap_or_default();
    if may_replace(&in_slice)
        && let Some(write) = desired.slice(slice)
    {
        plan.writes.push(write);
        plan.needs_current_endpoints = !in_slice.is_empty() && in_slice != in_endpoints;
    }
}

/// The port to publish.
pub fn port(observed: &Observed, instance: &Instance, now: Instant) -> u16 {
    let published = observed.endpoints.as_deref().and_then(published::port);
    if let Some(port) = published
        && observed
            .conflicts
            .conceded(now)
            .any(|entry| entry == Entry::Port(port))
    {
        return port;
    }
    match *instance.mode {
        Mode::Static { port, .. } => port,
        Mode::Beside { own, .. } => {
            let ours = observed.own_report(own, now);
            let theirs = observed
                .peers
                .iter()
                .filter(|(name, peer)| {
                    *name != instance.lease && now - peer.renewed < ANNOUNCES_FOR
                })
                .filter_map(|(_, peer)| peer.member.as_ref());
            members::port(theirs.chain([&ours]), published).unwrap_or(own.port())
        }
    }
}

/// All that [`members::decide`] needs but the servers' health.
fn view(observed: &Observed, instance: &Instance, port: u16, now: Instant) -> View {
    let mut view = candidates(observed, instance, port, now);
    let endpoints = observed.endpoints.as_deref();
    let mut in_endpoints = endpoints.map(published::in_endpoints).unwrap_or_default();
    let mut in_slice = observed
        .slice
        .as_deref()
        .map(published::in_slice)
        .unwrap_or_default();
    let mut in_bridge = observed.bridge.listed();
    let is_malformed =
        endpoints.is_some_and(|it| it.subsets.as_ref().is_some_and(|all| all.len() > 1));
    if view.count.is_some() && is_malformed {
        in_endpoints.clear();
    }
    // Two instances that race for the last place can win one object each, and both lists together would exceed the
    // count for good. So the Endpoints decides, unless somebody else has edited it.
    let is_ours = endpoints.is_some_and(|it| matches!(author_of(it), Author::Trimtab));
    if view.count.is_some() && is_ours {
        in_slice.retain(|ip| in_endpoints.contains(ip));
    }
    let sample = observed
        .cluster_ip
        .or(instance.mode.literal_addresses().1.pop());
    let is_ipv4 = sample.is_none_or(|ip| ip.is_ipv4());
    for list in [
        &mut in_endpoints,
        &mut in_slice,
        &mut in_bridge,
        &mut view.candidates,
    ] {
        list.retain(|ip| ip.is_ipv4() == is_ipv4 && publishable(*ip));
    }
    let listed = &(&in_endpoints | &in_slice) | &in_bridge;
    view.published = &listed & &view.candidates;
    view.published
        .extend(listed.difference(&view.candidates).take(MOST_UNANNOUNCED));
    // What is published comes first, or instances that remember different lists would undo each other. In static
    // mode there is one writer, so its memory is better evidence than somebody's edit.
    let fallbacks = if view.exclusive {
        [&observed.last_good, &in_endpoints, &in_slice]
    } else {
        [&in_endpoints, &in_slice, &observed.last_good]
    };
    view.last_good = fallbacks
        .into_iter()
        .find(|list| !list.is_empty())
        .cloned()
        .unwrap_or_default();
    view
}

/// What may be added, and what other instances want kept.
fn candidates(observed: &Observed, instance: &Instance, port: u16, now: Instant) -> View {
    let mut view = View::default();
    for entry in observed.conflicts.conceded(now) {
        if let Entry::Address(ip) = entry {
            view.answering_for_peers.insert(ip);
        }
    }
    match instance.mode {
        Mode::Beside { own, count } => {
            for (_, peer) in observed
                .peers
                .iter()
                .filter(|(name, _)| *name != instance.lease)
            {
                let Some(member) = &peer.member else { continue };
                if count.is_none() && now - peer.renewed < ANNOUNCES_FOR {
                    view.candidates.insert(member.server.ip());
                }
                if now - peer.renewed < PEER_REPORT_LASTS {
                    let answering = member
                        .answering
                        .iter()
                        .filter(|server| server.port() == port);
                    view.answering_for_peers
                        .extend(answering.map(SocketAddr::ip));
                }
            }
            view.candidates
                .extend(observed.served.keys().chain([&own.ip()]));
            view.count = *count;
        }
        Mode::Static { hosts, .. } => {
            view.candidates = observed.resolved.values().flatten().copied().collect();
            // Until each name has resolved once, a published address may be one of its last.
            view.exclusive = hosts
                .iter()
                .all(|host| observed.resolved.contains_key(&host.to_string()));
        }
    }
    view
}

/// Chooses the servers to check, and adds to the view what is known of each.
fn add_health(observed: &mut Observed, mode: &Mode, view: &mut View, port: u16, now: Instant) {
    let all = &view.published | &view.candidates;
    if matches!(mode, Mode::Static { checked: false, .. }) {
        view.health = all.into_iter().map(|ip| (ip, Health::Up)).collect();
        return;
    }
    let addresses = if view.exclusive && !observed.upstream.is_running() {
        &view.candidates
    } else {
        &all
    };
    let mut servers: BTreeSet<_> = addresses
        .iter()
        .map(|ip| SocketAddr::new(*ip, port))
        .collect();
    if let Mode::Beside { own, .. } = mode {
        servers.insert(*own);
    }
    observed.checks.retain(|server, _| servers.contains(server));
    for server in servers {
        let health = observed.checks.entry(server).or_default().health(now);
        if server.port() == port {
            view.health.insert(server.ip(), health);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{num::NonZeroUsize, sync::Arc};

    use serde_json::json;

    use super::*;
    use crate::plan::upstream::UpstreamList;

    const OWN: &str = "10.0.0.1:6443";

    /// Plans for an instance whose own server answers, against an Endpoints that lists `listed`.
    fn plan_beside(listed: &[&str], is_upstream_running: bool) -> (Plan, Observed) {
        let now = Instant::now();
        let own = OWN.parse().unwrap();
        let addresses: Vec<_> = listed.iter().map(|ip| json!({ "ip": ip })).collect();
        let endpoints = json!({ "metadata": { "resourceVersion": "1" }, "subsets": [{ "addresses": addresses }] });
        let mut observed = Observed {
            endpoints: Some(Arc::new(serde_json::from_value(endpoints).unwrap())),
            ..Observed::default()
        };
        observed.checks.entry(own).or_default().observe(true, now);
        if is_upstream_running {
            observed.upstream.update(Some(UpstreamList {
                servers: [[10, 0, 0, 2].into()].into(),
                seen: now,
                is_inherited: false,
            }));
        }
        let instance = Instance {
            mode: &Mode::Beside { own, count: None },
            lease: "own",
        };
        (plan(&mut observed, &instance, now), observed)
    }

    #[test]
    fn a_published_address_is_checked_before_it_is_dropped() {
        let (plan, observed) = plan_beside(&["10.0.0.2"], false);
        assert!(plan.removed.is_empty());
        assert!(
            observed
                .checks
                .contains_key(&"10.0.0.2:6443".parse().unwrap())
        );
    }

    /// The members under a count of one, when `author` has put 10.0.0.2 in the Endpoints and the slice has our server.
    fn members_of_differing_lists(author: &str) -> Vec<String> {
        let now = Instant::now();
        let own = OWN.parse().unwrap();
        let managed = json!([{ "manager": author, "fieldsV1": { "f:subsets": {} } }]);
        let endpoints = json!({
            "metadata": { "managedFields": managed },
            "subsets": [{ "addresses": [{ "ip": "10.0.0.2" }] }],
        });
        let slice = json!({ "addressType": "IPv4", "endpoints": [{ "addresses": ["10.0.0.1"] }] });
        let mut observed = Observed {
            endpoints: Some(Arc::new(serde_json::from_value(endpoints).unwrap())),
            slice: Some(Arc::new(serde_json::from_value(slice).unwrap())),
            ..Observed::default()
        };
        observed.checks.entry(own).or_default().observe(true, now);
        let count = NonZeroUsize::new(1);
        let instance = Instance {
            mode: &Mode::Beside { own, count },
            lease: "own",
        };
        let members = plan(&mut observed, &instance, now).decision.members;
        members.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn the_instance_that_wins_the_endpoints_has_the_last_place() {
        assert_eq!(members_of_differing_lists(crate::NAME), ["10.0.0.2"]);
    }

    #[test]
    fn an_edit_of_the_endpoints_takes_no_place_from_a_server_in_the_slice() {
        assert_eq!(
            members_of_differing_lists("kubectl-edit"),
            ["10.0.0.1", "10.0.0.2"]
        );
    }

    #[test]
    fn only_a_slice_that_differs_from_the_endpoints_costs_a_read() {
        for (in_slice, needs_read) in [
            (&["10.0.0.3"][..], true),
            (&["10.0.0.2"], false),
            (&[], false),
        ] {
            let (_, mut observed) = plan_beside(&["10.0.0.2"], false);
            let endpoints: Vec<_> = in_slice
                .iter()
                .map(|ip| json!({ "addresses": [ip] }))
                .collect();
            let slice = json!({
                "metadata": { "resourceVersion": "2" },
                "addressType": "IPv4",
                "endpoints": endpoints,
            });
            observed.slice = Some(Arc::new(serde_json::from_value(slice).unwrap()));
            let instance = Instance {
                mode: &Mode::Beside {
                    own: OWN.parse().unwrap(),
                    count: None,
                },
                lease: "own",
            };
            let plan = plan(&mut observed, &instance, Instant::now());
            assert_eq!(plan.writes.len(), 2, "{in_slice:?}");
            assert_eq!(plan.needs_current_endpoints, needs_read, "{in_slice:?}");
        }
    }

    #[test]
    fn beside_upstream_only_what_is_missing_or_empty_is_written() {
        for (listed, is_upstream_running, writes) in [
            (&["10.0.0.2"][..], false, 2),
            (&["10.0.0.2"], true, 1),
            (&[], true, 2),
        ] {
            assert_eq!(
                plan_beside(listed, is_upstream_running).0.writes.len(),
                writes,
                "{listed:?}"
            );
        }
    }
}
