//! A Service's Endpoints.

use std::sync::Arc;

use trimtab_common::Key;

use super::{
    changes::{Change, Edit, Plan, Step},
    members::{Members, Origin},
    membership,
    membership::{OmittedPods, PortResolver},
    policy::status::Readiness,
    reason::Reason,
    settings::{Scope, Settings},
    subsets,
    subsets::Entry,
};
use crate::model::{Address, Cluster, Endpoints, Family, Meta, PodSource, Service, names};

pub fn plan(cluster: &Cluster, key: &Key, settings: Settings) -> Plan {
    let current = cluster.endpoints(key);
    let is_trimtabs = current.is_some_and(|it| it.is_trimtabs());
    let Some(service) = cluster.service(key) else {
        let is_lock = current.is_some_and(|it| it.meta.annotations.get(names::LEADER).is_some());
        if is_trimtabs || (settings.scope == Scope::All && !is_lock) {
            return delete(current, "its Service is gone");
        }
        return Plan::default();
    };
    // Upstream may have just taken it back, for a selector that we have yet to hear of.
    let publish_as_ours = |service: &Service, members: &Members, origin: Origin| Plan {
        hinges_on_service: !is_trimtabs,
        ..publish(cluster, service, members, origin, current)
    };
    let protected = current.filter(|_| !service.takes_over);
    if cluster.follows_policy(service) {
        // The policy's status tells of an Endpoints that is left alone.
        let is_left_alone = protected.is_some_and(|it| it.is_somebody_elses());
        return match cluster.policies.routing(key) {
            Some(routing) if !is_left_alone => publish_as_ours(
                &service.under_policy(),
                &Members::routed(routing),
                Origin::Policy(routing, cluster.selector_behind_policy(service)),
            ),
            _ => Plan::default(),
        };
    }
    let is_lock = protected.is_some_and(|it| it.is_lock());
    match (&service.source, cluster.selector_of(service)) {
        (PodSource::None, _)
            if is_trimtabs && !is_lock && cluster.selector_fault(key).is_none() =>
        {
            delete(
                current,
                "the Service has neither a selector annotation nor an EndpointPolicy",
            )
        }
        (_, None) => Plan::default(),
        (PodSource::Spec(_), Some(selector)) => match settings.scope {
            Scope::All => {
                let members = Members::selected(cluster, service, selector);
                publish(cluster, service, &members, Origin::Upstream, current)
            }
            Scope::Annotated => Plan::default(),
        },
        (_, Some(_)) if is_lock => {
            let mut plan = Plan::default();
            plan.note(
                Reason::EndpointsNotOurs,
                Readiness::EndpointsNotOurs.to_string(),
            );
            plan
        }
        (_, Some(selector)) => publish_as_ours(
            service,
            &Members::selected(cluster, service, selector),
            Origin::Selector(selector),
        ),
    }
}

fn delete(current: Option<&Arc<Endpoints>>, reason: &str) -> Plan {
    let to_delete = current.filter(|endpoints| !endpoints.meta.deleting);
    let change = to_delete.map(|it| Change {
        edit: Edit::Endpoints(Step::Delete(it.clone())),
        reason: reason.into(),
    });
    Plan {
        changes: Vec::from_iter(change),
        hinges_on_service: true,
        ..Plan::default()
    }
}

fn entries(service: &Service, members: &Members, plan: &mut Plan) -> Vec<Entry> {
    let mut omitted = OmittedPods::default();
    let mut resolver = PortResolver::default();
    let mut entries = Vec::new();
    for &member in &members.pods {
        let ports = resolver.ports(service, member.pod);
        match membership::address(service, member) {
            // A Pod that resolves no port is in no subset, unless the Service has none to resolve.
            Ok(_) if ports.is_empty() && !service.ports.is_empty() => {}
            Ok((address, ready)) => entries.push(Entry {
                address,
                ready,
                ports: ports.clone(),
                origin: 0,
            }),
            Err(absence) => omitted.add(member.pod, absence),
        }
    }
    omitted.report(plan);
    let hosts = members
        .hosts
        .iter()
        .filter(|it| Family::of(it.ip) == service.primary_family());
    entries.extend(hosts.map(|host| Entry {
        address: Address {
            ip: host.ip.to_string().into(),
            hostname: None,
            node: None,
            target: None,
        },
        ready: host.ready,
        ports: host.ports.clone(),
        origin: 0,
    }));
    entries
}

fn publish(
    cluster: &Cluster,
    service: &Service,
    members: &Members,
    origin: Origin,
    current: Option<&Arc<Endpoints>>,
) -> Plan {
    let mut plan = Plan::default();
    let entries = entries(service, members, &mut plan);
    let mut subsets = subsets::group(entries);
    let truncated = subsets::truncate(&mut subsets, cluster.order);

    let headless = (names::HEADLESS, service.headless.then_some(""));
    let labels = if matches!(origin, Origin::Selector(_) | Origin::Policy(..)) {
        service.labels.with(&[
            headless,
            (names::ENDPOINTS_MANAGED_BY, Some(names::TRIMTAB)),
            (names::SKIP_MIRROR, Some("true")),
        ])
    } else {
        service.labels.with(&[
            headless,
            (
                names::ENDPOINTS_MANAGED_BY,
                Some(names::ENDPOINT_CONTROLLER),
            ),
        ])
    };
    let mut meta = current.map_or_else(
        || Meta {
            key: service.key.clone(),
            ..Meta::default()
        },
        |it| it.meta.clone(),
    );
    meta.labels = labels;
    meta.annotations = origin
        .record_in(&meta.annotations)
        .with(&[(names::OVER_CAPACITY, truncated.then_some("truncated"))]);

    let reason = match current {
        None => "it is missing".to_owned(),
        Some(current) if !current.has_subsets(&subsets) => {
            let (ready, unready) = subsets.iter().fold((0, 0), |sum, it| {
                (sum.0 + it.ready.len(), sum.1 + it.unready.len())
            });
            format!("its addresses should be {ready} ready and {unready} unready")
        }
        Some(current) if current.meta.labels != meta.labels => {
            "its labels should be the Service's".to_owned()
        }
        Some(current) if current.meta.annotations != meta.annotations => {
            "its over-capacity mark or its recorded selector or policy is wrong".to_owned()
        }
        Some(_) => return plan,
    };
    if !truncated {
        cluster.order.sort_subsets(&mut subsets);
    }
    let new = Endpoints {
        meta,
        subsets,
        unknown: current.map(|it| it.unknown.clone()).unwrap_or_default(),
    };
    let step = match current {
        Some(current) => Step::Update(current.clone(), new),
        None => Step::Create(new),
    };
    plan.changes.push(Change {
        edit: Edit::Endpoints(step),
        reason,
    });
    plan
}
