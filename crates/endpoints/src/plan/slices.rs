//! A Service's slices from Pods: upstream's kind for a `spec.selector`, Trimtab's own for an annotation or a policy.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashSet;
use trimtab_common::Key;

use super::{
    changes::Plan,
    hints,
    members::{Members, Origin},
    membership,
    membership::{OmittedPods, PortResolver},
    packing,
    packing::{Draft, Template, Wanted},
    policy::status::missing_policy,
    reason::Reason,
    settings::{Scope, Settings},
};
use crate::model::{
    Cluster, Endpoint, Family, Manager, PodSource, Ports, Service, Shared, Slice, Target, names,
    selector_fault::{Cause, SelectorFault},
};

pub fn plan(cluster: &Cluster, key: &Key, settings: Settings) -> Plan {
    let mut plan = Plan::default();
    // The slices of a Service that has gone are the garbage collector's.
    let Some(service) = cluster.service(key) else {
        return plan;
    };
    let upstreams = cluster.slices(key, Manager::Pods);
    let trimtabs = cluster.slices(key, Manager::Trimtab);
    let follows_policy = cluster.follows_policy(service);
    let service = &if follows_policy {
        service.under_policy()
    } else {
        Cow::Borrowed(&**service)
    };
    let publish = |members: &Members, origin, existing: &[&Arc<Slice>], plan: &mut Plan| {
        publish(
            cluster,
            service,
            members,
            origin,
            existing,
            settings.slice_size,
            plan,
        );
    };
    let retire_upstreams = |reason, plan: &mut Plan| {
        if !service.deleting {
            plan.hinges_on_service |= !upstreams.is_empty();
            plan.delete_slices(&upstreams, reason);
        }
    };
    if follows_policy {
        note_policy(cluster, service, &mut plan);
        if let Some(routing) = cluster.policies.routing(key) {
            // The first slice that is left empty takes the new endpoints, in the same write that drops the old.
            let mut existing = trimtabs;
            existing.sort_by_key(|slice| !slice.endpoints.iter().any(Endpoint::is_ready));
            publish(
                &Members::routed(routing),
                Origin::Policy(routing, cluster.selector_behind_policy(service)),
                &existing,
                &mut plan,
            );
            retire_upstreams("the Service follows its EndpointPolicy", &mut plan);
        }
        return plan;
    }
    let fault = cluster.selector_fault(key);
    if let Some(fault) = fault {
        note_fault(key, fault, &mut plan);
    }
    match (&service.source, cluster.selector_of(service)) {
        (PodSource::None, _) if fault.is_none() => {
            plan.hinges_on_service |= !trimtabs.is_empty();
            plan.delete_slices(
                &trimtabs,
                "the Service has neither a selector annotation nor an EndpointPolicy",
            );
            if settings.scope == Scope::All
                && upstreams.iter().any(|slice| !slice.endpoints.is_empty())
            {
                plan.note(Reason::StaleEndpointSlices, left_over(&upstreams));
            }
        }
        (_, None) => {}
        (PodSource::Annotation(_) | PodSource::Broken(_) | PodSource::None, Some(selector)) => {
            let members = Members::selected(cluster, service, selector);
            publish(&members, Origin::Selector(selector), &trimtabs, &mut plan);
            retire_upstreams(
                "it froze when the Service's selector moved to the annotation",
                &mut plan,
            );
        }
        (PodSource::Spec(_), _)
            if settings.scope == Scope::Annotated && !service.adopting && trimtabs.is_empty() => {}
        (PodSource::Spec(_), Some(selector)) => {
            let members = Members::selected(cluster, service, selector);
            if settings.scope == Scope::All {
                publish(&members, Origin::Upstream, &upstreams, &mut plan);
            }
            if service.adopting
                || has_ready_pod_that_upstream_lacks(&trimtabs, &upstreams, &members)
            {
                publish(&members, Origin::Selector(selector), &trimtabs, &mut plan);
            } else {
                plan.hinges_on_service |= !trimtabs.is_empty();
                plan.delete_slices(&trimtabs, "the Service has a selector again");
            }
        }
    }
    plan
}

fn note_policy(cluster: &Cluster, service: &Service, plan: &mut Plan) {
    if cluster.policies.is_missing(&service.key) {
        plan.note(Reason::PolicyMissing, missing_policy());
    } else if service.labels.has(names::FORGET_POLICY, "true") {
        let message = format!(
            "the Service has the label {}, so deleting its EndpointPolicy ends that at once, and spec.selector may come back. Remove the label to keep the policy",
            names::FORGET_POLICY
        );
        plan.note(Reason::PolicyUnguarded, message);
    }
}

fn note_fault(service: &Key, fault: &SelectorFault, plan: &mut Plan) {
    match fault.cause {
        Cause::Invalid(_) => plan.note(Reason::InvalidSelector, fault.to_string()),
        Cause::Missing => plan.note(
            Reason::SelectorMissing,
            format!(
                "{fault}. Put the annotation back, or run `kubectl trimtab endpoints release {service}`. To have the endpoints deleted, label the Service {}=true",
                names::FORGET_SELECTOR
            ),
        ),
    }
}

/// The warning about slices that outlive a removed selector.
fn left_over(slices: &[&Arc<Slice>]) -> String {
    let names: Vec<_> = slices
        .iter()
        .take(5)
        .map(|slice| &*slice.meta.key.name)
        .collect();
    let more = if slices.len() > names.len() {
        " and more"
    } else {
        ""
    };
    format!(
        "the Service has no selector, but slices from its old one still take traffic and are no longer updated: {}{more}",
        names.join(", ")
    )
}

/// Whether withdrawing `ours` now would leave a ready Pod in no slice.
fn has_ready_pod_that_upstream_lacks(
    ours: &[&Arc<Slice>],
    theirs: &[&Arc<Slice>],
    members: &Members,
) -> bool {
    fn ready<'a>(slices: &[&'a Arc<Slice>]) -> impl Iterator<Item = (&'a Shared<Target>, &'a str)> {
        let endpoints = slices.iter().flat_map(|slice| {
            slice
                .endpoints
                .iter()
                .map(|endpoint| (endpoint, slice.address_type()))
        });
        endpoints
            .filter(|(endpoint, _)| endpoint.is_ready())
            .filter_map(|(it, family)| Some((it.target.as_ref()?, family)))
    }
    if ours.is_empty() {
        return false;
    }
    let selected: HashSet<_> = members.pods.iter().map(|it| &it.pod.target).collect();
    let covered: HashSet<_> = ready(theirs).collect();
    ready(ours).any(|endpoint| selected.contains(endpoint.0) && !covered.contains(&endpoint))
}

fn publish(
    cluster: &Cluster,
    service: &Service,
    members: &Members,
    origin: Origin,
    existing: &[&Arc<Slice>],
    size: usize,
    plan: &mut Plan,
) {
    let (manager, origin) = match origin {
        Origin::Upstream => (Manager::Pods, None),
        own => (Manager::Trimtab, Some(own)),
    };
    let labels = service.labels.with(&[
        (names::HEADLESS, service.headless.then_some("")),
        (names::SERVICE_NAME, Some(&service.key.name)),
        (names::SLICE_MANAGED_BY, Some(manager.label())),
    ]);
    let template = Template {
        cluster,
        service: &service.key,
        owner: service.as_owner(),
        labels,
        annotations: None,
        origin,
        may_create: !service.deleting,
    };
    let (owned, foreign): (Vec<_>, Vec<_>) = existing
        .iter()
        .partition(|slice| slice.meta.is_owned_by(&template.owner));
    let mut resolver = PortResolver::default();
    let mut omitted = OmittedPods::default();
    for &family in &service.families {
        let wanted = wanted(
            cluster,
            service,
            members,
            family,
            &mut resolver,
            &mut omitted,
        );
        plan.tally.endpoints += wanted.values().map(foldhash::HashMap::len).sum::<usize>();
        plan.tally.fewest_slices += wanted
            .values()
            .map(|group| group.len().div_ceil(size))
            .sum::<usize>()
            .max(1);
        let of_family: Vec<_> = owned
            .iter()
            .copied()
            .filter(|slice: &&Arc<Slice>| slice.family == Some(family))
            .collect();
        let mut drafts = packing::pack(wanted, &of_family, &template.labels, size, plan);
        if drafts.is_empty() {
            // A placeholder tells "no endpoints" from "not looked at yet".
            let base = of_family
                .iter()
                .copied()
                .find(|slice| slice.endpoints.is_empty() && slice.ports.is_empty());
            drafts.push(Draft {
                base,
                ports: Ports::default(),
                endpoints: Vec::new(),
                dirty: true,
            });
        }
        hints::apply(
            service.distribution,
            family,
            cluster.capacity(),
            &mut drafts,
            plan,
        );
        template.add_changes(family, drafts, &of_family, plan);
    }
    omitted.report(plan);
    let of_no_family = |slice: &&Arc<Slice>| {
        slice
            .family
            .is_none_or(|family| !service.families.contains(&family))
    };
    plan.delete_slices(
        &owned.into_iter().filter(of_no_family).collect::<Vec<_>>(),
        "the Service does not have its IP family",
    );
    // Our Service may be the older of the two.
    plan.hinges_on_service |= !foreign.is_empty();
    plan.delete_slices(&foreign, "it belongs to an earlier Service of this name");
}

fn wanted<'a>(
    cluster: &Cluster,
    service: &Service,
    members: &Members<'a>,
    family: Family,
    resolver: &mut PortResolver<'a>,
    omitted: &mut OmittedPods<'a>,
) -> Wanted {
    let mut wanted = Wanted::new();
    let mut add = |ports: &Ports, endpoint: Endpoint| {
        let group = wanted.entry(ports.clone()).or_default();
        group.insert(packing::identity(&endpoint), endpoint);
    };
    let node_named = cluster.nodes();
    for &member in &members.pods {
        let node = member.pod.node.as_ref().and_then(&node_named);
        match membership::endpoint(service, member, node, family) {
            Ok(endpoint) => add(resolver.ports(service, member.pod), endpoint),
            Err(absence) => omitted.add(member.pod, absence),
        }
    }
    for host in members
        .hosts
        .iter()
        .filter(|it| Family::of(it.ip) == family)
    {
        add(&host.ports, membership::host_endpoint(host));
    }
    wanted
}
