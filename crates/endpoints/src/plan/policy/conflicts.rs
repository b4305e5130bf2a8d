//! What keeps a Service's traffic from going where its policy says: a field of the Service, or another writer.

use super::{status::Readiness, view::View};
use crate::model::{
    Endpoint, Manager, Pod, Slice,
    policy::{BackendSource, Rules},
    routing::Routing,
};

pub(super) fn first(view: View, rules: &Rules, routing: Option<&Routing>) -> Option<Readiness> {
    let field = with_fields(view, rules).or_else(|| with_family(view, routing?));
    field
        .map(Readiness::ServiceConflict)
        .or_else(|| with_writers(view))
}

fn with_fields(view: View, rules: &Rules) -> Option<String> {
    let service = view.service;
    let has_hosts = rules
        .backends
        .iter()
        .any(|it| matches!(it.source, BackendSource::External(_)));
    let has_limit = rules.backends.iter().any(|it| it.limit().is_some());
    for (field, is_local) in [
        ("internalTrafficPolicy", service.is_internally_local),
        ("externalTrafficPolicy", service.is_externally_local),
    ] {
        if is_local && has_hosts {
            return Some(format!(
                "its {field} is Local, and an outside host is on no Node: set that to Cluster"
            ));
        }
    }
    // A load balancer finds the right Nodes by itself, so externalTrafficPolicy does no harm here.
    if service.is_internally_local && has_limit {
        return Some("its internalTrafficPolicy is Local, so clients on a standby's Node get nothing: set that to Cluster".into());
    }
    if view.publishes_unready {
        return Some("it sets publishNotReadyAddresses, and a policy sends no traffic to what is unready: remove that".into());
    }
    if !service.headless {
        return None;
    }
    let always_lists = |pod: &Pod| {
        let selects = rules.pod_rules().any(|it| it.selector.matches(&pod.labels));
        selects && !has_limit && rules.backends.len() == 1
    };
    let pods = view.cluster.pods_in(&service.key.namespace);
    let named =
        pods.filter(|it| it.subdomain.as_ref() == Some(&service.key.name) && it.hostname.is_some());
    let pod = named
        .filter(|it| !it.finished && !always_lists(it))
        .map(|it| &it.key.name)
        .min()?;
    Some(format!(
        "it is headless and gives Pods such as {pod} their DNS names, which a standby would lose: give the policy a second Service"
    ))
}

fn with_family(view: View, routing: &Routing) -> Option<String> {
    let family = view.service.primary_family();
    if routing.count_ready() == 0 || routing.has_ready_in(family) {
        return None;
    }
    Some(format!(
        "its first IP family is {family}, and no ready endpoint has such an address"
    ))
}

fn with_writers(view: View) -> Option<Readiness> {
    let View {
        cluster, service, ..
    } = view;
    let key = &service.key;
    // Others' objects only hold back a policy's first choice. An edit makes them no worse.
    if view.is_trial && (service.takes_over || cluster.policies.binds(key)) {
        return None;
    }
    if !service.takes_over
        && cluster
            .endpoints(key)
            .is_some_and(|it| it.is_somebody_elses())
    {
        return Some(Readiness::EndpointsNotOurs);
    }
    let takes_traffic = |slice: &&Slice| {
        let is_routed = slice
            .family
            .is_some_and(|it| service.families.contains(&it));
        is_routed && slice.endpoints.iter().any(Endpoint::is_ready)
    };
    let is_foreign = |slice: &&Slice| match slice.manager() {
        None => true,
        // It goes once the policy's Endpoints is written.
        Some(Manager::Mirror) => !view.is_trial,
        Some(Manager::Pods | Manager::Trimtab) => false,
    };
    let foreign = cluster
        .all_slices_of(key)
        .filter(is_foreign)
        .filter(takes_traffic);
    let slice = foreign.min_by_key(|it| (it.manager().is_some(), &it.meta.key.name))?;
    Some(Readiness::ForeignSlice {
        name: slice.meta.key.name.to_string(),
        is_mirror: slice.manager().is_some(),
    })
}
