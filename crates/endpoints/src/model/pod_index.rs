//! Finds the Pods of a selector, and the Services of a Pod, without a scan of the namespace.

use foldhash::{HashMap, HashSet};
use trimtab_common::{Key, Text};

use super::{Pod, Selector};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum PodIndexKey {
    Namespace(Text),
    /// Namespace, key, value.
    Label(Text, Text, Text),
    Node(Text),
}

/// Finds the Services that may select a Pod. Every Pod that a Service selects has one of that Service's index keys.
#[derive(Default)]
pub struct SelectorIndex {
    services: HashMap<PodIndexKey, HashSet<Key>>,
    index_keys: HashMap<Key, Vec<PodIndexKey>>,
}

pub fn pod_index_keys(pod: &Pod) -> Vec<PodIndexKey> {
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
pub fn cheapest_index_keys(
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
    pub fn add(&mut self, service: &Key, selector: &Selector) {
        let index_keys = cheapest_index_keys(&service.namespace, selector, |index_key| {
            self.services.get(index_key).map_or(0, HashSet::len)
        });
        self.insert(service, index_keys);
    }

    /// For a Service that may select any Pod of its namespace.
    pub fn add_namespace(&mut self, service: &Key) {
        self.insert(
            service,
            vec![PodIndexKey::Namespace(service.namespace.clone())],
        );
    }

    fn insert(&mut self, service: &Key, index_keys: Vec<PodIndexKey>) {
        for index_key in &index_keys {
            self.services
                .entry(index_key.clone())
                .or_default()
                .insert(service.clone());
        }
        match self.index_keys.get_mut(service) {
            Some(known) => known.extend(index_keys),
            None => drop(self.index_keys.insert(service.clone(), index_keys)),
        }
    }

    /// The Services whose selectors need be tried on `pod`. One with several selectors may occur more than once.
    pub fn candidates(&self, pod: &Pod) -> impl Iterator<Item = &Key> + use<'_> {
        let index_keys = if self.services.is_empty() {
            Vec::new()
        } else {
            pod_index_keys(pod)
        };
        index_keys
            .into_iter()
            .filter_map(|index_key| self.services.get(&index_key))
            .flatten()
    }

    pub fn remove(&mut self, service: &Key) {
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
