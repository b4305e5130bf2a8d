//! Makes sure that the caches hold every write made so far. Counting Machines from a view without a former leader's
//! writes, or one whose answer was lost, could make a Machine twice.

use foldhash::HashSet;
use trimtab_cluster_api::freshness::catch_up;
use trimtab_common::{ApiError, Cache, Collection, Writer};

use crate::{
    controller::{
        context::Context,
        state::{IndexKey, State},
    },
    model::owners::Object,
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
    wait_for(context, writer, |state| &state.deployments).await?;
    wait_for(context, writer, |state| &state.sets).await?;
    wait_for(context, writer, |state| &state.machines).await?;
    *verified = invalidations;
    Ok(())
}

async fn wait_for<K: Object>(
    context: &Context,
    writer: &Writer,
    cache: fn(&State) -> &Cache<K, IndexKey>,
) -> anyhow::Result<()> {
    let has_only = |uids: &HashSet<String>| {
        let state = context.state.lock();
        let mut cached = cache(&state).all().filter_map(|it| it.meta().uid.as_ref());
        cached.all(|uid| uids.contains(uid))
    };
    let kind = Collection::of::<K>().within(&context.settings.namespace);
    catch_up(writer.api(), &kind, has_only).await
}
