//! Makes sure that the caches hold every write made so far.
//!
//! A key waits for its own writes as a rule. That does not cover a former leader's, nor one whose answer
//! was lost, and counting Machines from a view without those could make one twice.

use std::hash::Hash;

use foldhash::HashMap;
use kube::api::ObjectMeta;
use serde::Deserialize;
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
                has_reached(pass.api(), &state.deployments, &deployments)
                    && has_reached(pass.api(), &state.sets, &sets)
                    && has_reached(pass.api(), &state.machines, &machines)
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

fn revision(meta: &ObjectMeta) -> Revision {
    meta.resource_version
        .as_ref()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

#[derive(Deserialize)]
struct Listed {
    metadata: ObjectMeta,
}

/// Each object's revision by its UID, whether or not the rest of it can be read.
async fn list<K: Object>(
    api: &Api,
    namespace: &str,
) -> Result<HashMap<String, Revision>, ApiError> {
    let mut listed = HashMap::default();
    let keep = |event: Event<Listed>| {
        if let Event::InitApply(Listed { metadata }) = event {
            listed.insert(
                metadata.uid.clone().unwrap_or_default(),
                revision(&metadata),
            );
        }
    };
    Source::json(Collection::of::<K>().within(namespace), |it: Listed| it)
        .list(api, keep)
        .await
        .map(|()| listed)
}

/// Whether `cache` is as new as the list. Events come in order, so one past the list's newest proves it.
fn has_reached<K: Object, I: Eq + Hash>(
    api: &Api,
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
    let set_aside = api.unreadable();
    let set_aside = set_aside
        .iter()
        .filter(|it| it.kind.resource().kind == K::kind(&()))
        .map(|it| &it.metadata);
    let newest_seen = cache
        .all()
        .map(|object| object.meta())
        .chain(set_aside)
        .map(revision)
        .max();
    has_no_ghost && newest_seen.unwrap_or(0) >= newest_listed
}
