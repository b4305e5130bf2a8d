//! Everything that has been observed, indexed so that no lookup scans a namespace.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use trimtab_common::{Cache, Delta, Key, Text, watch::Event};

use super::{
    Distribution, Endpoints, Manager, Node, Pod, Selector, Service, Slice, names, order::Order,
    selector_fault::SelectorFault,
};

/// The observed cluster. It changes only through the `apply_*` methods, which return what really changed.
pub struct Cluster {
    services: Cache<Service, WantsAutoHints>,
    pods: Cache<Pod, PodIndexKey>,
    nodes: Cache<Node>,
    endpoints: Cache<Endpoints>,
    slices: Cache<Slice, (Key, Manager)>,
    selectors: SelectorIndex,
    selector_faults: HashMap<Key, SelectorFault>,
    capacity: Capacity,
    /// How the cluster's release orders an Endpoints.
    pub order: Order,
}

#[derive(PartialEq, Eq, Hash)]
struct WantsAutoHints;

#[derive(Clone, PartialEq, Eq, Hash)]
enum PodIndexKey {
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

/// Finds the Services that may select a Pod. Every Pod that a Service selects has one of that Service's index keys.
#[derive(Default)]
struct SelectorIndex {
    services: HashMap<PodIndexKey, HashSet<Key>>,
    index_keys: HashMap<Key, Vec<PodIndexKey>>,
}

impl Default for Cluster {
    fn default() -> Self {
        let auto = |service: &Service| match service.distribution {
            Distribution::Auto => vec![WantsAutoHints],
            _ => Vec::new(),
        };
        Self {
            services: Cache::indexed(|service| service.key.clone(), auto),
            pods: Cache::indexed(|pod| pod.key.clone(), pod_index_keys),
            nodes: Cache::new(|node| Key::global(&node.name)),
            endpoints: Cache::new(|endpoints| endpoints.meta.key.clone()),
            slices: Cache::indexed(
                |slice| slice.meta.key.clone(),
                |slice| Vec::from_iter(slice.kept_for()),
            ),
            selectors: SelectorIndex::default(),
            selector_faults: HashMap::default(),
            capacity: Capacity::default(),
            order: Order::default(),
        }
    }
}

impl Cluster {
    /// Takes in a Service event.
    pub fn apply_service(&mut self, event: Event<Service>) -> Vec<Delta<Service>> {
        let deltas = without_no_ops(self.services.apply(event));
        for Delta { old, new } in &deltas {
            let mut previous = None;
            if let Some(old) = old {
                if new.as_ref().is_some_and(|new| new.uid == old.uid) {
                    previous = self.selector_of(old).cloned();
                }
                self.selectors.remove(&old.key);
                self.selector_faults.remove(&old.key);
            }
            let Some(new) = new else { continue };
            match new.selector() {
                Some(selector) => self.selectors.add(&new.key, selector),
                None => self.update_selector_fault(&new.key, previous),
            }
        }
        deltas
    }

    /// For a Service with no selector of its own. `previous` was in force until now, and serves if none is stored.
    fn update_selector_fault(&mut self, key: &Key, previous: Option<Selector>) {
        let Some(service) = self.service(key).filter(|it| it.selector().is_none()) else {
            return;
        };
        let fault = SelectorFault::of(
            service,
            &self.slices(key, Manager::Trimtab),
            self.endpoints(key).map(|it| &**it),
        );
        let known = self.selector_faults.remove(key).and_then(|it| it.last_good);
        self.selectors.remove(key);
        if let Some(mut fault) = fault {
            fault.last_good = fault.last_good.or(previous).or(known);
            if let Some(selector) = &fault.last_good {
                self.selectors.add(key, selector);
            }
            self.selector_faults.insert(key.clone(), fault);
        }
    }

    /// Takes in a Pod event.
    pub fn apply_pod(&mut self, event: Event<Pod>) -> Vec<Delta<Pod>> {
        without_no_ops(self.pods.apply(event))
    }

    /// Takes in a Node event.
    pub fn apply_node(&mut self, event: Event<Node>) -> Vec<Delta<Node>> {
        let deltas = without_no_ops(self.nodes.apply(event));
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
        let deltas = without_no_ops(self.endpoints.apply(event));
        for endpoints in deltas.iter().filter_map(|delta| delta.both().next()) {
            self.update_selector_fault(&endpoints.meta.key, None);
        }
        deltas
    }

    /// Takes in an EndpointSlice event.
    pub fn apply_slice(&mut self, event: Event<Slice>) -> Vec<Delta<Slice>> {
        let deltas = without_no_ops(self.slices.apply(event));
        for slice in deltas.iter().flat_map(Delta::both) {
            if let Some((service, Manager::Trimtab)) = slice.kept_for() {
                self.update_selector_fault(&service, None);
            }
        }
        deltas
    }

    /// The selector in force: the Service's own, or else the last good one.
    pub(crate) fn selector_of<'a>(&'a self, service: &'a Service) -> Option<&'a Selector> {
        service
            .selector()
            .or_else(|| self.selector_fault(&service.key)?.last_good.as_ref())
    }

    pub(crate) fn selector_fault(&self, service: &Key) -> Option<&SelectorFault> {
        self.selector_faults.get(service)
    }

    pub(crate) fn count_selector_faults(&self) -> usize {
        self.selector_faults.len()
    }

    /// Every slice that kube-proxy would merge for a Service, whoever keeps it. It looks at all slices.
    pub(crate) fn all_slices_of<'a>(&'a self, service: &'a Key) -> impl Iterator<Item = &'a Slice> {
        self.slices.all().map(|slice| &**slice).filter(|slice| {
            slice.meta.key.namespace == service.namespace
                && slice.meta.labels.has(names::SERVICE_NAME, &service.name)
        })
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
        let index_keys =
            cheapest_index_keys(namespace, selector, |index_key| self.pods.count(index_key));
        // A Service's Pods share a few sets of labels, so the last verdict nearly always holds.
        let mut last = None;
        let mut matches = |labels| match last {
            Some((known, verdict)) if known == labels => verdict,
            _ => last.insert((labels, selector.matches(labels))).1,
        };
        index_keys
            .iter()
            .flat_map(|index_key| self.pods.find(index_key))
            .map(|pod| &**pod)
            .filter(|&pod| matches(&pod.labels))
            .collect()
    }

    /// Every Pod of `namespace`.
    pub fn pods_in(&self, namespace: &Text) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.find(&PodIndexKey::Namespace(namespace.clone()))
    }

    /// The Pods on a Node.
    pub fn pods_on(&self, node: &Text) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.find(&PodIndexKey::Node(node.clone()))
    }

    /// The Services that select `pod`.
    pub fn services_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Service>> {
        self.candidates(pod).filter(|service| {
            self.selector_of(service)
                .is_some_and(|it| it.matches(&pod.labels))
        })
    }

    /// The few Services whose selectors need be tried on `pod`.
    pub(crate) fn candidates(&self, pod: &Pod) -> impl Iterator<Item = &Arc<Service>> + use<'_> {
        let indexed = pod_index_keys(pod)
            .into_iter()
            .filter_map(|index_key| self.selectors.services.get(&index_key))
            .flatten();
        indexed.filter_map(|key| self.service(key))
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

fn without_no_ops<T: PartialEq>(mut deltas: Vec<Delta<T>>) -> Vec<Delta<T>> {
    deltas.retain(|delta| delta.old != delta.new);
    deltas
}

fn pod_index_keys(pod: &Pod) -> Vec<PodIndexKey> {
    let namespace = &pod.key.namespace;
    let labels = pod
        .labels
        .iter()
        .map(|(key, value)| PodIndexKey::Label(namespace.clone(), key.clone(), value.clone()));
    labels
        .chain([PodIndexKey::Namespace(namespace.clone())])
        .chain(pod.node.clone().map(PodIndexKey::Node))
        .collect()
}

/// Index keys that between them cover all that `selector` matches, each Pod once, at the least total cost.
fn cheapest_index_keys(
    namespace: &Text,
    selector: &Selector,
    cost: impl Fn(&PodIndexKey) -> usize,
) -> Vec<PodIndexKey> {
    let choices = selector.requirements().iter().filter_map(|requirement| {
        let index_key = |value: &Text| {
            PodIndexKey::Label(namespace.clone(), requirement.key.clone(), value.clone())
        };
        Some(
            requirement
                .values()?
                .iter()
                .map(index_key)
                .collect::<Vec<_>>(),
        )
    });
    let cheapest = choices.min_by_key(|index_keys| index_keys.iter().map(&cost).sum::<usize>());
    cheapest.unwrap_or_else(|| vec![PodIndexKey::Namespace(namespace.clone())])
}

impl SelectorIndex {
    /// Picks the label that fewest other Services are indexed by, so that one which they all share (a Helm
    /// release's, say) does not make each Pod event visit them all.
    fn add(&mut self, service: &Key, selector: &Selector) {
        let index_keys = cheapest_index_keys(&service.namespace, selector, |index_key| {
            self.services.get(index_key).map_or(0, HashSet::len)
        });
        for index_key in &index_keys {
            self.services
                .entry(index_key.clone())
                .or_default()
                .insert(service.clone());
        }
        self.index_keys.insert(service.clone(), index_keys);
    }

    fn remove(&mut self, service: &Key) {
        for index_key in self.index_keys.remove(service).unwrap_or_default() {
            if self
                .services
                .get_mut(&index_key)
                .is_some_and(|services| services.remove(service) && services.is_empty())
            {
                self.services.remove(&index_key);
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
