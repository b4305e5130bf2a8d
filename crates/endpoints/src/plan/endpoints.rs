//! A Service's Endpoints.

use std::sync::Arc;

use trimtab_common::Key;

use super::{
    changes::{Change, Edit, Plan, Step},
    membership,
    membership::{OmittedPods, PortResolver},
    settings::{Scope, Settings},
    subsets,
    subsets::Entry,
};
use crate::model::{Cluster, Endpoints, Meta, PodSource, Selector, Service, names};

pub fn plan(cluster: &Cluster, key: &Key, settings: Settings) -> Plan {
    let current = cluster.endpoints(key);
    let is_trimtabs = current.is_some_and(|it| {
        it.meta
            .labels
            .has(names::ENDPOINTS_MANAGED_BY, names::TRIMTAB)
    });
    let Some(service) = cluster.service(key) else {
        let is_lock = current.is_some_and(|it| it.meta.annotations.get(names::LEADER).is_some());
        if is_trimtabs || (settings.scope == Scope::All && !is_lock) {
            return delete(current, "its Service is gone");
        }
        return Plan::default();
    };
    match (&service.source, cluster.selector_of(service)) {
        (PodSource::None, _) if is_trimtabs && cluster.selector_fault(key).is_none() => {
            delete(current, "the Service's selector annotation is gone")
        }
        (_, None) => Plan::default(),
        (PodSource::Spec(_), Some(selector)) => match settings.scope {
            Scope::All => publish(cluster, service, selector, current),
            Scope::Annotated => Plan::default(),
        },
        (_, Some(selector)) => {
            // Upstream may have just taken it back, for a selector that we have yet to hear of.
            Plan {
                hinges_on_service: !is_trimtabs,
                ..publish(cluster, service, selector, current)
            }
        }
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

fn publish(
    cluster: &Cluster,
    service: &Service,
    selector: &Selector,
    current: Option<&Arc<Endpoints>>,
) -> Plan {
    let mut plan = Plan::default();
    let mut omitted = OmittedPods::default();
    let mut resolver = PortResolver::default();
    let mut entries = Vec::new();
    for pod in cluster.select(&service.key.namespace, selector) {
        let ports = resolver.ports(service, pod);
        match membership::address(service, pod) {
            // A Pod that resolves no port is in no subset, unless the Service has none to resolve.
            Ok(_) if ports.is_empty() && !service.ports.is_empty() => {}
            Ok((address, ready)) => entries.push(Entry {
                address,
                ready,
                ports: ports.clone(),
                origin: 0,
            }),
            Err(absence) => omitted.add(pod, absence),
        }
    }
    omitted.report(&mut plan);
    let mut subsets = subsets::group(entries);
    let truncated = subsets::truncate(&mut subsets, cluster.order);

    let headless = (names::HEADLESS, service.headless.then_some(""));
    let own_selector = match service.source {
        PodSource::Spec(_) => None,
        _ => Some(selector.to_string()),
    };
    let labels = if own_selector.is_some() {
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
    meta.annotations = meta.annotations.with(&[
        (names::OVER_CAPACITY, truncated.then_some("truncated")),
        (names::LAST_SELECTOR, own_selector.as_deref()),
    ]);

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
            "its over-capacity mark or its recorded selector is wrong".to_owned()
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
