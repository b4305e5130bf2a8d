//! Writes each RolloutPolicy's status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use trimtab_cluster_api::{
    Schema,
    conditions::Reason,
    problem::Problem,
    writes::{self, Patches},
};
use trimtab_common::{Key, Reconciler, Write, Writer};

use super::{admission, context::Context, deciding, repair};
use crate::plan::status::{self, Surroundings};

pub(super) struct PolicyReconciler(pub Arc<Context>);

impl Reconciler for PolicyReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().policies.keys().cloned().collect()
    }

    fn on_started_leading(&self) {
        self.0.state.lock().start_over();
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        if !self.is_due(key) {
            return Ok(None);
        }
        self.0.catch_up(writer).await?;
        let admission = admission::check(&self.0, key, writer).await?;
        if let Some(write) = self.plan(key, &admission) {
            writer.write(write).await?;
        }
        let has_failed = admission.is_err_and(|it| it.reason == Reason::AdmissionPolicyNotInForce);
        Ok(has_failed.then_some(admission::RETRY_PERIOD))
    }
}

impl PolicyReconciler {
    fn is_due(&self, key: &Key) -> bool {
        let state = self.0.state.lock();
        !state.is_suspended && state.policies.get(key).is_some()
    }

    fn plan(&self, key: &Key, admission: &Result<Option<String>, Problem>) -> Option<Write> {
        let mut state = self.0.state.lock();
        let now = Timestamp::now();
        deciding::decide(&mut state, now);
        let policy = state.policies.get(key)?.clone();
        let repairs = policy
            .stored
            .spec
            .repair
            .map(|_| repair::summary(&state, &key.name, now));
        let surroundings = Surroundings {
            admission,
            has_prometheus: self.0.settings.prometheus.is_some(),
            repairs: repairs.unwrap_or_default(),
        };
        let status = status::of(
            &policy,
            state.decisions.members(&key.name),
            &surroundings,
            now,
        );
        if status.subjects() > 0 {
            state.in_use.insert(key.clone());
        }
        // A process that sees only some deployments leaves the policies of the others to the processes that see those.
        let settings = &self.0.settings;
        let sees_all = settings.namespace.is_empty() && settings.watch_filter.is_none();
        let stored = &policy.stored;
        if !(sees_all || state.in_use.contains(key) || stored.status.is_none()) {
            return None;
        }
        let mut wanted = stored.clone();
        wanted.status = Some(status);
        let change = Patches::between(stored, &wanted, &Schema::Everything).status?;
        let write = writes::patch(stored, change, "it is out of date");
        Some(write.subresource("status").routine())
    }
}
