//! What the controller has last reported of a policy.

use std::fmt;

use serde::Serialize;
use trimtab_common::{Key, conditions, text::one_line};

use crate::{
    model::{
        Cluster,
        policy::{Policy, READY},
        policy_status::BackendStatus,
    },
    plan::policy::{
        published::Published,
        status::{Readiness, missing_policy},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicySummary {
    #[serde(flatten)]
    key: Key,
    active_backend: Option<String>,
    ready: bool,
    reason: String,
    pub message: String,
    backends: Vec<BackendStatus>,
}

impl PolicySummary {
    /// None if the Service has no policy, declared or deleted.
    pub fn find(cluster: &Cluster, key: &Key) -> Option<Self> {
        if let Some(policy) = cluster.policies.declared(key) {
            return Some(Self::of(policy));
        }
        cluster.policies.last(key)?;
        let published = Published::of(cluster, cluster.service(key)?);
        Some(Self {
            key: key.clone(),
            active_backend: published.backend.map(ToString::to_string),
            ready: false,
            reason: "PolicyMissing".into(),
            message: missing_policy(),
            backends: Vec::new(),
        })
    }

    /// For a policy that is not applied yet.
    pub fn foreseen(
        key: &Key,
        readiness: &Readiness,
        active_backend: Option<String>,
        backends: Vec<BackendStatus>,
    ) -> Self {
        let message = if readiness.holds() {
            format!("it would be Ready: {readiness}")
        } else {
            format!("it would not be Ready, and so would change nothing: {readiness}")
        };
        Self {
            key: key.clone(),
            active_backend,
            ready: readiness.holds(),
            reason: readiness.reason().into(),
            message,
            backends,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready
    }

    /// With no controller running, the stored status says nothing of the present.
    pub fn disown(&mut self) {
        self.ready = false;
        self.reason = "NoController".into();
        self.message = "no Trimtab leads, so nobody keeps this policy".into();
        self.backends.clear();
    }

    pub fn of(policy: &Policy) -> Self {
        let status = &policy.status;
        let condition = conditions::find(&status.conditions, READY)
            .filter(|_| status.observed_generation == policy.generation);
        Self {
            key: policy.key.clone(),
            active_backend: status.active_backend.clone(),
            ready: condition.is_some_and(|it| it.status == "True"),
            reason: condition.map_or("NotObserved", |it| &it.reason).into(),
            message: condition
                .map_or("no controller has acted on its present spec", |it| {
                    &it.message
                })
                .into(),
            backends: status.backends.clone(),
        }
    }

    pub fn row(&self) -> [String; 5] {
        let counts: Vec<_> = self
            .backends
            .iter()
            .map(|it| format!("{}={}", it.name, it.ready))
            .collect();
        [
            self.key.to_string(),
            one_line(self.active_backend.as_deref().unwrap_or("none")),
            if self.ready { "yes" } else { "no" }.into(),
            one_line(&self.reason),
            one_line(&counts.join(",")),
        ]
    }
}

impl fmt::Display for PolicySummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Policy:   {}", one_line(&self.message))?;
        for backend in &self.backends {
            let standby = backend
                .standby
                .map(|count| format!(", {count} on standby"))
                .unwrap_or_default();
            let problem = backend
                .message
                .as_ref()
                .map(|it| format!(": {it}"))
                .unwrap_or_default();
            let line = format!(
                "{} has {} ready{standby}{problem}",
                backend.name, backend.ready
            );
            writeln!(f, "Backend:  {}", one_line(&line))?;
            for pod in &backend.pods {
                let state = match &pod.message {
                    Some(failure) => failure,
                    None if pod.rival => "passes its check, as a rival of the active Pod",
                    None => "passes its check",
                };
                writeln!(
                    f,
                    "          {}",
                    one_line(&format!("{}: {state}", pod.name))
                )?;
            }
            for host in &backend.hosts {
                let Some(address) = &host.address else {
                    continue;
                };
                let state = match host.ready {
                    Some(true) => "ready",
                    Some(false) => host.message.as_deref().unwrap_or("not ready"),
                    None => "not checked yet",
                };
                let name = if *address == host.host {
                    String::new()
                } else {
                    format!(" ({})", host.host)
                };
                writeln!(
                    f,
                    "          {}",
                    one_line(&format!("{address}{name}: {state}"))
                )?;
            }
        }
        Ok(())
    }
}
