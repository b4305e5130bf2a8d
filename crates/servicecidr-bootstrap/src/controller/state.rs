//! What has been observed, and which keys each watch event concerns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use ipnet::IpNet;
use kube::ResourceExt;
use parking_lot::Mutex;
use trimtab_common::{Cache, Queue, health::Check, watch::Event};

use super::key::ReconcileKey;
use crate::{
    ServiceCIDRPool,
    model::{Address, Addresses, DEFAULT, Node, Range, namespace::SYSTEM_NAMESPACES},
    plan::{bootstrap, growth::AddressSpace, pool_status, pool_status::Readiness},
};

pub struct State {
    pub ranges: Cache<Range>,
    pub addresses: Addresses,
    pub pools: Cache<ServiceCIDRPool>,
    nodes: Cache<Node>,
    /// The system namespaces that exist.
    pub namespaces: BTreeSet<String>,
    /// `--service-cluster-ip-range`
    pub configured_default: Option<Vec<IpNet>>,
    /// The ranges of the default ServiceCIDR as last seen, which the API server may bring back.
    pub last_default: Option<Vec<IpNet>>,
    /// Since when every answer has been that the default is missing.
    pub missing_since: Option<Instant>,
    /// The last message about the default. It is checked ten times a second, and each message is logged once.
    pub last_message: String,
    /// When each deletion was first seen, by the range's name.
    pub deletions: BTreeMap<String, Instant>,
    /// Why the last block of a pool could not be created.
    pub refusals: BTreeMap<String, String>,
    pub metrics_are_stale: bool,
    pub once: bool,
    pub queue: Queue<ReconcileKey>,
    readiness: Check,
    addresses_listed: bool,
}

impl State {
    pub fn new(
        queue: Queue<ReconcileKey>,
        configured_default: Option<Vec<IpNet>>,
        once: bool,
        readiness: Check,
    ) -> Self {
        Self {
            ranges: Cache::new(Range::key),
            addresses: Addresses::default(),
            pools: Cache::default(),
            nodes: Cache::new(|node| node.key.clone()),
            namespaces: BTreeSet::new(),
            configured_default,
            last_default: None,
            missing_since: None,
            last_message: String::new(),
            deletions: BTreeMap::new(),
            refusals: BTreeMap::new(),
            metrics_are_stale: true,
            once,
            queue,
            readiness,
            addresses_listed: false,
        }
    }

    pub fn on_range(&mut self, event: Event<Range>) {
        for delta in self.ranges.apply(event) {
            let Some(name) = delta.both().next().map(|range| range.name.clone()) else {
                continue;
            };
            if name == DEFAULT {
                self.last_default = delta.both().last().map(|range| range.cidrs.clone());
                self.queue.add(ReconcileKey::Default);
            }
            self.queue.add(ReconcileKey::Range(name.as_str().into()));
            if delta
                .new
                .as_ref()
                .is_some_and(|range| range.deleted.is_some())
            {
                self.deletions.entry(name).or_insert_with(Instant::now);
            } else {
                self.deletions.remove(&name);
            }
        }
        self.on_usage_changed();
        self.enqueue_pools();
        self.update_readiness();
    }

    #[expect(
        clippy::needless_pass_by_value,
        reason = "every handler has this shape"
    )]
    pub fn on_address(&mut self, event: Event<Address>) {
        self.addresses.apply(&event);
        if !matches!(event, Event::Init | Event::InitApply(_)) {
            self.addresses_listed = true;
            self.on_usage_changed();
            if self.once {
                self.update_readiness();
            }
        }
    }

    pub fn on_node(&mut self, event: Event<Node>) {
        if self
            .nodes
            .apply(event)
            .iter()
            .any(|delta| delta.old != delta.new)
        {
            self.enqueue_pools();
        }
    }

    pub fn on_pool(&mut self, event: Event<ServiceCIDRPool>) {
        for gone in self
            .pools
            .apply(event)
            .iter()
            .filter(|delta| delta.new.is_none())
            .flat_map(|delta| &delta.old)
        {
            self.refusals.remove(&gone.name_any());
        }
        self.enqueue_pools();
    }

    pub fn on_namespace(&mut self, event: Event<String>) {
        match event {
            Event::Init => self.namespaces.clear(),
            Event::Apply(name) | Event::InitApply(name) if SYSTEM_NAMESPACES.contains(&&*name) => {
                _ = self.namespaces.insert(name);
            }
            Event::Delete(name) if self.namespaces.remove(&name) => {
                self.queue.add(ReconcileKey::Namespaces);
            }
            Event::InitDone => self.queue.add(ReconcileKey::Namespaces),
            _ => return,
        }
        self.update_readiness();
    }

    pub fn all_ranges(&self) -> Vec<&Range> {
        self.ranges.all().map(|range| &**range).collect()
    }

    pub fn with_space<T>(&self, use_it: impl FnOnce(&AddressSpace) -> T) -> T {
        let default = self
            .last_default
            .as_ref()
            .or(self.configured_default.as_ref());
        let reserved = || {
            self.nodes
                .all()
                .flat_map(|node| &node.occupied)
                .chain(default.into_iter().flatten())
                .copied()
                .collect()
        };
        use_it(&AddressSpace {
            ranges: &self.all_ranges(),
            addresses: &self.addresses,
            reserved: &reserved,
        })
    }

    pub fn pool_readiness(&self, pool: &ServiceCIDRPool) -> Readiness {
        self.with_space(|space| {
            pool_status::readiness(pool, space, self.refusals.get(&pool.name_any()))
        })
    }

    /// Notes an answer that the default is missing.
    pub fn note_absence(&mut self) -> bootstrap::Absence {
        bootstrap::Absence {
            was_deleted: self.last_default.is_some()
                || self.ranges.all().next().is_some()
                || !self.addresses.is_empty(),
            lasted: self
                .missing_since
                .get_or_insert_with(Instant::now)
                .elapsed(),
        }
    }

    /// The warning for a default that differs, or differed before it was deleted.
    pub fn mismatch(&self) -> Option<String> {
        bootstrap::mismatch(
            self.last_default.as_ref()?,
            self.configured_default.as_ref()?,
        )
    }

    fn on_usage_changed(&mut self) {
        self.metrics_are_stale = true;
        self.queue.add(ReconcileKey::Growth);
        self.deletions
            .keys()
            .for_each(|name| self.queue.add(ReconcileKey::Range(name.as_str().into())));
    }

    fn enqueue_pools(&mut self) {
        self.metrics_are_stale = true;
        self.queue.add(ReconcileKey::Growth);
        self.pools
            .keys()
            .for_each(|key| self.queue.add(ReconcileKey::Pool(key.name.clone())));
    }

    pub fn update_readiness(&self) {
        let ranges = self.all_ranges();
        let mut problem = bootstrap::unfinished(&ranges, &self.namespaces);
        if self.once && self.addresses_listed {
            problem = problem.or_else(|| bootstrap::no_room(&ranges, &self.addresses));
        }
        // `--once` exits as soon as it is ready, so it stays unready until it has reported a mismatch.
        if self.once {
            problem = problem.or_else(|| self.mismatch().filter(|it| *it != self.last_message));
        }
        self.readiness.report(problem);
    }
}

#[derive(Clone)]
pub(super) struct Context {
    pub state: Arc<Mutex<State>>,
}
