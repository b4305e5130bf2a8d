//! What only the safeguards keep.

use foldhash::{HashMap, HashSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use trimtab_common::{Cache, Key, process::WatchHandle};

use crate::{
    model::{Map, owners, policy::PolicyStatus},
    plan::safeguards::{policy::Policy, queue::Verdicts},
};

pub struct Safeguards {
    pub policies: Cache<Policy>,
    pub namespaces: Cache<Namespace>,
    /// Started by the first policy that selects by namespace.
    pub namespace_watch: Option<WatchHandle>,
    /// None until this leader has planned the queue.
    pub queue: Option<PlannedQueue>,
    /// The policies that have selected one of this process's deployments.
    pub in_use: HashSet<Key>,
}

#[derive(Default)]
pub struct PlannedQueue {
    pub verdicts: Verdicts,
    pub statuses: HashMap<Key, PolicyStatus>,
    /// Something has changed since.
    pub is_outdated: bool,
    /// A policy has, so that no verdict may be used.
    pub has_old_rules: bool,
}

#[derive(Deserialize)]
pub struct Namespace {
    pub metadata: ObjectMeta,
}

impl Default for Safeguards {
    fn default() -> Self {
        Self {
            policies: Cache::new(|it| Key::of(&it.stored)),
            namespaces: Cache::new(|it| owners::key(&it.metadata)),
            namespace_watch: None,
            queue: None,
            in_use: HashSet::default(),
        }
    }
}

impl Safeguards {
    pub fn has_policies(&self) -> bool {
        self.policies.keys().len() > 0
    }

    /// The labels of the namespace of `object`. Every namespace has the one that gives its name.
    pub fn namespace_labels(&self, object: &Key) -> Option<&Map> {
        self.namespaces
            .get(&Key::global(&object.namespace))?
            .metadata
            .labels
            .as_ref()
    }
}

impl Namespace {
    pub fn slim(self) -> Self {
        Self {
            metadata: ObjectMeta {
                name: self.metadata.name,
                labels: self.metadata.labels,
                ..ObjectMeta::default()
            },
        }
    }
}
