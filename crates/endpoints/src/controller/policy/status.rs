//! Writes each policy's status, and its Service's condition. It has a queue of its own, so that no slice waits for it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use parking_lot::Mutex;
use serde_json::json;
use trimtab_common::{
    ApiError, Key, Reconciler, Role, Write, Writer, conditions, conditions::Editor, events,
    events::Event,
};

use crate::{
    controller::state::State,
    model::{
        collections::{POLICIES, SERVICES},
        names,
        policy::{Policy, READY},
        policy_status::BackendStatus,
    },
    plan::{policy::status::Report, reason::Reason},
};

pub struct StatusReconciler(pub Arc<Mutex<State>>);

impl Reconciler for StatusReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.lock().policies.keys().cloned().collect()
    }

    fn unfinished(&self) -> Vec<Key> {
        self.keys()
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        if writer.role() == Role::Standby {
            return Ok(None);
        }
        // The Service is first, so that a Ready policy is also one that admission guards.
        let mark = self.0.lock().mark_to_write(key);
        if let Some(follows_policy) = mark.filter(|_| !writer.is_dry_run()) {
            match mark_service(key, follows_policy, writer).await {
                Err(error) if error.is_conflict() => return Err(error.into()),
                Err(error) => {
                    self.write_status(key, writer).await?;
                    return Err(error.into());
                }
                Ok(()) => {}
            }
        }
        self.write_status(key, writer).await?;
        Ok(None)
    }
}

async fn mark_service(key: &Key, follows_policy: bool, writer: &Writer) -> Result<(), ApiError> {
    let services = SERVICES.within(&key.namespace);
    let Some(service) = writer
        .api()
        .get::<core::Service>(&services, &key.name)
        .await?
    else {
        return Ok(());
    };
    let mut conditions = service
        .status
        .and_then(|it| it.conditions)
        .unwrap_or_default();
    let mut editor = Editor::new(&mut conditions, None, jiff::Timestamp::now());
    let reason = if follows_policy {
        let message = "an EndpointPolicy chooses its endpoints";
        editor.set(names::FOLLOWS_POLICY, true, "InForce", message);
        message
    } else {
        editor.remove(names::FOLLOWS_POLICY);
        "it follows no EndpointPolicy"
    };
    let revision = service.metadata.resource_version.unwrap_or_default();
    let patch = json!({ "status": { "conditions": conditions } });
    let write = Write::patch(&SERVICES, key, &revision, patch, reason);
    writer.write(write.subresource("status").routine()).await
}

impl StatusReconciler {
    async fn write_status(&self, key: &Key, writer: &Writer) -> Result<(), ApiError> {
        let Some((policy, report)) = self.current(key) else {
            return Ok(());
        };
        let status = report.status(&policy.status, jiff::Timestamp::now());
        if status == policy.status {
            return Ok(());
        }
        // A merge patch keeps what it does not name, so each field is named.
        let patch = json!({ "status": {
            "observedGeneration": status.observed_generation,
            "activeBackend": status.active_backend,
            "activePod": status.active_pod,
            "readyEndpoints": status.ready_endpoints,
            "backends": status.backends,
            "conditions": status.conditions,
        }});
        let write = Write::patch(&POLICIES, key, &policy.revision, patch, report.message());
        writer.write(write.subresource("status").routine()).await?;
        warn_of_news(&policy, &report, writer);
        warn_of_rivals(&policy, &report, writer);
        Ok(())
    }

    /// None until the policy's present spec has been decided.
    fn current(&self, key: &Key) -> Option<(Arc<Policy>, Report)> {
        let state = self.0.lock();
        let policy = state.cluster.policies.declared(key)?;
        let report = state.policies.get(key)?.report.as_ref()?;
        (report.generation == policy.generation).then_some((policy.clone(), report.clone()))
    }
}

/// Records an Event for each trouble that the old status did not have.
fn warn_of_news(old: &Policy, report: &Report, writer: &Writer) {
    let subject = || events::reference(&POLICIES, &old.key, &old.uid);
    let readiness = &report.readiness;
    if readiness.is_fault() {
        let message = report.message();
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

fn warn_of_rivals(old: &Policy, report: &Report, writer: &Writer) {
    fn rivals(backends: &[BackendStatus]) -> Vec<&str> {
        let pods = backends.iter().flat_map(|it| &it.pods);
        pods.filter(|it| it.rival).map(|it| &*it.name).collect()
    }
    let known = rivals(&old.status.backends);
    let mut new = rivals(&report.backends);
    new.retain(|it| !known.contains(it));
    if let (Some(active), false) = (&report.active_pod, new.is_empty()) {
        let subject = events::reference(&POLICIES, &old.key, &old.uid);
        let message = format!(
            "the check also passes on {}, and the traffic stays with {active}",
            new.join(", ")
        );
        writer.record(Event::warning(subject, Reason::RivalPod.as_str(), message));
    }
}
