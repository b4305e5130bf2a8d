//! Everything that has been observed, indexed so that no lookup scans a namespace.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use trimtab_common::{Cache, Delta, Key, Text, watch::Event};

use crate::model::{
    Distribution, Endpoints, Manager, Node, Pod, Selector, Service, Slice, order::Order,
};

/// The observed cluster. It changes only through the `apply_*` methods, which return what really changed.
pub struct Cluster {
    services: Cache<Service, WantsAutoHints>,
    pods: Cache<Pod, PodTerm>,
    nodes: Cache<Node>,
    endpoints: Cache<Endpoints>,
    slices: Cache<Slice, (Key, Manager)>,
    anchors: Anchors,
    capacity: Capacity,
    /// How the cluster's release orders an Endpoints.
    pub order: Order,
}

#[derive(PartialEq, Eq, Hash)]
struct WantsAutoHints;

#[derive(Clone, PartialEq, Eq, Hash)]
enum PodTerm {
    Namespace(Text),
    /// Namespace, key, value.
    Label(Text, Text, Text),
    Node(Text),
}

/// The CPU of the Nodes that count for topology hints.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capacity {
    /// Millicores in each zone.
    pub zones: BTreeMap<Text, u64>,
    /// Nodes that lack a zone or CPU.
    pub incomplete_nodes: usize,
}

/// Files each Service under terms of which every Pod that it selects has one.
#[derive(Default)]
struct Anchors {
    services: HashMap<PodTerm, HashSet<Key>>,
    terms: HashMap<Key, Vec<PodTerm>>,
}

impl Default for Cluster {
    fn default() -> Self {
        let auto = |service: &Service| {
            Vec::from_iter((service.distribution == Distribution::Auto).then_some(WantsAutoHints))
        };
        Self {
            services: Cache::indexed(|service| service.key.clone(), auto),
            pods: Cache::indexed(|pod| pod.key.clone(), pod_terms),
            nodes: Cache::new(|node| Key::global(&node.name)),
            endpoints: Cache::new(|endpoints| endpoints.meta.key.clone()),
            slices: Cache::indexed(
                |slice| slice.meta.key.clone(),
                |slice| Vec::from_iter(slice.kept_for()),
            ),
            anchors: Anchors::default(),
            capacity: Capacity::default(),
            order: Order::default(),
        }
    }
}

impl Cluster {
    /// Takes in a Service event.
    pub fn apply_service(&mut self, event: Event<Service>) -> Vec<Delta<Service>> {
        let deltas = real(self.services.apply(event));
        for delta in &deltas {
            delta
                .old
                .iter()
                .for_each(|old| self.anchors.remove(&old.key));
            delta.new.iter().for_each(|new| self.anchors.add(new));
        }
        deltas
    }

    /// Takes in a Pod event.
    pub fn apply_pod(&mut self, event: Event<Pod>) -> Vec<Delta<Pod>> {
        real(self.pods.apply(event))
    }

    /// Takes in a Node event.
    pub fn apply_node(&mut self, event: Event<Node>) -> Vec<Delta<Node>> {
        let deltas = real(self.nodes.apply(event));
        for delta in &deltas {
            delta
                .old
                .iter()
                .for_each(|old| self.capacity.count(old, -1));
            delta.new.iter().for_each(|new| self.capacity.count(new, 1));
        }
        deltas
    }

    /// Takes in an Endpoints event.
    pub fn apply_endpoints(&mut self, event: Event<Endpoints>) -> Vec<Delta<Endpoints>> {
        real(self.endpoints.apply(event))
    }

    /// Takes in an EndpointSlice event.
    pub fn apply_slice(&mut self, event: Event<Slice>) -> Vec<Delta<Slice>> {
        real(self.slices.apply(event))
    }

    /// One Service.
    pub fn service(&self, key: &Key) -> Option<&Arc<Service>> {
        self.services.get(key)
    }

    /// One Pod.
    pub fn pod(&self, key: &Key) -> Option<&Arc<Pod>> {
        self.pods.get(key)
    }

    /// Looks Nodes up by name.
    pub fn nodes<'a>(&'a self) -> impl Fn(&Text) -> Option<&'a Node> {
        let cluster_scope = Text::default();
        move |name| {
            self.nodes
                .get(&Key {
                    namespace: cluster_scope.clone(),
                    name: name.clone(),
                })
                .map(|node| &**node)
        }
    }

    /// One Endpoints.
    pub fn endpoints(&self, key: &Key) -> Option<&Arc<Endpoints>> {
        self.endpoints.get(key)
    }

    /// One slice, whoever keeps it.
    pub fn slice(&self, key: &Key) -> Option<&Arc<Slice>> {
        self.slices.get(key)
    }

    /// The slices that `manager` keeps for a Service, by name. One that is being deleted counts as gone.
    pub fn slices(&self, service: &Key, manager: Manager) -> Vec<&Arc<Slice>> {
        let mut slices: Vec<_> = self
            .slices
            .find(&(service.clone(), manager))
            .filter(|slice| !slice.meta.deleting)
            .collect();
        slices.sort_by(|a, b| a.meta.key.name.cmp(&b.meta.key.name));
        slices
    }

    /// The CPU in each zone.
    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// The Pods of `namespace` that `selector` matches. Only those with its rarest label are looked at.
    pub fn select(&self, namespace: &Text, selector: &Selector) -> Vec<&Pod> {
        let terms = cheapest_terms(namespace, selector, |term| self.pods.count(term));
        // A Service's Pods share a few sets of labels, so the last verdict nearly always holds.
        let mut last = None;
        let mut matches = |labels| match last {
            Some((known, verdict)) if known == labels => verdict,
            _ => last.insert((labels, selector.matches(labels))).1,
        };
        terms
            .iter()
            .flat_map(|term| self.pods.find(term))
            .map(|pod| &**pod)
            .filter(|&pod| matches(&pod.labels))
            .collect()
    }

    /// Every Pod of `namespace`.
    pub fn pods_in(&self, namespace: &Text) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.find(&PodTerm::Namespace(namespace.clone()))
    }

    /// The Pods on a Node.
    pub fn pods_on(&self, node: &Text) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.find(&PodTerm::Node(node.clone()))
    }

    /// The Services that select `pod`.
    pub fn services_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Service>> {
        self.candidates(pod)
            .filter(|service| service.selector().is_some_and(|it| it.matches(&pod.labels)))
    }

    /// The few Services whose selectors need be tried on `pod`.
    pub(crate) fn candidates(&self, pod: &Pod) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        let anchored = pod_terms(pod)
            .into_iter()
            .filter_map(|term| self.anchors.services.get(&term))
            .flatten();
        anchored.filter_map(|key| self.service(key))
    }

    /// The Services whose hints follow the zones' CPU.
    pub fn services_with_auto_hints(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.services.find(&WantsAutoHints)
    }

    /// Every name under which there is a Service, an Endpoints or a mirrored slice.
    pub fn keys(&self) -> Vec<Key> {
        let mirrored = self
            .slices
            .all()
            .filter_map(|slice| slice.kept_for())
            .filter(|(_, by)| *by == Manager::Mirror);
        let keys = self
            .services
            .keys()
            .chain(self.endpoints.keys())
            .cloned()
            .chain(mirrored.map(|(key, _)| key));
        keys.collect::<HashSet<_>>().into_iter().collect()
    }
}

fn real<T: PartialEq>(mut deltas: Vec<Delta<T>>) -> Vec<Delta<T>> {
    deltas.retain(|delta| delta.old != delta.new);
    deltas
}

fn pod_terms(pod: &Pod) -> Vec<PodTerm> {
    let namespace = &pod.key.namespace;
    let labels = pod
        .labels
        .iter()
        .map(|(key, value)| PodTerm::Label(namespace.clone(), key.clone(), value.clone()));
    labels
        .chain([PodTerm::Namespace(namespace.clone())])
        .chain(pod.node.clone().map(PodTerm::Node))
        .collect()
}

/// Terms that between them cover all that `selector` matches, each Pod once, at the least total cost.
fn cheapest_terms(
    namespace: &Text,
    selector: &Selector,
    cost: impl Fn(&PodTerm) -> usize,
) -> Vec<PodTerm> {
    let choices = selector.requirements().iter().filter_map(|requirement| {
        let term = |value: &Text| {
            PodTerm::Label(namespace.clone(), requirement.key.clone(), value.clone())
        };
        Some(requirement.values()?.iter().map(term).collect::<Vec<_>>())
    });
    let cheapest = choices.min_by_key(|terms| terms.iter().map(&cost).sum::<usize>());
    cheapest.unwrap_or_else(|| vec![PodTerm::Namespace(namespace.clone())])
}

impl Anchors {
    /// Picks the label that fewest other Services hang on, so that one which they all share (a Helm
    /// release's, say) does not make each Pod event visit them all.
    fn add(&mut self, service: &Service) {
        let Some(selector) = service.selector() else {
            return;
        };
        let terms = cheapest_terms(&service.key.namespace, selector, |term| {
            self.services.get(term).map_or(0, HashSet::len)
        });
        for term in &terms {
            self.services
                .entry(term.clone())
                .or_default()
                .insert(service.key.clone());
        }
        self.terms.insert(service.key.clone(), terms);
    }

    fn remove(&mut self, service: &Key) {
        for term in self.terms.remove(service).unwrap_or_default() {
            if self
                .services
                .get_mut(&term)
                .is_some_and(|services| services.remove(service) && services.is_empty())
            {
                self.services.remove(&term);
            }
        }
    }
}

impl Capacity {
    fn count(&mut self, node: &Node, times: i8) {
        match &node.zone {
            _ if !node.counted => {}
            Some(zone) if node.millicores > 0 => {
                let total = self.zones.entry(zone.clone()).or_default();
                *total =
                    total.saturating_add_signed(node.millicores.cast_signed() * i64::from(times));
                self.zones.retain(|_, millicores| *millicores > 0);
            }
            _ => self.incomplete_nodes = self.incomplete_nodes.saturating_add_signed(times.into()),
        }
    }
}
