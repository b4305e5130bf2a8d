//! What the watches and the reconcilers share.

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;
use trimtab_common::{Key, Process};

use super::state::State;
use crate::{
    model::owners::Object,
    plan::{
        batching::HeldWrites,
        scope::Scope,
        settings::{Controller, Settings},
        unreadable::{Described, depends_on},
    },
};

#[derive(Clone)]
pub struct Context(Arc<Shared>);

pub struct Shared {
    pub process: Process,
    pub settings: Settings,
    pub state: Arc<Mutex<State>>,
    pub held: Mutex<HeldWrites>,
    /// The value of `State::invalidations` at which the caches were last known to hold every write.
    pub verified: tokio::sync::Mutex<u64>,
}

impl Context {
    pub fn new(process: &Process, settings: Settings) -> Self {
        let scope = Scope {
            filter: settings.watch_filter.clone(),
            beside_manager: false,
        };
        Self(Arc::new(Shared {
            process: process.clone(),
            settings,
            state: Arc::new(Mutex::new(State::new(scope))),
            held: Mutex::default(),
            verified: tokio::sync::Mutex::default(),
        }))
    }

    /// Whether `object`, of the Cluster `cluster_name`, is this process's to reconcile.
    pub fn keeps(&self, state: &State, object: &impl Object, cluster_name: &str) -> bool {
        state.scope.covers(object.meta())
            && !self.depends_on_unreadable(object, cluster_name)
            && !self.leaves_alone(state, &Key::of(object).sibling(cluster_name))
    }

    /// A Cluster that Trimtab cannot run whole is not run in part.
    pub fn leaves_alone(&self, state: &State, cluster: &Key) -> bool {
        self.settings.runs(Controller::Cluster)
            && state.cluster(cluster).is_some_and(|it| {
                state.scope.covers(&it.metadata)
                    && state.obstacle(it, self.settings.webhooks_only).is_some()
            })
    }

    /// Whether `object` must be left as it is until something else can be read.
    pub fn depends_on_unreadable<K: Object>(&self, object: &K, cluster_name: &str) -> bool {
        let kind = K::kind(&());
        let object = Described {
            kind: &kind,
            meta: object.meta(),
        };
        self.process.api().unreadable().iter().any(|other| {
            let other = Described {
                kind: &other.kind.resource().kind,
                meta: &other.metadata,
            };
            depends_on(object, cluster_name, other)
        })
    }
}

impl Deref for Context {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}
