//! What the controller has last reported of a policy.

use std::fmt;

use serde::Serialize;
use trimtab_common::{Api, ApiError, Key, conditions, text::one_line, watch::Event};

use crate::{
    model::{policy::Policy, policy_resource::BackendStatus},
    plan::policy::status::READY,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicySummary {
    #[serde(flatten)]
    key: Key,
    active_backend: Option<String>,
    ready: bool,
    reason: String,
    message: String,
    backends: Vec<BackendStatus>,
}

impl PolicySummary {
    /// The namespace "" stands for all.
    pub async fn list(api: &Api, namespace: &str) -> Result<Vec<Self>, ApiError> {
        let mut all = Vec::new();
        let keep = |event| {
            if let Event::InitApply(policy) = event {
                all.push(Self::of(&policy));
            }
        };
        Policy::source(namespace).list(api, keep).await?;
        all.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(all)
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
