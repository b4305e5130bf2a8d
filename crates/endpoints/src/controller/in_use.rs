//! Keeps the Lease that makes `helm uninstall` fail while Services depend on Trimtab.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_common::{Key, Reconciler, Write, Writer, write::Body};

use super::state::State;
use crate::model::{
    collections::LEASES,
    in_use::{InUse, LEASE},
};

pub struct InUseReconciler {
    state: Arc<Mutex<State>>,
    lease: Key,
    /// What the Lease is known to say.
    stored: Mutex<Option<InUse>>,
}

impl InUseReconciler {
    pub fn new(state: &Arc<Mutex<State>>, namespace: &str) -> Self {
        Self {
            state: state.clone(),
            lease: Key::new(namespace, LEASE),
            stored: Mutex::default(),
        }
    }
}

impl Reconciler for InUseReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.stored.lock().take();
        vec![Key::global(LEASE)]
    }

    async fn reconcile(&self, _: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        if !writer.role().leads() {
            return Ok(None);
        }
        let wanted = self.state.lock().in_use();
        if *self.stored.lock() == Some(wanted) {
            return Ok(None);
        }
        self.stored.lock().take();
        let key = &self.lease;
        let reason = format!("{} Services depend on Trimtab", wanted.services);
        let leases = LEASES.within(&key.namespace);
        let write = match writer.api().get::<Value>(&leases, LEASE).await? {
            Some(lease) => wanted.write_over(key, &lease, reason),
            None if wanted == InUse::default() => None,
            None => {
                let lease = json!({
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": { "name": LEASE, "annotations": wanted.annotations() },
                });
                Some(Write::create(&LEASES, key, Body::Json(lease), reason))
            }
        };
        if let Some(write) = write {
            writer.write(write.routine()).await?;
        }
        *self.stored.lock() = Some(wanted);
        Ok(None)
    }
}
