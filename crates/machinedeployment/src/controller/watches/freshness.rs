//! Makes sure that the caches hold every write made so far.
//!
//! A key waits for its own writes as a rule. That does not cover a former leader's, nor one whose answer
//! was lost, and counting Machines from a view without those could make one twice.

use std::hash::Hash;

use foldhash::HashMap;
use kube::api::ObjectMeta;
use serde::Deserialize;
use trimtab_common::{
    Api, ApiError, Cache, Collection, Writer,
    reconciler::Stale,
    watch::{Event, Revision, Source},
};

use crate::{
    controller::context::Context,
    model::{Machine, MachineDeployment, MachineSet, owners::Object},
};

/// Whether a failed write may have taken effect.
fn may_have_landed(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &ApiError| {
        matches!(error, ApiError::Interrupted(_)) || error.code().is_some_and(|code| code >= 500)
    })
}

pub fn invalidate_caches(context: &Context) {
    context.state.lock().invalidations += 1;
}

/// Runs a reconcile that counts Machines: only on caches that hold every write, and marking them as possibly stale if
/// it loses the answer to one.
pub async fn with_fresh_caches<T>(
    context: &Context,
    writer: &Writer,
    reconcile: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    wait_for_fresh_caches(context, writer).await?;
    let outcome = reconcile.await;
    if outcome.as_ref().is_err_and(may_have_landed) {
        invalidate_caches(context);
    }
    outcome
}

/// Returns at once unless the caches have been marked as possibly stale since they were last verified.
pub async fn wait_for_fresh_caches(context: &Context, writer: &Writer) -> anyhow::Result<()> {
    let mut verified = context.verified.lock().await;
    let invalidations = context.state.lock().invalidations;
    if *verified == invalidations || writer.is_dry_run() {
        return Ok(());
    }
    let deployments = list::<MachineDeployment>(writer.api(), &context.settings.namespace).await?;
    let sets = list::<MachineSet>(writer.api(), &context.settings.namespace).await?;
    let machines = list::<Machine>(writer.api(), &context.settings.namespace).await?;
    for _ in 0..20 {
        let is_verified = {
            let state = context.state.lock();
            has_reached(writer.api(), &state.deployments, &deployments)
                && has_reached(writer.api(), &state.sets, &sets)
                && has_reached(writer.api(), &state.machines, &machines)
        };
        if is_verified {
            *verified = invalidations;
            return Ok(());
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    Err(Stale("the API server".into()).into())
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
    let has_no_deleted_object = cache.all().all(|object| {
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
    has_no_deleted_object && newest_seen.unwrap_or(0) >= newest_listed
}
