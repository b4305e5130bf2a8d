//! What a Service's slices list now. They are the record of a policy's last choice, which so outlasts a restart.

use std::{collections::BTreeMap, net::IpAddr};

use foldhash::HashSet;
use trimtab_common::Text;

use crate::model::{
    Cluster, Endpoints, Manager, Pod, Ports, Service, Shared, Target,
    routing::{RoutedHost, RoutedPod, Routing},
};

#[derive(Clone, Default)]
pub struct Published<'a> {
    /// None if no policy has written them.
    pub backend: Option<&'a Text>,
    pub ready_pods: HashSet<&'a Shared<Target>>,
    listed_pods: HashSet<&'a Shared<Target>>,
    /// Terminating Pods that still serve. Proxies turn to them when no Pod is ready.
    departing_pods: HashSet<&'a Shared<Target>>,
    pub hosts: BTreeMap<IpAddr, RoutedHost>,
    /// The Pods of the last choice, whose slice somebody may have deleted.
    chosen_pods: HashSet<&'a Shared<Target>>,
}

impl<'a> Published<'a> {
    /// Upstream's slices count too, so that a new policy keeps what takes traffic already.
    pub fn of(cluster: &'a Cluster, service: &Service) -> Self {
        let last_choice = Self::last_choice(cluster, service);
        let owner = service.as_owner();
        let slices =
            [Manager::Trimtab, Manager::Pods].map(|manager| cluster.slices(&service.key, manager));
        let mut own = slices
            .into_iter()
            .flatten()
            .filter(|it| it.meta.is_owned_by(&owner))
            .peekable();
        if own.peek().is_none() {
            return last_choice;
        }
        let mut published = Self {
            chosen_pods: last_choice.ready_pods,
            ..Self::default()
        };
        for slice in own {
            published.backend = published.backend.or(slice.meta.backend());
            for endpoint in &slice.endpoints {
                // Under `publishNotReadyAddresses` only `serving` tells.
                let ready = endpoint.is_ready() && endpoint.conditions.serving != Some(false);
                if !ready && endpoint.conditions.serving == Some(true) {
                    published.departing_pods.extend(&endpoint.target);
                }
                for address in &endpoint.addresses {
                    published.add(endpoint.target.as_ref(), address, &slice.ports, ready);
                }
            }
        }
        published
    }

    /// From memory, or after a restart from the Endpoints.
    fn last_choice(cluster: &'a Cluster, service: &Service) -> Self {
        let key = &service.key;
        match (cluster.policies.routing(key), cluster.endpoints(key)) {
            _ if !cluster.policies.binds(key) => Self::default(),
            (Some(routing), _) => Self::routed(routing),
            (None, Some(it)) if it.is_trimtabs() && it.meta.backend().is_some() => Self::listed(it),
            (None, _) => Self::default(),
        }
    }

    fn routed(routing: &'a Routing) -> Self {
        let ready = routing.pods.iter().filter(|it| it.takes_traffic());
        let departing = routing
            .pods
            .iter()
            .filter(|it| it.ready && it.pod.terminating);
        Self {
            backend: Some(&routing.backend),
            ready_pods: ready.map(|it| &it.pod.target).collect(),
            listed_pods: routing.pods.iter().map(|it| &it.pod.target).collect(),
            departing_pods: departing.map(|it| &it.pod.target).collect(),
            hosts: routing.hosts.iter().map(|it| (it.ip, it.clone())).collect(),
            chosen_pods: HashSet::default(),
        }
    }

    fn listed(endpoints: &'a Endpoints) -> Self {
        let mut published = Self {
            backend: endpoints.meta.backend(),
            ..Self::default()
        };
        for subset in &endpoints.subsets {
            for (address, ready) in subset.addresses() {
                published.add(address.target.as_ref(), &address.ip, &subset.ports, ready);
            }
        }
        published
    }

    fn add(&mut self, pod: Option<&'a Shared<Target>>, address: &str, ports: &Ports, ready: bool) {
        if let Some(pod) = pod {
            self.listed_pods.insert(pod);
            self.ready_pods.extend(Some(pod).filter(|_| ready));
        } else if let Ok(ip) = address.parse() {
            let ports = ports.clone();
            self.hosts.insert(ip, RoutedHost { ip, ports, ready });
        }
    }

    pub fn has_ready(&self, pod: &Pod) -> bool {
        self.ready_pods.contains(&pod.target)
    }

    pub fn has_serving(&self, pod: &Pod) -> bool {
        self.has_ready(pod) || self.departing_pods.contains(&pod.target)
    }

    pub fn lists(&self, pod: &Pod) -> bool {
        self.listed_pods.contains(&pod.target)
    }

    pub fn was_chosen(&self, pod: &Pod) -> bool {
        self.chosen_pods.contains(&pod.target)
    }

    pub fn has_ready_host(&self, ip: IpAddr) -> bool {
        self.hosts.get(&ip).is_some_and(|it| it.ready)
    }

    /// Whether the backend or the hosts differ from those of `routing`.
    pub fn has_other_hosts_than(&self, routing: &Routing) -> bool {
        let is_listed = |host: &RoutedHost| self.hosts.get(&host.ip) == Some(host);
        self.backend != Some(&routing.backend)
            || self.hosts.len() != routing.hosts.len()
            || !routing.hosts.iter().all(is_listed)
    }

    pub fn has_other_pods_than(&self, routing: &Routing) -> bool {
        Published::routed(routing).ready_pods != self.ready_pods
    }

    /// For when no choice can be made. Nothing is added, and a Pod that has gone or no longer `serves` is withdrawn.
    /// None if no policy has published anything.
    pub(super) fn remainder(
        &self,
        cluster: &Cluster,
        service: &Service,
        serves: impl Fn(&Pod) -> bool,
        is_allowed: impl Fn(IpAddr) -> bool,
    ) -> Option<Routing> {
        let present = self.listed_pods.iter().filter_map(|&target| {
            let pod = cluster.pod(&service.key.sibling(target.name.as_ref()?))?;
            Some(pod).filter(|pod| pod.target == *target)
        });
        let mut pods: Vec<_> = present
            .map(|pod| RoutedPod {
                pod: pod.clone(),
                ready: serves(pod) && (self.has_ready(pod) || pod.terminating),
            })
            .collect();
        pods.sort_by(|a, b| a.pod.key.cmp(&b.pod.key));
        let hosts = self.hosts.values().filter(|it| is_allowed(it.ip));
        Some(Routing {
            spec: None,
            backend: self.backend?.clone(),
            pods,
            hosts: hosts.cloned().collect(),
        })
    }
}
