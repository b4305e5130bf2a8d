//! Makes sure that the caches hold every write made so far.
//!
//! A key waits for its own writes as a rule. That does not cover a former leader's, nor one whose answer
//! was lost, and counting Machines from a view without those could make one twice.

use std::hash::Hash;

use foldhash::HashMap;
use kube::ResourceExt;
use serde::Deserialize;
use trimtab_common::{
    ApiError, Cache, Collection, Pass,
    reconciler::Stale,
    watch::{Event, Revision, Source},
};

use super::Keeper;
use crate::api::{DEPLOYMENTS, MACHINES, SETS, owners::Object};

#[derive(Deserialize)]
struct Listed {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    uid: String,
    resource_version: String,
}

/// Whether a failed write may have taken effect.
pub fn may_have_landed(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &ApiError| {
        matches!(error, ApiError::Interrupted(_)) || error.code().is_some_and(|code| code >= 500)
    })
}

impl Keeper {
    /// Returns at once unless something has raised a doubt since the last proof.
    pub(super) async fn prove_caches(&self, pass: &Pass) -> anyhow::Result<()> {
        let mut proven = self.proven.lock().await;
        let doubts = self.world.lock().doubts;
        if *proven == doubts || pass.is_dry_run() {
            return Ok(());
        }
        let list = async |kind: &Collection| {
            let mut listed = HashMap::default();
            let source = Source::json(kind.within(&self.namespace), |it: Listed| it.metadata);
            let keep = |event| {
                if let Event::InitApply(Version { uid, resource_version }) = event {
                    listed.insert(uid, resource_version.parse::<Revision>().unwrap_or(0));
                }
            };
            source.list(pass.api(), keep).await.map(|()| listed)
        };
        let (deployments, sets, machines) =
            (list(&DEPLOYMENTS).await?, list(&SETS).await?, list(&MACHINES).await?);
        for _ in 0..20 {
            let is_proven = {
                let world = self.world.lock();
                has_reached(&world.deployments, &deployments)
                    && has_reached(&world.sets, &sets)
                    && has_reached(&world.machines, &machines)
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

/// Whether `cache` is as new as the list. Events come in order, so one past the list's newest proves it.
fn has_reached<K: Object, I: Eq + Hash>(cache: &Cache<K, I>, listed: &HashMap<String, Revision>) -> bool {
    let revision =
        |object: &K| object.resource_version().and_then(|text| text.parse::<Revision>().ok()).unwrap_or(0);
    let newest_listed = listed.values().copied().max().unwrap_or(0);
    let has_no_ghost =
        cache.all().all(|object| object.meta().uid.as_ref().is_some_and(|uid| listed.contains_key(uid)));
    has_no_ghost && cache.all().map(|object| revision(object)).max().unwrap_or(0) >= newest_listed
}
