//! What a Service is to publish, whether a selector or a policy has chosen it.

use foldhash::HashSet;
use trimtab_common::Text;

use crate::model::{
    Cluster, Family, Labels, Pod, Selector, Service, names,
    routing::{RoutedHost, Routing},
};

pub struct Members<'a> {
    pub pods: Vec<Member<'a>>,
    pub hosts: &'a [RoutedHost],
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub pod: &'a Pod,
    /// In the place of the Pod's own condition.
    pub ready: bool,
}

/// What an object is made from, which its annotations record.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// `spec.selector`, under upstream's name.
    Upstream,
    Selector(&'a Selector),
    /// With the selector that the Service would go back to.
    Policy(&'a Routing, Option<&'a Selector>),
}

impl<'a> Members<'a> {
    pub fn selected(cluster: &'a Cluster, service: &Service, selector: &Selector) -> Self {
        let pods = cluster.select(&service.key.namespace, selector).into_iter();
        let member = |pod| Member {
            pod,
            ready: cluster.is_ready(pod),
        };
        let mut pods: Vec<_> = pods.map(member).collect();
        if !cluster.silent_nodes().is_empty() {
            withdraw_from_silent_nodes(cluster, service, &mut pods);
        }
        Self { pods, hosts: &[] }
    }

    pub fn routed(routing: &'a Routing) -> Self {
        Self {
            pods: routing
                .pods
                .iter()
                .map(|it| Member {
                    pod: &it.pod,
                    ready: it.ready,
                })
                .collect(),
            hosts: &routing.hosts,
        }
    }
}

/// Withdraws each Pod of a silent Node, unless that would leave a port without a ready endpoint in some IP family.
fn withdraw_from_silent_nodes(cluster: &Cluster, service: &Service, members: &mut [Member]) {
    // The first has asked for its unready Pods. The second sends only a Node's own clients to that Node's Pods.
    if service.publish_not_ready || service.is_internally_local {
        return;
    }
    let is_suspect = |it: &Member| it.ready && cluster.is_on_silent_node(it.pod);
    if !members.iter().any(is_suspect) {
        return;
    }
    let node_named = cluster.nodes();
    let takes_traffic = |it: &&Member| {
        let has_node = it.pod.node.as_ref().and_then(&node_named).is_some();
        it.ready && has_node && !it.pod.terminating && !it.pod.finished
    };
    let others = members
        .iter()
        .filter(|it| !is_suspect(it))
        .filter(takes_traffic);
    let covered: HashSet<_> = others.flat_map(|it| routes(service, it.pod)).collect();
    for member in members.iter_mut().filter(|it| is_suspect(it)) {
        member.ready = !routes(service, member.pod).all(|it| covered.contains(&it));
    }
}

/// Each IP family in which a Pod has an address, alone and with each port of the Service that leads to the Pod.
pub(super) fn routes<'a>(
    service: &'a Service,
    pod: &'a Pod,
) -> impl Iterator<Item = (Family, Option<&'a Text>)> {
    let families = service.families.iter().filter(|&&it| pod.ip(it).is_some());
    families.flat_map(move |&family| {
        let ports = service
            .ports
            .iter()
            .filter(|port| port.number_on(pod).is_some());
        let names = ports.map(|port| Some(&port.name));
        names.chain([None]).map(move |name| (family, name))
    })
}

impl Origin<'_> {
    pub fn record_in(self, annotations: &Labels) -> Labels {
        let (selector, routing) = match self {
            Self::Upstream => (None, None),
            Self::Selector(selector) => (Some(selector.to_string()), None),
            Self::Policy(routing, selector) => (selector.map(ToString::to_string), Some(routing)),
        };
        annotations.with(&[
            (names::LAST_SELECTOR, selector.as_deref()),
            (names::BACKEND, routing.map(|it| &*it.backend)),
            (
                names::LAST_POLICY,
                routing.and_then(|it| it.spec.as_deref()),
            ),
        ])
    }
}
