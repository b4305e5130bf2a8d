//! Each Service's policy: the one that is declared, the one that was last in force, and what that has chosen.

use std::sync::Arc;

use foldhash::HashMap;
use trimtab_common::{Cache, Delta, Key, watch::Event};

use super::{
    Pod,
    last_policy::LastPolicy,
    pod_index::SelectorIndex,
    policy::{Policy, Rules},
    routing::Routing,
};

pub struct PolicyStore {
    declared: Cache<Policy>,
    last: HashMap<Key, LastPolicy>,
    routings: HashMap<Key, Routing>,
    selectors: SelectorIndex,
}

impl Default for PolicyStore {
    fn default() -> Self {
        Self {
            declared: Cache::new(|policy| policy.key.clone()),
            last: HashMap::default(),
            routings: HashMap::default(),
            selectors: SelectorIndex::default(),
        }
    }
}

impl PolicyStore {
    pub(super) fn apply(&mut self, event: Event<Policy>) -> Vec<Delta<Policy>> {
        let deltas = self.declared.apply(event);
        for policy in deltas.iter().filter_map(|delta| delta.both().next()) {
            self.index(&policy.key);
        }
        deltas
    }

    pub(super) fn set_last(&mut self, service: &Key, last: Option<LastPolicy>) {
        if self.last.get(service) != last.as_ref() {
            match last {
                Some(last) => self.last.insert(service.clone(), last),
                None => self.last.remove(service),
            };
            self.index(service);
        }
    }

    /// None leaves the Service's endpoints as they are, or to its selector annotation.
    pub fn set_routing(&mut self, service: &Key, routing: Option<Routing>) {
        match routing {
            Some(routing) => self.routings.insert(service.clone(), routing),
            None => self.routings.remove(service),
        };
    }

    fn index(&mut self, service: &Key) {
        self.selectors.remove(service);
        if self.has_lost_rules(service) {
            return self.selectors.add_namespace(service);
        }
        let versions: Vec<_> = self.versions(service).cloned().collect();
        for rules in versions.iter().flat_map(|it| it.pod_rules()) {
            self.selectors.add(service, &rules.selector);
        }
    }

    fn versions(&self, service: &Key) -> impl Iterator<Item = &Arc<Rules>> {
        let declared = self.declared(service).and_then(|it| it.valid_rules());
        let last = self.last(service).and_then(|it| it.rules.as_ref());
        declared.into_iter().chain(last)
    }

    /// Whether a policy binds the Service, and there is no telling which Pods it selects.
    fn has_lost_rules(&self, service: &Key) -> bool {
        self.binds(service) && self.versions(service).next().is_none()
    }

    pub fn declared(&self, service: &Key) -> Option<&Arc<Policy>> {
        self.declared.get(service)
    }

    pub fn last(&self, service: &Key) -> Option<&LastPolicy> {
        self.last.get(service)
    }

    pub fn routing(&self, service: &Key) -> Option<&Routing> {
        self.routings.get(service)
    }

    /// Whether a policy has been in force for the Service, and nobody has ended that.
    pub fn binds(&self, service: &Key) -> bool {
        self.last.contains_key(service)
            || self.declared(service).is_some_and(|it| it.is_activated())
    }

    /// Whether the Service has a policy, declared or deleted.
    pub fn concern(&self, service: &Key) -> bool {
        self.last.contains_key(service) || self.declared(service).is_some()
    }

    /// Whether a policy is in force although its resource has gone.
    pub fn is_missing(&self, service: &Key) -> bool {
        self.last.contains_key(service) && self.declared(service).is_none()
    }

    /// Each name that [`Self::concern`] is true of, once.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        let missing = self.last.keys().filter(|it| self.is_missing(it));
        self.declared.keys().chain(missing)
    }

    /// The Services whose policies may publish `pod`, some perhaps twice.
    pub fn selecting<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Key> {
        self.selectors.candidates(pod).filter(|service| {
            let mut rules = self.versions(service).flat_map(|it| it.pod_rules());
            rules.any(|it| it.selector.matches(&pod.labels)) || self.has_lost_rules(service)
        })
    }
}
