//! The Lease in the API server.

use std::time::Duration;

use http::Method;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{LeaderState, election::Record, elector::Store, state};
use crate::{Api, ApiError, Collection, cli::Timing, watch::Revision};

pub(crate) struct LeaseObject {
    api: Api,
    leases: Collection,
    /// As last read or written, whole, so that an update keeps what we do not know.
    stored: Option<Value>,
    state: watch::Receiver<LeaderState>,
}

fn revision(lease: &Value) -> Option<Revision> {
    lease["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

pub(crate) fn record_of(lease: &Value) -> Record {
    let spec = &lease["spec"];
    Record {
        holder: spec["holderIdentity"].as_str().unwrap_or_default().into(),
        duration: spec["leaseDurationSeconds"]
            .as_u64()
            .map_or(Timing::default().lease_duration, Duration::from_secs),
        stamp: spec.to_string(),
    }
}

impl LeaseObject {
    /// The Lease that has the name of `api`'s agent.
    pub fn new(api: Api, namespace: &str, state: watch::Receiver<LeaderState>) -> Self {
        Self {
            api,
            leases: Collection::of::<Lease>().within(namespace),
            stored: None,
            state,
        }
    }

    /// The Lease is read every few seconds anyway, so it is the first to show that etcd has been restored.
    fn remember(&mut self, lease: Option<Value>) {
        let [old, new] = [&self.stored, &lease].map(|it| it.as_ref().and_then(revision));
        match (old, new) {
            (Some(old), Some(new)) if new < old => self.api.watches().rewind("the Lease"),
            (Some(_), None) => self.api.watches().recheck_requests.send_replace(()),
            _ => {}
        }
        self.stored = lease;
    }
}

impl Store for LeaseObject {
    fn name(&self) -> &str {
        self.api.agent()
    }

    async fn read(&mut self) -> Result<Option<Record>, ApiError> {
        let lease = self
            .api
            .get::<Value>(&self.leases, self.api.agent())
            .await?;
        self.remember(lease);
        Ok(self.stored.as_ref().map(record_of))
    }

    async fn write(&mut self, holder: &str, duration: Duration) -> Result<(), ApiError> {
        let name = self.api.agent();
        let now = json!(MicroTime(jiff::Timestamp::now()));
        let new = || json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": name } });
        let mut lease = self.stored.clone().unwrap_or_else(new);
        let own = self.state.borrow().clone();
        if own.mode.is_some() {
            lease["metadata"]["annotations"][state::ANNOTATION] = json!(own).to_string().into();
        }
        let spec = &mut lease["spec"];
        if spec["holderIdentity"] != holder && !holder.is_empty() {
            spec["acquireTime"] = now.clone();
            spec["leaseTransitions"] = (spec["leaseTransitions"].as_u64().unwrap_or(0)
                + u64::from(self.stored.is_some()))
            .into();
        }
        spec["holderIdentity"] = holder.into();
        spec["leaseDurationSeconds"] = duration.as_secs().into();
        spec["renewTime"] = now;
        let written = match &self.stored {
            Some(_) => {
                self.api
                    .send_json(Method::PUT, &self.leases, &[name], &lease)
                    .await?
            }
            None => {
                self.api
                    .send_json(Method::POST, &self.leases, &[], &lease)
                    .await?
            }
        };
        self.remember(Some(written));
        Ok(())
    }
}
