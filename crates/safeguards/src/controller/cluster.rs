//! Enforces the decision about one Cluster.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use trimtab_cluster_api::{collections::CLUSTERS, values::sooner};
use trimtab_common::{ApiError, Key, Reconciler, Writer, events, text::one_line};

use super::{
    context::{Context, time_until},
    control_planes::LOOK_AGAIN,
    deciding,
    events::announce,
    reverts,
    state::TargetTrial,
    views,
};
use crate::plan::{
    cluster::{self, View},
    subject::Kind,
};

/// How soon a target that was refused is tried again. The cause may lie in a webhook, which nothing here watches.
const TRY_AGAIN: Duration = Duration::from_secs(30);
/// How long a provider is given to see that its Machines are not outdated after all.
const AFTER_RENAMING: Duration = Duration::from_secs(5);

pub(super) struct ClusterReconciler(pub Arc<Context>);

impl Reconciler for ClusterReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        let state = self.0.state.lock();
        let all = state.clusters.keys();
        all.filter(|it| state.is_concerned_with(it))
            .cloned()
            .collect()
    }

    fn on_started_leading(&self) {
        self.0.state.lock().start_over();
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        {
            let mut state = self.0.state.lock();
            if state.is_suspended {
                return Ok(None);
            }
            state.changed_clusters.insert(key.clone());
        }
        self.0.catch_up(writer).await?;
        self.try_target(key, writer).await?;
        let template = match self.look(key, cluster::reverts::unread_template) {
            Some(template) => reverts::content(&self.0, writer.api(), &template).await?,
            None => None,
        };
        if let Some(renaming) = self.look(key, cluster::reverts::renaming)
            && reverts::of_control_plane(&self.0, &renaming, writer).await?
        {
            return Ok(Some(AFTER_RENAMING));
        }
        self.enforce(key, template.as_deref(), writer).await
    }
}

impl ClusterReconciler {
    /// Asks something of a Cluster that is guarded, or about to be.
    fn look<T>(&self, key: &Key, ask: impl FnOnce(&View) -> Option<T>) -> Option<T> {
        let state = self.0.state.lock();
        let view = views::cluster(&state, key, Timestamp::now())?;
        let is_guarded = view.stored().is_some() || !view.policies.is_empty();
        ask(&view).filter(|_| is_guarded)
    }

    /// Writes the target version as a dry run, so that a refusal shows long before the Cluster's turn.
    async fn try_target(&self, key: &Key, writer: &Writer) -> Result<(), ApiError> {
        let asked = self.look(key, |view| {
            let version = view.cluster.version()?;
            Some((view.target()?, format!("{version} {:?}", view.class)))
        });
        let Some((target, circumstances)) = asked.filter(|_| !writer.is_dry_run()) else {
            self.0.state.lock().target_trials.remove(key);
            return Ok(());
        };
        let at = Timestamp::now();
        let is_known = self
            .0
            .state
            .lock()
            .target_trials
            .get(key)
            .is_some_and(|it| {
                (&it.target, &it.circumstances) == (&target, &circumstances)
                    && (it.refusal.is_none() || at < it.at + TRY_AGAIN)
            });
        if is_known {
            return Ok(());
        }
        let api = writer.api();
        let patch = json!({ "spec": { "topology": { "version": target } } });
        let clusters = CLUSTERS.within(&key.namespace);
        let refusal = match api
            .try_patch(&clusters, &key.name, api.agent(), &patch)
            .await
        {
            Ok(()) => None,
            Err(ApiError::Refused(it)) if matches!(it.code, 400 | 403 | 422) => {
                Some(one_line(&it.message))
            }
            Err(error) => return Err(error),
        };
        let trial = TargetTrial {
            target,
            circumstances,
            at,
            refusal,
        };
        self.0.state.lock().target_trials.insert(key.clone(), trial);
        Ok(())
    }

    /// Each write brings another reconcile, which goes on from there.
    async fn enforce(
        &self,
        key: &Key,
        template: Option<&str>,
        writer: &Writer,
    ) -> anyhow::Result<Option<Duration>> {
        let (plan, about, control_plane, look_again) = {
            let mut state = self.0.state.lock();
            let now = Timestamp::now();
            let subject = Kind::Cluster.key(key);
            deciding::decide_afresh(&mut state, &subject, now);
            let Some(view) = views::cluster(&state, key, now) else {
                return Ok(None);
            };
            let judged = state
                .decisions
                .get(&subject)
                .map(|it| (it.subject, it.decision));
            (
                cluster::enforce(&view, judged, template),
                events::reference(&CLUSTERS, key, &view.cluster.meta.uid),
                view.cluster.control_plane.clone(),
                sooner(
                    view.target_refusal.map(|_| TRY_AGAIN),
                    view.control_plane.is_err().then_some(LOOK_AGAIN),
                ),
            )
        };
        if let Some(patch) = plan.cluster {
            writer.write(patch.into_write(&CLUSTERS)).await?;
            return Ok(None);
        }
        if let Some(patch) = plan.status {
            writer
                .write(patch.into_write(&CLUSTERS).subresource("status"))
                .await?;
            announce(writer, &about, plan.notices);
        }
        if let Some((patch, reference)) = plan.control_plane.zip(control_plane)
            && let Some(kind) = self.0.locate(writer.api(), &reference.group_kind()).await?
        {
            writer.write(patch.into_write(&kind)).await?;
        }
        // A dry run stores no time, and would only repeat itself.
        let changes_at = plan.changes_at.filter(|_| !writer.is_dry_run());
        Ok(sooner(time_until(changes_at), look_again))
    }
}
