//! Adds the pools' blocks, and keeps their status.

use kube::{Resource, ResourceExt};
use serde_json::json;
use trimtab_common::{
    Key, Pass, Write,
    conditions::{self, Editor},
    events::Event,
    metrics::level,
};

use super::{Duty, Keeper, metrics, state::State};
use crate::{
    ServiceCIDRPool,
    model::POOLS,
    plan::{
        bootstrap::create_range,
        growth::{Pool, block_name},
    },
};

/// Why a pool cannot add a block: a condition's reason and message.
pub fn obstacle(state: &State, object: &ServiceCIDRPool) -> Option<(&'static str, String)> {
    let pool = match Pool::try_from(object) {
        Ok(pool) => pool,
        Err(why) => return Some(("InvalidSpec", why)),
    };
    state.with_space(|space| match state.refusals.get(&pool.name) {
        _ if !space.serves(pool.family()) => Some((
            "FamilyNotServed",
            format!("the cluster has no {} Service range to grow", pool.family()),
        )),
        _ if space.next_block(&pool, &[]).is_none() => Some((
            "Exhausted",
            format!(
                "no /{} is free in {}: widen spec.cidr, or add another pool",
                pool.block_length, pool.cidr
            ),
        )),
        refusal => refusal.map(|why| ("BlockRefused", why.clone())),
    })
}

impl Keeper {
    pub(super) async fn grow(&self, pass: &Pass) -> anyhow::Result<()> {
        let blocks = {
            let state = self.state.lock();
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
            let outcome = pass
                .write(create_range(
                    &block_name(block.cidr),
                    &[block.cidr],
                    Some(&block.pool),
                    block.reason.clone(),
                ))
                .await;
            let mut state = self.state.lock();
            state.queue.add(Duty::Pool(block.pool.as_str().into()));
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
            if let Some(pool) = state
                .pools
                .get(&Key::global(&block.pool))
                .filter(|_| !pass.is_dry_run())
            {
                metrics::BLOCKS_ADDED.inc();
                pass.record(Event::normal(
                    pool.object_ref(&()),
                    "BlockAdded",
                    format!("added {}: {}", block.cidr, block.reason),
                ));
            }
        }
        Ok(())
    }

    pub(super) async fn report_pool(&self, name: &str, pass: &Pass) -> anyhow::Result<()> {
        let key = Key::global(name);
        let (pool, obstacle, blocks) = {
            let state = self.state.lock();
            let Some(pool) = state.pools.get(&key) else {
                return Ok(());
            };
            (
                pool.clone(),
                obstacle(&state, pool),
                state
                    .ranges
                    .all()
                    .filter(|range| range.pool.as_deref() == Some(name))
                    .count(),
            )
        };
        let old = pool.status.clone().unwrap_or_default();
        let mut new = crate::ServiceCIDRPoolStatus {
            observed_generation: pool.metadata.generation,
            blocks: Some(level(blocks)),
            ..old.clone()
        };
        let mut editor = Editor::new(
            &mut new.conditions,
            pool.metadata.generation,
            jiff::Timestamp::now(),
        );
        let (reason, message) = obstacle.clone().unwrap_or((
            "BlockAvailable",
            "a block is free for when it is needed".into(),
        ));
        editor.set("Ready", obstacle.is_none(), reason, &message);
        if reason == "Exhausted" {
            editor.set("Exhausted", true, "NoFreeBlock", &message);
        } else {
            editor.remove("Exhausted");
        }
        if new == old {
            return Ok(());
        }
        let patch = json!({ "status": new });
        pass.write(
            Write::patch(
                &POOLS,
                &key,
                &pool.resource_version().unwrap_or_default(),
                patch,
                &message,
            )
            .subresource("status")
            .routine(),
        )
        .await?;
        if obstacle.is_some()
            && conditions::find(&old.conditions, "Ready").is_none_or(|ready| ready.reason != reason)
        {
            pass.record(Event::warning(pool.object_ref(&()), reason, message));
        }
        Ok(())
    }
}
