//! What a Service is to publish, whether a selector or a policy has chosen it.

use crate::model::{
    Cluster, Labels, Pod, Selector, Service, names,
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
        Self {
            pods: pods
                .map(|pod| Member {
                    pod,
                    ready: cluster.is_ready(pod),
                })
                .collect(),
            hosts: &[],
        }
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
