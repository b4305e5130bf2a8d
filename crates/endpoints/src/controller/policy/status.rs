//! Writes each policy's status. It has a queue of its own, so that no slice waits for it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use trimtab_common::{Key, Reconciler, Write, Writer, conditions, events, events::Event};

use crate::{
    controller::state::State,
    model::{collections::POLICIES, policy::Policy},
    plan::{
        policy::status::{READY, Report},
        reason::Reason,
    },
};

pub struct StatusReconciler(pub Arc<Mutex<State>>);

impl Reconciler for StatusReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.lock().policies.keys().cloned().collect()
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        let Some((policy, report)) = self.current(key) else {
            return Ok(None);
        };
        let status = report.status(&policy.status, jiff::Timestamp::now());
        if status == policy.status {
            return Ok(None);
        }
        // A merge patch keeps what it does not name, so each field is named.
        let patch = json!({ "status": {
            "observedGeneration": status.observed_generation,
            "activeBackend": status.active_backend,
            "readyEndpoints": status.ready_endpoints,
            "backends": status.backends,
            "conditions": status.conditions,
        }});
        let write = Write::patch(
            &POLICIES,
            key,
            &policy.revision,
            patch,
            report.readiness.to_string(),
        );
        writer.write(write.subresource("status").routine()).await?;
        warn_of_news(&policy, &report, writer);
        Ok(None)
    }
}

impl StatusReconciler {
    /// None until the policy's present spec has been decided.
    fn current(&self, key: &Key) -> Option<(Arc<Policy>, Report)> {
        let state = self.0.lock();
        let policy = state.cluster.policy(key)?;
        let report = state.policies.get(key)?.report.as_ref()?;
        (report.generation == policy.generation).then_some((policy.clone(), report.clone()))
    }
}

/// Records an Event for each trouble that the old status did not have.
fn warn_of_news(old: &Policy, report: &Report, writer: &Writer) {
    let subject = || events::reference(&POLICIES, &old.key, &old.uid);
    let readiness = &report.readiness;
    if readiness.is_fault() {
        let message = readiness.to_string();
        let is_known =
            conditions::find(&old.status.conditions, READY).is_some_and(|it| it.message == message);
        if !is_known {
            writer.record(Event::warning(subject(), readiness.reason(), message));
        }
        return;
    }
    for backend in &report.backends {
        let is_known = old
            .status
            .backends
            .iter()
            .any(|it| it.name == backend.name && it.message == backend.message);
        if let (Some(message), false) = (&backend.message, is_known) {
            let message = format!("backend {}: {message}", backend.name);
            writer.record(Event::warning(
                subject(),
                Reason::BackendFault.as_str(),
                message,
            ));
        }
    }
}
