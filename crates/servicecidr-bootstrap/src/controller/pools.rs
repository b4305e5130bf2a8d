//! Adds the pools' blocks, and keeps their status.

use kube::{Resource, ResourceExt};
use serde_json::json;
use trimtab_common::{Key, Write, Writer, events::Event};

use super::{key::ReconcileKey, metrics, state::Context};
use crate::{
    model::POOLS,
    plan::{
        bootstrap::create_range,
        growth::{Pool, block_name},
        pool_status,
    },
};

pub(super) async fn grow(context: &Context, writer: &Writer) -> anyhow::Result<()> {
    let blocks = {
        let state = context.state.lock();
        let active = state
            .pools
            .all()
            .filter(|pool| pool.metadata.deletion_timestamp.is_none());
        let mut pools: Vec<_> = active
            .filter_map(|pool| Pool::try_from(&**pool).ok())
            .collect();
        // A pool whose blocks are refused goes last, so that another gets its turn.
        pools.sort_by_cached_key(|pool| {
            (state.refusals.contains_key(&pool.name), pool.name.clone())
        });
        state.with_space(|space| space.grow(&pools))
    };
    for block in blocks {
        let outcome = writer
            .write(create_range(
                &block_name(block.cidr),
                &[block.cidr],
                Some(&block.pool),
                block.reason.clone(),
            ))
            .await;
        let mut state = context.state.lock();
        state
            .queue
            .add(ReconcileKey::Pool(block.pool.as_str().into()));
        match outcome {
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                state
                    .refusals
                    .insert(block.pool, format!("cannot add {}: {error}", block.cidr));
                return Err(error.into());
            }
            outcome => outcome?,
        }
        state.refusals.remove(&block.pool);
        if !writer.is_dry_run()
            && let Some(pool) = state.pools.get(&Key::global(&block.pool))
        {
            metrics::BLOCKS_ADDED.inc();
            writer.record(Event::normal(
                pool.object_ref(&()),
                "BlockAdded",
                format!("added {}: {}", block.cidr, block.reason),
            ));
        }
    }
    Ok(())
}

pub(super) async fn reconcile_pool_status(
    context: &Context,
    name: &str,
    writer: &Writer,
) -> anyhow::Result<()> {
    let key = Key::global(name);
    let (pool, readiness, new) = {
        let state = context.state.lock();
        let Some(pool) = state.pools.get(&key) else {
            return Ok(());
        };
        let readiness = state.pool_readiness(pool);
        let blocks = state
            .ranges
            .all()
            .filter(|range| range.pool.as_deref() == Some(name))
            .count();
        let new = pool_status::status(pool, &readiness, blocks, jiff::Timestamp::now());
        (pool.clone(), readiness, new)
    };
    let old = pool.status.clone().unwrap_or_default();
    if new == old {
        return Ok(());
    }
    let patch = json!({ "status": new });
    writer
        .write(
            Write::patch(
                &POOLS,
                &key,
                &pool.resource_version().unwrap_or_default(),
                patch,
                &readiness.message,
            )
            .subresource("status")
            .routine(),
        )
        .await?;
    if readiness.is_new_problem(&old) {
        writer.record(Event::warning(
            pool.object_ref(&()),
            readiness.reason.as_str(),
            readiness.message,
        ));
    }
    Ok(())
}
