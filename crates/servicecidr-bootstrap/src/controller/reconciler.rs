//! Hands each key to the file that reconciles it.

use std::time::Duration;

use trimtab_common::{Reconciler, Writer};

use super::{bootstrap, key::ReconcileKey, pools, ranges, state::Context};

pub struct RangeReconciler(pub Context);

impl Reconciler for RangeReconciler {
    type Key = ReconcileKey;

    fn keys(&self) -> Vec<ReconcileKey> {
        let state = self.0.state.lock();
        let ranges = state
            .ranges
            .keys()
            .map(|key| ReconcileKey::Range(key.name.clone()));
        let pools = state
            .pools
            .keys()
            .map(|key| ReconcileKey::Pool(key.name.clone()));
        [
            ReconcileKey::Default,
            ReconcileKey::Growth,
            ReconcileKey::Namespaces,
        ]
        .into_iter()
        .chain(ranges)
        .chain(pools)
        .collect()
    }

    async fn reconcile(
        &self,
        key: &ReconcileKey,
        writer: &Writer,
    ) -> anyhow::Result<Option<Duration>> {
        match key {
            ReconcileKey::Default => Ok(Some(bootstrap::reconcile_default(&self.0, writer).await)),
            ReconcileKey::Namespaces => bootstrap::reconcile_namespaces(&self.0, writer)
                .await
                .map(|()| None),
            ReconcileKey::Range(name) => ranges::reconcile_range(&self.0, name, writer).await,
            ReconcileKey::Growth => pools::grow(&self.0, writer).await.map(|()| None),
            ReconcileKey::Pool(name) => pools::reconcile_pool_status(&self.0, name, writer)
                .await
                .map(|()| None),
        }
    }
}
