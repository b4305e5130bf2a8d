//! Everything that has been observed, indexed so that no lookup scans a namespace.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use trimtab_common::{Cache, Delta, Key, Text, watch::Event};

use super::{
    Distribution, Endpoints, Manager, Node, Pod, PodSource, Selector, Service, Slice,
    last_policy::LastPolicy,
    names,
    order::Order,
    pod_index::{PodIndexKey, SelectorIndex, cheapest_index_keys, pod_index_keys},
    policy::Policy,
    policy_store::PolicyStore,
    selector_fault::SelectorFault,
};

/// The observed cluster. Each `apply_*` method returns what really changed.
pub struct Cluster {
    services: Cache<Service, WantsAutoHints>,
    pods: Cache<Pod, PodIndexKey>,
    nodes: Cache<Node, HasFault>,
    endpoints: Cache<Endpoints>,
    slices: Cache<Slice, (Key, Option<Manager>)>,
    selectors: SelectorIndex,
    selector_faults: HashMap<Key, SelectorFault>,
    capacity: Capacity,
    /// The Nodes whose Pods the outage guard keeps.
    guarded_nodes: HashSet<Text>,
    /// The Nodes whose Pods the Node check withdraws.
    silent_nodes: HashSet<Text>,
    pub(crate) policies: PolicyStore,
    /// How the cluster's release orders an Endpoints.
    pub order: Order,
}

#[derive(PartialEq, Eq, Hash)]
struct WantsAutoHints;

#[derive(PartialEq, Eq, Hash)]
struct HasFault;

/// The CPU of the Nodes that count for topology hints.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capacity {
    /// Millicores in each zone.
    pub zones: BTreeMap<Text, u64>,
    /// Nodes that lack a zone or CPU.
    pub incomplete_nodes: usize,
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
            nodes: Cache::indexed(
                |node| Key::global(&node.name),
                |node| Vec::from_iter(node.fault.map(|_| HasFault)),
            ),
            endpoints: Cache::new(|endpoints| endpoints.meta.key.clone()),
            slices: Cache::indexed(
                |slice| slice.meta.key.clone(),
                |slice| Vec::from_iter(slice.service().map(|it| (it, slice.manager()))),
            ),
            selectors: SelectorIndex::default(),
            selector_faults: HashMap::default(),
            capacity: Capacity::default(),
            guarded_nodes: HashSet::default(),
            silent_nodes: HashSet::default(),
            policies: PolicyStore::default(),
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
                } else {
                    self.policies.set_last(&old.key, None);
                    self.policies.set_routing(&old.key, None);
                }
                self.selectors.remove(&old.key);
                self.selector_faults.remove(&old.key);
            }
            let Some(new) = new else { continue };
            self.update_last_policy(&new.key);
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

    pub(crate) fn apply_policy(&mut self, event: Event<Policy>) -> Vec<Delta<Policy>> {
        let deltas = without_no_ops(self.policies.apply(event));
        for policy in deltas.iter().filter_map(|delta| delta.both().next()) {
            self.update_last_policy(&policy.key);
        }
        deltas
    }

    fn update_last_policy(&mut self, key: &Key) {
        let is_forgotten = |service: &Service| {
            service.labels.has(names::FORGET_POLICY, "true")
                && self.policies.declared(key).is_none()
        };
        let service = self
            .service(key)
            .filter(|it| it.can_have_policy() && !is_forgotten(it));
        let last = service.and_then(|service| {
            LastPolicy::of(
                service,
                &self.slices(key, Manager::Trimtab),
                self.endpoints(key).map(|it| &**it),
                self.policies.last(key),
            )
        });
        self.policies.set_last(key, last);
    }

    /// Returns the Nodes for which that is a change.
    pub(crate) fn set_guarded_nodes(&mut self, nodes: HashSet<Text>) -> Vec<Text> {
        replace_set(&mut self.guarded_nodes, nodes)
    }

    /// Returns the Nodes for which that is a change.
    pub(crate) fn set_silent_nodes(&mut self, nodes: HashSet<Text>) -> Vec<Text> {
        replace_set(&mut self.silent_nodes, nodes)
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
            self.update_last_policy(&endpoints.meta.key);
        }
        deltas
    }

    /// Takes in an EndpointSlice event.
    pub fn apply_slice(&mut self, event: Event<Slice>) -> Vec<Delta<Slice>> {
        let deltas = without_no_ops(self.slices.apply(event));
        for slice in deltas.iter().flat_map(Delta::both) {
            if let Some((service, Manager::Trimtab)) = slice.kept_for() {
                self.update_selector_fault(&service, None);
                self.update_last_policy(&service);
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

    /// The selector that the Service would go back to if its policy ended.
    pub(crate) fn selector_behind_policy<'a>(
        &'a self,
        service: &'a Service,
    ) -> Option<&'a Selector> {
        let last_good = || self.selector_faults.get(&service.key)?.last_good.as_ref();
        service.selector().or_else(last_good)
    }

    pub(crate) fn selector_fault(&self, service: &Key) -> Option<&SelectorFault> {
        // A policy wins over the annotation, so what is wrong with that does not matter.
        self.selector_faults.get(service).filter(|_| {
            self.service(service)
                .is_none_or(|it| !self.follows_policy(it))
        })
    }

    /// Whether a policy is in force for the Service, or has just been found fit to be.
    pub(crate) fn follows_policy(&self, service: &Service) -> bool {
        let key = &service.key;
        let has_passed_trial =
            || self.policies.declared(key).is_some() && self.policies.routing(key).is_some();
        service.can_have_policy() && (self.policies.binds(key) || has_passed_trial())
    }

    /// Whether a policy has published for the Service, and is still in force.
    pub(crate) fn is_bound_by_policy(&self, service: &Service) -> bool {
        service.can_have_policy() && self.policies.binds(&service.key)
    }

    /// The Services that nobody else would keep right, under either value of `--services`.
    pub(crate) fn dependents(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.services.all().filter(|service| {
            let is_annotated = matches!(service.source, PodSource::Annotation(_));
            let own_slices = (service.key.clone(), Some(Manager::Trimtab));
            (is_annotated && !service.external_name)
                || self.is_bound_by_policy(service)
                || self.slices.count(&own_slices) > 0
        })
    }

    pub(crate) fn all_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.all()
    }

    pub(crate) fn faulty_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.find(&HasFault)
    }

    pub(crate) fn is_faulty(&self, node: &Text) -> bool {
        self.nodes()(node).is_some_and(|node| node.fault.is_some())
    }

    pub(crate) fn count_nodes(&self) -> usize {
        self.nodes.keys().len()
    }

    /// Whether the outage guard covers the Pod's Node. It never covers a Pod that is being deleted.
    pub(crate) fn is_guarded(&self, pod: &Pod) -> bool {
        !pod.terminating
            && pod
                .node
                .as_ref()
                .is_some_and(|node| self.guarded_nodes.contains(node))
    }

    pub(crate) fn silent_nodes(&self) -> &HashSet<Text> {
        &self.silent_nodes
    }

    /// Whether the Node check has found the Pod's Node silent. The outage guard overrules that.
    pub(crate) fn is_on_silent_node(&self, pod: &Pod) -> bool {
        pod.node.as_ref().is_some_and(|node| {
            self.silent_nodes.contains(node) && !self.guarded_nodes.contains(node)
        })
    }

    /// The Pod's condition, unless the outage guard overrules it.
    pub(crate) fn is_ready(&self, pod: &Pod) -> bool {
        pod.ready || (self.is_guarded(pod) && pod.health.passes())
    }

    pub(crate) fn count_selector_faults(&self) -> usize {
        self.selector_faults
            .keys()
            .filter_map(|key| self.selector_fault(key))
            .count()
    }

    /// Every slice that kube-proxy would merge for a Service, whoever keeps it.
    pub(crate) fn all_slices_of(&self, service: &Key) -> impl Iterator<Item = &Slice> {
        let managers = [Manager::Pods, Manager::Mirror, Manager::Trimtab].map(Some);
        managers
            .into_iter()
            .chain([None])
            .flat_map(|manager| self.slices.find(&(service.clone(), manager)))
            .map(|slice| &**slice)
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
            .find(&(service.clone(), Some(manager)))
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
        self.selectors
            .candidates(pod)
            .filter_map(|key| self.service(key))
    }

    /// The Services whose hints follow the zones' CPU.
    pub fn services_with_auto_hints(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.services.find(&WantsAutoHints)
    }

    /// Every name under which there is a Service, a policy, an Endpoints or a mirrored slice.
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
            .chain(self.policies.keys())
            .cloned()
            .chain(mirrored.map(|(key, _)| key));
        keys.collect::<HashSet<_>>().into_iter().collect()
    }
}

fn replace_set(old: &mut HashSet<Text>, new: HashSet<Text>) -> Vec<Text> {
    let changed = new.symmetric_difference(old).cloned().collect();
    *old = new;
    changed
}

fn without_no_ops<T: PartialEq>(mut deltas: Vec<Delta<T>>) -> Vec<Delta<T>> {
    deltas.retain(|delta| delta.old != delta.new);
    deltas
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
