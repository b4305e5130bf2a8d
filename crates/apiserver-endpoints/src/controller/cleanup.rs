//! What an instance deletes once it has stopped. Its server stays published while it answers.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, discovery::v1::EndpointSlice};
use kube::ResourceExt;
use tracing::warn;
use trimtab_common::{Write, Writer};

use super::context::Context;
use crate::model::{
    collections::{BRIDGE, SLICES, member_leases},
    member::ANNOUNCES_FOR,
    mode::Mode,
};

const DEADLINE: Duration = Duration::from_secs(3);

pub struct Cleanup {
    context: Context,
    writer: Writer,
}

impl Cleanup {
    pub(super) fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            writer: Writer::for_command(context.process.api(), false),
        }
    }

    pub async fn run(self) {
        let steps = async {
            if matches!(*self.context.mode, Mode::Beside { .. }) {
                self.delete_lease().await?;
                if self.has_live_peer().await? {
                    return Ok(());
                }
            }
            self.delete_bridge().await
        };
        let outcome = tokio::time::timeout(DEADLINE, steps).await;
        if let Err(error) = outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            warn!("leaving the cleanup to another instance: {error}");
        }
    }

    async fn delete_lease(&self) -> anyhow::Result<()> {
        let key = self.context.own_lease();
        let leases = member_leases(&key.namespace);
        for lease in self
            .writer
            .api()
            .list::<Lease>(&leases.named(&key.name))
            .await?
        {
            let uid = lease.uid().unwrap_or_default();
            let write = Write::delete(&leases, &key, &uid, None, "this instance is stopping");
            self.writer.write(write).await?;
        }
        Ok(())
    }

    async fn has_live_peer(&self) -> anyhow::Result<bool> {
        let leases = member_leases(self.context.process.lease_namespace());
        let leases = self.writer.api().list::<Lease>(&leases).await?;
        let state = self.context.state.lock();
        let mut peers = leases
            .iter()
            .filter_map(|it| state.observed.peers.get(&it.name_any()));
        Ok(peers.any(|peer| peer.renewed.elapsed() < ANNOUNCES_FOR))
    }

    /// With no instance left, nothing would take a dead server out of it.
    async fn delete_bridge(&self) -> anyhow::Result<()> {
        let bridge = SLICES.named(&BRIDGE.name);
        for slice in self.writer.api().list::<EndpointSlice>(&bridge).await? {
            let uid = slice.uid().unwrap_or_default();
            let write = Write::delete(
                &SLICES,
                &BRIDGE,
                &uid,
                None,
                "the last instance is stopping",
            );
            self.writer.write(write).await?;
        }
        Ok(())
    }
}
