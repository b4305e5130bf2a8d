//! Lists the silent Nodes on a Lease, and tells of each change in an Event.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use parking_lot::Mutex;
use trimtab_common::{
    Key, Reconciler, Role, Text, Write, Writer, events, events::Event, write::Body,
};

use super::checker::Checker;
use crate::{
    model::{
        collections::{LEASES, NODES},
        silent_nodes::{LEASE, RENEWAL_PERIOD, SilentNodes},
    },
    plan::reason::Reason,
};

/// A standby may be about to stand in for a leader that was on the silent Node.
const STANDBY_LOOKS_AGAIN: Duration = Duration::from_secs(1);

pub struct RecordReconciler {
    pub checker: Arc<Mutex<Checker>>,
    pub lease: Key,
}

impl Reconciler for RecordReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        vec![Key::global(LEASE)]
    }

    async fn reconcile(&self, _: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        let nodes = self.checker.lock().silent.clone();
        let again = |pause| Some(pause).filter(|_| !nodes.is_empty());
        if writer.role() == Role::Standby {
            return Ok(again(STANDBY_LOOKS_AGAIN));
        }
        let key = &self.lease;
        let stored: Option<Lease> = writer
            .api()
            .get(&LEASES.within(&key.namespace), LEASE)
            .await?;
        let now = jiff::Timestamp::now();
        let listed = stored
            .as_ref()
            .map(|it| SilentNodes::listed_on(it, now))
            .unwrap_or_default();
        if nodes.is_empty() && listed.is_empty() {
            return Ok(None);
        }
        let lease = nodes.lease(now);
        let reason = format!("{} Nodes are withdrawn", nodes.withdrawn.len());
        let write = match stored.and_then(|it| it.resource_version()) {
            Some(revision) => Write::patch(&LEASES, key, &revision, lease, reason),
            None => Write::create(&LEASES, key, Body::Json(lease), reason),
        };
        writer.write(write.routine()).await?;
        // As the kubelet does, give the name for the UID. `kubectl describe` looks for both.
        let subject = |node: &Text| events::reference(&NODES, &Key::global(node), node);
        for node in nodes.withdrawn.difference(&listed.withdrawn) {
            let message = "it does not answer, so its Pods are withdrawn wherever others can serve";
            writer.record(Event::warning(
                subject(node),
                Reason::NodeSilent.as_str(),
                message,
            ));
        }
        for node in listed.withdrawn.difference(&nodes.withdrawn) {
            let message = "the Node check no longer withdraws its Pods";
            writer.record(Event::normal(
                subject(node),
                Reason::NodeAnswers.as_str(),
                message,
            ));
        }
        Ok(again(RENEWAL_PERIOD))
    }
}
