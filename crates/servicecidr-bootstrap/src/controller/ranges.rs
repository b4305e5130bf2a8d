//! Carries out each ServiceCIDR's life cycle.

use std::time::Duration;

use k8s_openapi::api::networking::v1::ServiceCIDR;
use trimtab_common::{Key, Writer, reconciler::Stale};

use super::state::Context;
use crate::{
    model::{Addresses, DEFAULT, RANGES, Range},
    plan::{life_cycle, life_cycle::Next},
};

pub(super) async fn reconcile_range(
    context: &Context,
    name: &str,
    writer: &Writer,
) -> anyhow::Result<Option<Duration>> {
    let now = jiff::Timestamp::now();
    let (range, known_for, next) = {
        let state = context.state.lock();
        let Some(range) = state.ranges.get(&Key::global(name)).cloned() else {
            return Ok(None);
        };
        // `--once` only makes the default usable.
        if state.once && (name != DEFAULT || range.deleted.is_some() || range.ready() == Some(true))
        {
            return Ok(None);
        }
        let known_for = state
            .deletions
            .get(name)
            .map(std::time::Instant::elapsed)
            .unwrap_or_default();
        let next = life_cycle::plan(
            &range,
            &state.all_ranges(),
            &state.addresses,
            now,
            known_for,
        );
        (range, known_for, next)
    };
    let write = match next {
        Next::Nothing => return Ok(None),
        Next::Wait(time) => return Ok(Some(time)),
        Next::Write(write) => write,
        // A release cannot be undone, so plan it again from consistent reads: the caches may lack a new Service.
        Next::Release(_) => {
            let addresses = Addresses::read(writer.api()).await?;
            let ranges: Vec<_> = writer
                .api()
                .list::<ServiceCIDR>(&RANGES)
                .await?
                .into_iter()
                .map(Range::from)
                .collect();
            match life_cycle::plan(&range, &Vec::from_iter(&ranges), &addresses, now, known_for) {
                Next::Release(write) => write,
                _ => return Err(Stale(format!("what depends on ServiceCIDR {name}")).into()),
            }
        }
    };
    writer.write(write).await?;
    Ok(None)
}
