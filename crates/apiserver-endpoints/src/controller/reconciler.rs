//! Hands each key to the file that reconciles it.

use std::time::Duration;

use trimtab_common::{Reconciler, Writer};

use super::{authentication, context::Context, key::ReconcileKey, leases, publish, service};

pub struct ServersReconciler(pub Context);

impl Reconciler for ServersReconciler {
    type Key = ReconcileKey;

    fn keys(&self) -> Vec<ReconcileKey> {
        vec![
            ReconcileKey::Publish,
            ReconcileKey::Service,
            ReconcileKey::Lease,
            ReconcileKey::Authentication,
        ]
    }

    async fn reconcile(
        &self,
        key: &ReconcileKey,
        writer: &Writer,
    ) -> anyhow::Result<Option<Duration>> {
        match key {
            ReconcileKey::Publish => publish::publish(&self.0, writer).await,
            ReconcileKey::Service => service::reconcile_service(&self.0, writer).await,
            ReconcileKey::Lease => leases::renew_lease(&self.0, writer).await,
            ReconcileKey::Authentication => {
                authentication::reconcile_authentication(&self.0, writer)
                    .await
                    .map(|()| None)
            }
        }
    }
}
