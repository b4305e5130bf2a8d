//! Keeps the queue up to date, and writes each RolloutPolicy's status.

use std::time::Duration;

use jiff::Timestamp;
use trimtab_common::{Key, Reconciler, Writer};

use super::fleet;
use crate::{
    controller::{context::Context, save, state::Kind, watches::freshness},
    model::policy::RolloutPolicy,
};

pub struct PolicyReconciler(pub Context);

struct Outcome {
    stored: RolloutPolicy,
    wanted: RolloutPolicy,
    changes_at: Option<Timestamp>,
}

impl Reconciler for PolicyReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        let mut state = self.0.state.lock();
        // Timers do not follow the wall clock when that is set, so each resync plans again.
        state.enqueue_policies();
        state.keys(Kind::Policy)
    }

    fn on_started_leading(&self) {
        freshness::invalidate_caches(&self.0);
        self.0.state.lock().safeguards.queue = None;
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        freshness::wait_for_fresh_caches(&self.0, writer).await?;
        let Some(outcome) = self.plan(key)? else {
            return Ok(None);
        };
        save::status(writer, &outcome.stored, &outcome.wanted).await?;
        // A dry run stores no time, and would only repeat itself.
        Ok(fleet::time_until(outcome.changes_at).filter(|_| !writer.is_dry_run()))
    }
}

impl PolicyReconciler {
    fn plan(&self, key: &Key) -> anyhow::Result<Option<Outcome>> {
        let mut state = self.0.state.lock();
        if fleet::is_held_back(&state) {
            return Ok(None);
        }
        let now = Timestamp::now();
        fleet::watch_namespaces(&self.0, &mut state)?;
        // One plan serves every policy.
        if state.safeguards.queue.as_ref().is_none_or(|it| {
            it.is_outdated || it.verdicts.changes_at.is_some_and(|time| time <= now)
        }) {
            // Time may have changed the other policies' statuses too.
            let is_due = state
                .safeguards
                .queue
                .as_ref()
                .is_some_and(|it| !it.is_outdated);
            if is_due {
                state.enqueue_policies();
            }
            fleet::plan_queue(&self.0, &mut state, now);
        }
        let safeguards = &mut state.safeguards;
        let (Some(policy), Some(queue)) = (safeguards.policies.get(key), &safeguards.queue) else {
            return Ok(None);
        };
        let mut wanted = policy.stored.clone();
        let status = queue.statuses.get(key);
        if status.is_some_and(|it| it.deployments > 0) {
            safeguards.in_use.insert(key.clone());
        }
        // A process that sees only some deployments leaves the policies of the others to the processes that see those.
        let sees_all =
            self.0.settings.namespace.is_empty() && self.0.settings.watch_filter.is_none();
        if sees_all || safeguards.in_use.contains(key) || wanted.status.is_none() {
            wanted.status = status.cloned();
        }
        Ok(Some(Outcome {
            stored: policy.stored.clone(),
            wanted,
            changes_at: queue.verdicts.changes_at,
        }))
    }
}
