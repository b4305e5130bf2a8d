//! This instance's Lease: renewing it, giving it up, and clearing away those of the dead.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tracing::warn;
use trimtab_common::{Api, ApiError, Key, Pass, Write, write::Body};

use super::{Keeper, state::State};
use crate::{
    NAME,
    cli::Mode,
    member::{ABANDONED_AFTER, Member, RENEW_PERIOD},
    sources::member_leases,
};

impl Keeper {
    /// One for each process, since servers may share an address.
    pub(super) fn own_lease(&self) -> Key {
        let suffix = self
            .process
            .identity()
            .rsplit('_')
            .next()
            .unwrap_or_default();
        Key::new(self.process.lease_namespace(), &format!("{NAME}-{suffix}"))
    }

    pub(super) async fn renew_lease(&self, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        let Mode::Beside { own, .. } = *self.mode else {
            return Ok(None);
        };
        if pass.is_dry_run() {
            return Ok(None);
        }
        let key = self.own_lease();
        let started = Instant::now();
        let leases = member_leases(&key.namespace);
        let (renewal, abandoned) = {
            let state = self.state.lock();
            let lease = own_word(&state, own).to_lease(
                &key.name,
                self.process.identity(),
                jiff::Timestamp::now(),
            );
            let renewal = match state.peers.get(&*key.name) {
                Some(peer) => {
                    Write::patch(&leases, &key, &peer.revision.to_string(), lease, "renewing")
                        .routine()
                }
                None => Write::create(
                    &leases,
                    &key,
                    Body::Json(lease),
                    format!("announcing {own}"),
                ),
            };
            // After an outage every Lease is old, ours included.
            let is_in_touch = state
                .peers
                .get(&*key.name)
                .is_some_and(|own| own.renewed.elapsed() < RENEW_PERIOD * 3);
            let abandoned = state.peers.iter().find(|(_, it)| {
                is_in_touch && it.member.is_some() && it.renewed.elapsed() > ABANDONED_AFTER
            });
            let delete = |(name, peer): (&String, &super::state::Peer)| {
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
        if let Err(error) = pass.write(renewal).await {
            // Peers need our word most while servers are failing, so this is no time to back off.
            if matches!(error, ApiError::Unreachable(_) | ApiError::Interrupted(_)) {
                return Ok(Some(RENEW_PERIOD / 4));
            }
            return Err(error.into());
        }
        if let Some(delete) = abandoned {
            pass.write(delete).await?;
        }
        Ok(Some(RENEW_PERIOD.saturating_sub(started.elapsed())))
    }
}

/// What this instance has to say now.
pub(super) fn own_word(state: &State, own: SocketAddr) -> Member {
    let now = Instant::now();
    let answering = state
        .checks
        .iter()
        .filter(|(_, check)| check.record.health(now).answers())
        .map(|(server, _)| *server);
    Member {
        server: own,
        answering: answering.collect(),
    }
}

/// Deletes this instance's Lease once it has stopped. Its server stays published while it answers.
pub struct Farewell {
    api: Api,
    lease: Key,
}

impl Farewell {
    pub(super) fn new(keeper: &Keeper) -> Self {
        Self {
            api: keeper.process.api().clone(),
            lease: keeper.own_lease(),
        }
    }

    pub async fn give_up_lease(self) {
        let leases = member_leases(&self.lease.namespace);
        let delete = async {
            for lease in self
                .api
                .list::<Lease>(&leases.named(&self.lease.name))
                .await?
            {
                let write = Write::delete(
                    &leases,
                    &self.lease,
                    &lease.uid().unwrap_or_default(),
                    None,
                    "this instance is stopping",
                );
                Pass::for_command(&self.api, false).write(write).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = tokio::time::timeout(Duration::from_secs(3), delete)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
        {
            warn!("leaving the Lease for another instance to delete: {error}");
        }
    }
}
