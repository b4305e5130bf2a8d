//! Slices that mirror a hand-made Endpoints.

use std::collections::BTreeMap;

use smallvec::smallvec;
use trimtab_common::Key;

use super::{
    changes::Plan,
    packing,
    packing::{Template, Wanted},
    reason::Reason,
    settings::{Scope, Settings},
    subsets,
    subsets::Entry,
};
use crate::model::{
    Cluster, Conditions, Endpoint, Endpoints, Family, Manager, Owner, PodSource, names,
    order::Order, parse_ip,
};

pub fn plan(cluster: &Cluster, key: &Key, settings: Settings) -> Plan {
    let mut plan = Plan::default();
    let existing = cluster.slices(key, Manager::Mirror);
    let service = cluster.service(key);
    let reason = match (service.map(|it| &it.source), cluster.endpoints(key)) {
        _ if settings.scope == Scope::Annotated => return plan,
        _ if service.is_some_and(|it| cluster.follows_policy(it)) => {
            // They carry the traffic until the policy's own slices do.
            if cluster.slices(key, Manager::Trimtab).is_empty() {
                return plan;
            }
            "its Service has an EndpointPolicy"
        }
        _ if service.is_some_and(|it| cluster.selector_of(it).is_some()) => {
            "its Service has a selector"
        }
        (Some(PodSource::Broken(_)), _) => return plan,
        (None, _) => "its Service is gone",
        (Some(PodSource::Spec(_) | PodSource::Annotation(_)), _) => "its Service has a selector",
        (_, None) => "its Endpoints is gone",
        (_, Some(it)) if it.meta.labels.has(names::SKIP_MIRROR, "true") => {
            "its Endpoints is labelled skip-mirror"
        }
        (_, Some(it)) if it.meta.annotations.get(names::LEADER).is_some() => {
            "its Endpoints is a leader lock"
        }
        (Some(PodSource::None), Some(endpoints)) => {
            return mirror(cluster, endpoints, settings.mirror_size);
        }
    };
    plan.delete_slices(&existing, reason);
    plan
}

fn mirror(cluster: &Cluster, endpoints: &Endpoints, size: usize) -> Plan {
    let mut plan = Plan::default();
    let meta = &endpoints.meta;
    let mut wanted = wanted(endpoints, size, cluster.order, &mut plan);
    let template = Template {
        cluster,
        service: &meta.key,
        owner: Owner::controller("Endpoints", &meta.key.name, &meta.uid),
        labels: meta.labels.with(&[
            (names::SERVICE_NAME, Some(&meta.key.name)),
            (names::SLICE_MANAGED_BY, Some(Manager::Mirror.label())),
        ]),
        annotations: Some(
            meta.annotations
                .with(&[(names::TRIGGER_TIME, None), (names::LAST_APPLIED, None)]),
        ),
        origin: None,
        may_create: !meta.deleting,
    };
    let existing = cluster.slices(&meta.key, Manager::Mirror);
    for family in [Family::V4, Family::V6] {
        let wanted = wanted.remove(&family).unwrap_or_default();
        plan.tally.endpoints += wanted.values().map(foldhash::HashMap::len).sum::<usize>();
        plan.tally.fewest_slices += wanted.len();
        let of_family: Vec<_> = existing
            .iter()
            .copied()
            .filter(|slice| slice.family == Some(family))
            .collect();
        let mut drafts = packing::pack(wanted, &of_family, &template.labels, size, &mut plan);
        drafts
            .iter_mut()
            .flat_map(|draft| &mut draft.endpoints)
            .for_each(|endpoint| endpoint.hints = None);
        template.add_changes(family, drafts, &of_family, &mut plan);
    }
    let named: Vec<_> = existing
        .into_iter()
        .filter(|slice| slice.family.is_none())
        .collect();
    plan.delete_slices(&named, "an Endpoints has no such address type");
    plan
}

fn wanted(
    endpoints: &Endpoints,
    size: usize,
    order: Order,
    plan: &mut Plan,
) -> BTreeMap<Family, Wanted> {
    let entries = endpoints
        .subsets
        .iter()
        .enumerate()
        .flat_map(|(origin, subset)| {
            subset.addresses().map(move |(address, ready)| Entry {
                origin,
                address: address.clone(),
                ready,
                ports: subset.ports.clone(),
            })
        });
    let mut wanted = BTreeMap::<_, Wanted>::new();
    let mut over = 0;
    let mut invalid = Vec::new();
    // Where two subsets give the same endpoint, the later in upstream's order wins.
    let mut subsets = subsets::group(entries.collect());
    order.sort_subsets(&mut subsets);
    for subset in subsets {
        let mut room = size;
        for (address, ready) in subset.addresses() {
            let ip = match parse_ip(&address.ip) {
                Ok(ip) if room > 0 => ip,
                Ok(_) => {
                    over += 1;
                    continue;
                }
                Err(why) => {
                    invalid.push(format!("{:?} {why}", address.ip));
                    continue;
                }
            };
            room -= 1;
            let endpoint = Endpoint {
                addresses: smallvec![ip.to_string().into()],
                conditions: Conditions {
                    ready: Some(ready),
                    ..Conditions::default()
                },
                hostname: address.hostname.clone(),
                node: address.node.clone(),
                target: address.target.clone(),
                ..Endpoint::default()
            };
            let group = wanted
                .entry(Family::of(ip))
                .or_default()
                .entry(subset.ports.clone())
                .or_default();
            group.insert(packing::identity(&endpoint), endpoint);
        }
    }
    plan.tally.skipped = over + invalid.len();
    if over > 0 {
        plan.note(
            Reason::TooManyAddressesToMirror,
            format!("{over} addresses are not mirrored: a subset gives at most {size}"),
        );
    }
    if let Some(first) = invalid.first() {
        plan.note(
            Reason::InvalidIPAddress,
            format!("{} addresses are not mirrored: {first}", invalid.len()),
        );
    }
    wanted
}
