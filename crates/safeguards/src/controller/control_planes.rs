//! Watches the kinds of control plane that guarded Clusters have. They are known only at run time.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_cluster_api::GroupKind;
use trimtab_common::{
    Cache, Collection, Process,
    process::WatchHandle,
    watch::{Event, Source},
};

use super::state::{ControlPlanes, Index, State};
use crate::model::ControlPlane;

/// How soon a kind that is not served is looked for again.
pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Watches {
    kinds: Mutex<HashMap<GroupKind, Watch>>,
    /// Held until a new watch has listed, so that nothing is decided without it.
    starting: tokio::sync::Mutex<()>,
}

enum Watch {
    Running(WatchHandle),
    NotServed { seen: Instant },
}

impl Watches {
    /// The kinds that the Clusters which are about to be observed need, and that have no watch.
    pub fn missing(&self, state: &Mutex<State>) -> HashSet<GroupKind> {
        let wanted: HashSet<_> = {
            let state = state.lock();
            let clusters = state
                .changed_clusters
                .iter()
                .filter_map(|it| state.clusters.get(it));
            clusters
                .filter_map(|it| Some(it.control_plane.as_ref()?.group_kind()))
                .collect()
        };
        wanted
            .into_iter()
            .filter(|it| self.is_missing(it))
            .collect()
    }

    fn is_missing(&self, kind: &GroupKind) -> bool {
        match self.kinds.lock().get(kind) {
            Some(Watch::Running(_)) => false,
            Some(Watch::NotServed { seen }) => seen.elapsed() >= LOOK_AGAIN,
            None => true,
        }
    }

    /// Returns once the watch has listed, or has failed to.
    pub async fn start(
        &self,
        process: &Process,
        state: &Arc<Mutex<State>>,
        kind: GroupKind,
        collection: Option<Collection>,
    ) {
        let _one_at_a_time = self.starting.lock().await;
        if !self.is_missing(&kind) {
            return;
        }
        let control_planes = ControlPlanes {
            cache: Cache::new(|it| it.meta.key.clone()),
            problem: Some(format!("the kind {} is not served", kind.kind)),
        };
        state
            .lock()
            .control_planes
            .insert(kind.clone(), control_planes);
        let watch = match collection {
            Some(collection) => {
                let (state, kind) = (state.clone(), kind.clone());
                let handle = move |event| on_event(&mut state.lock(), &kind, event);
                let watch = process.watch_while_held(
                    process.api(),
                    Source::json(collection, |it| it),
                    handle,
                );
                let mut status = watch.status().clone();
                let _ = status
                    .wait_for(|it| it.synced || it.problem.is_some())
                    .await;
                Watch::Running(watch)
            }
            None => Watch::NotServed {
                seen: Instant::now(),
            },
        };
        self.kinds.lock().insert(kind, watch);
        self.review(&mut state.lock());
    }

    /// Notes the watches that fail, or work again.
    pub fn review(&self, state: &mut State) {
        for (kind, watch) in &*self.kinds.lock() {
            let (Watch::Running(watch), Some(own)) = (watch, state.control_planes.get_mut(kind))
            else {
                continue;
            };
            let problem = watch.status().borrow().problem.clone();
            if own.problem != problem {
                own.problem = problem;
                state.touch_all();
            }
        }
    }
}

fn on_event(state: &mut State, kind: &GroupKind, event: Event<ControlPlane>) {
    let own = state.control_planes.get_mut(kind);
    for delta in own.map(|it| it.cache.apply(event)).unwrap_or_default() {
        if let Some(object) = delta.both().next() {
            state.touch_clusters(&Index::ControlPlane(object.meta.key.clone()));
        }
    }
}
