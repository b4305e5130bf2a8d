//! Makes sure that the caches hold every write made so far.
//!
//! A key waits for its own writes as a rule. That does not cover a former leader's, nor one whose answer
//! was lost, and counting Machines from a view without those could make one twice.

use std::hash::Hash;

use foldhash::HashMap;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use trimtab_common::{
    Api, ApiError, Cache, Collection, Pass,
    reconciler::Stale,
    watch::{Event, Revision, Source},
};

use super::context::Context;
use crate::model::{Machine, MachineDeployment, MachineSet, owners::Object};

/// Whether a failed write may have taken effect.
fn may_have_landed(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &ApiError| {
        matches!(error, ApiError::Interrupted(_)) || error.code().is_some_and(|code| code >= 500)
    })
}

impl Context {
    pub(super) fn doubt_caches(&self) {
        self.state.lock().doubts += 1;
    }

    /// Runs a reconcile that counts Machines: only on caches that hold every write, and doubting them again if
    /// it loses the answer to one.
    pub(super) async fn with_fresh_caches<T>(
        &self,
        pass: &Pass,
        reconcile: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        self.prove_caches(pass).await?;
        let outcome = reconcile.await;
        if outcome.as_ref().is_err_and(may_have_landed) {
            self.doubt_caches();
        }
        outcome
    }

    /// Returns at once unless something has raised a doubt since the last proof.
    pub(super) async fn prove_caches(&self, pass: &Pass) -> anyhow::Result<()> {
        let mut proven = self.proven.lock().await;
        let doubts = self.state.lock().doubts;
        if *proven == doubts || pass.is_dry_run() {
            return Ok(());
        }
        let deployments = list::<MachineDeployment>(pass.api(), &self.settings.namespace).await?;
        let sets = list::<MachineSet>(pass.api(), &self.settings.namespace).await?;
        let machines = list::<Machine>(pass.api(), &self.settings.namespace).await?;
        for _ in 0..20 {
            let is_proven = {
                let state = self.state.lock();
                has_reached(&state.deployments, &deployments)
                    && has_reached(&state.sets, &sets)
                    && has_reached(&state.machines, &machines)
            };
            if is_proven {
                *proven = doubts;
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        Err(Stale("the API server".into()).into())
    }
}

fn revision(object: &impl Object) -> Revision {
    object
        .resource_version()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

/// Each object's revision by its UID. It decodes as the watch does, so both skip the same unreadable ones.
async fn list<K: Object + DeserializeOwned + 'static>(
    api: &Api,
    namespace: &str,
) -> Result<HashMap<String, Revision>, ApiError> {
    let mut listed = HashMap::default();
    let keep = |event: Event<K>| {
        if let Event::InitApply(object) = event {
            listed.insert(object.uid().unwrap_or_default(), revision(&object));
        }
    };
    Source::objects(Collection::of::<K>().within(namespace))
        .list(api, keep)
        .await
        .map(|()| listed)
}

/// Whether `cache` is as new as the list. Events come in order, so one past the list's newest proves it.
fn has_reached<K: Object, I: Eq + Hash>(
    cache: &Cache<K, I>,
    listed: &HashMap<String, Revision>,
) -> bool {
    let newest_listed = listed.values().copied().max().unwrap_or(0);
    let has_no_ghost = cache.all().all(|object| {
        object
            .meta()
            .uid
            .as_ref()
            .is_some_and(|uid| listed.contains_key(uid))
    });
    has_no_ghost
        && cache
            .all()
            .map(|object| revision(&**object))
            .max()
            .unwrap_or(0)
            >= newest_listed
}
