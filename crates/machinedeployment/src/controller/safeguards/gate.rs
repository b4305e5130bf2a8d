//! Sets and lifts one deployment's pause.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::de::IgnoredAny;
use trimtab_common::{Api, Key, Reconciler, Writer, events::Event};

use super::fleet;
use crate::{
    controller::{context::Context, metrics, save, state::Kind, watches::freshness},
    model::{MachineDeployment, POLICIES},
    plan::{
        safeguards::{self, Notice, Plan, policy::Binding},
        sooner, writes,
        writes::Edit,
    },
};

/// How soon to ask again about a policy that is not in the cache, and may not have gone.
const RECHECK_PERIOD: Duration = Duration::from_secs(5);

pub struct GateReconciler(pub Context);

/// A policy that a deployment names, and why it cannot be taken to have gone.
struct Unconfirmed {
    name: String,
    why: String,
}

impl Reconciler for GateReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Gate)
    }

    fn on_started_leading(&self) {
        freshness::invalidate_caches(&self.0);
        self.0.state.lock().safeguards.queue = None;
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        if !self.0.state.lock().concerns_safeguards(key) {
            return Ok(None);
        }
        freshness::with_fresh_caches(&self.0, writer, self.plan_and_write(key, writer)).await
    }
}

impl GateReconciler {
    async fn plan_and_write(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        let missing = self.missing_policies(key);
        let unconfirmed = confirm_gone(writer.api(), &missing).await;
        if self.missing_policies(key) != missing {
            return Ok(Some(Duration::ZERO));
        }
        let Some((stored, plan)) = self.plan(key, &unconfirmed)? else {
            return Ok(None);
        };
        // The pause comes before all else, and the reconcile that it causes does the rest.
        if let Some(write) = writes::spec(&*stored, &plan.deployment, &plan.reason) {
            writer.write(write).await?;
            if !writer.is_dry_run() {
                announce(&plan, writer);
            }
            return Ok(None);
        }
        save::status(writer, &*stored, &plan.deployment).await?;
        for write in plan.sets.iter().filter_map(Edit::to_write) {
            writer.write(write).await?;
        }
        save::history(writer, plan.record.as_ref(), &plan.expired).await?;
        Ok(sooner(
            fleet::time_until(plan.changes_at),
            unconfirmed.first().map(|_| RECHECK_PERIOD),
        ))
    }

    /// Those that the deployment names, and the cache lacks.
    fn missing_policies(&self, key: &Key) -> Vec<String> {
        let state = self.0.state.lock();
        let named = state
            .deployments
            .get(key)
            .into_iter()
            .flat_map(|it| it.policies());
        named
            .filter(|name| state.safeguards.policies.get(&Key::global(name)).is_none())
            .map(String::from)
            .collect()
    }

    fn plan(
        &self,
        key: &Key,
        unconfirmed: &[Unconfirmed],
    ) -> anyhow::Result<Option<(Arc<MachineDeployment>, Plan)>> {
        let mut state = self.0.state.lock();
        let now = Timestamp::now();
        fleet::watch_namespaces(&self.0, &mut state)?;
        if state
            .safeguards
            .queue
            .as_ref()
            .is_none_or(|it| it.has_old_rules)
        {
            fleet::plan_queue(&self.0, &mut state, now);
        }
        let Some(stored) = state
            .deployments
            .get(key)
            .filter(|it| fleet::covers(&state, it))
        else {
            return Ok(None);
        };
        let mut view = fleet::view(&self.0, &state, stored, now);
        view.policies.extend(unconfirmed.iter().map(|it| Binding {
            name: &it.name,
            rules: Err(&it.why),
        }));
        view.policies.sort_by_key(|it| it.name);
        let verdict = state
            .safeguards
            .queue
            .as_ref()
            .and_then(|it| it.verdicts.by_deployment.get(key));
        let plan = safeguards::plan(&view, verdict);
        if !view.is_run_here {
            metrics::set_blocker(key, plan.blocker.clone());
        }
        Ok(Some((stored.clone(), plan)))
    }
}

/// A lost right or an unreadable policy looks in the cache like a deletion, and must release nothing.
async fn confirm_gone(api: &Api, names: &[String]) -> Vec<Unconfirmed> {
    let mut unconfirmed = Vec::new();
    for name in names {
        let why = match api.list::<IgnoredAny>(&POLICIES.named(name)).await {
            Ok(found) if found.is_empty() => continue,
            Err(error) if error.is_not_found() => continue,
            Ok(_) => "it has not been read".into(),
            Err(error) => format!("it cannot be read: {error}"),
        };
        unconfirmed.push(Unconfirmed {
            name: name.clone(),
            why,
        });
    }
    unconfirmed
}

fn announce(plan: &Plan, writer: &Writer) {
    let about = writes::reference(&plan.deployment);
    let message = &plan.reason;
    writer.record(match plan.notice {
        None => return,
        Some(Notice::Allowed) => Event::normal(about, "RolloutAllowed", message),
        Some(Notice::MachineTooOld) => Event::normal(about, "MachineTooOld", message),
        Some(Notice::Released) => Event::normal(about, "Released", message),
        Some(Notice::PauseRestored) => {
            metrics::PAUSES_RESTORED.inc();
            Event::warning(about, "PauseRestored", message)
        }
        Some(Notice::RolledBack) => {
            metrics::ROLLBACKS.inc();
            Event::warning(about, "RolledBack", message)
        }
    });
}
