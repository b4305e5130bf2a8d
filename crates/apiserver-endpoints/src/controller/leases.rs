//! This instance's Lease: renewing it, and deleting those of instances that have gone.

use std::time::{Duration, Instant};

use trimtab_common::{ApiError, Write, Writer, write::Body};

use super::context::Context;
use crate::{
    model::{collections::member_leases, member::RENEW_PERIOD, mode::Mode},
    plan::observed::Peer,
};

pub(super) async fn renew_lease(
    context: &Context,
    writer: &Writer,
) -> anyhow::Result<Option<Duration>> {
    let Mode::Beside { own, .. } = *context.mode else {
        return Ok(None);
    };
    if writer.is_dry_run() {
        return Ok(None);
    }
    let key = context.own_lease();
    let started = Instant::now();
    let leases = member_leases(&key.namespace);
    let (renewal, abandoned) = {
        let state = context.state.lock();
        let lease = state.observed.own_report(own, started).to_lease(
            &key.name,
            context.process.identity(),
            jiff::Timestamp::now(),
        );
        let renewal = match state.observed.peers.get(&*key.name) {
            Some(peer) => {
                Write::patch(&leases, &key, &peer.revision.to_string(), lease, "renewing").routine()
            }
            None => Write::create(
                &leases,
                &key,
                Body::Json(lease),
                format!("announcing {own}"),
            ),
        };
        let abandoned = state.observed.abandoned_lease(&key.name, started);
        let delete = |(name, peer): (&String, &Peer)| {
            Write::delete(
                &leases,
                &key.sibling(name),
                &peer.uid,
                Some(&peer.revision.to_string()),
                "its instance has gone",
            )
        };
        (renewal, abandoned.map(delete))
    };
    if let Err(error) = writer.write(renewal).await {
        // Peers need our report most while servers are failing, so this is no time to back off.
        if matches!(error, ApiError::Unreachable(_) | ApiError::Interrupted(_)) {
            return Ok(Some(RENEW_PERIOD / 4));
        }
        return Err(error.into());
    }
    if let Some(delete) = abandoned {
        writer.write(delete).await?;
    }
    Ok(Some(RENEW_PERIOD.saturating_sub(started.elapsed())))
}
