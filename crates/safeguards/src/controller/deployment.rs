//! Enforces the decision about one deployment.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use trimtab_cluster_api::{
    collections::{DEPLOYMENTS, MACHINES, SETS},
    metrics::set_blocker,
    names,
    values::sooner,
    writes::{self, Edit},
};
use trimtab_common::{Key, Reconciler, Writer, events};

use super::{
    admission::{self, Probe, RETRY_PERIOD},
    context::{Context, time_until},
    deciding,
    events::announce,
    reverts,
    templates::TemplateReconciler,
    views,
};
use crate::{
    model::{TemplateKey, format2},
    plan::{
        deployment::{Plan, enforce},
        subject::Kind,
    },
};

pub(super) struct DeploymentReconciler {
    pub context: Arc<Context>,
    pub templates: TemplateReconciler,
}

/// A plan, and what carrying it out needs from the caches.
struct Planned {
    plan: Plan,
    about: ObjectReference,
    /// The templates to keep before the deployment is said to be guarded.
    first_templates: Vec<TemplateKey>,
    /// To be refused before its pause is lifted.
    probe: Option<Probe>,
    /// It is paused, and the admission policies are too new to be relied on.
    awaits_admission: bool,
}

impl Reconciler for DeploymentReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        let state = self.context.state.lock();
        state.deployments.keys().cloned().collect()
    }

    fn on_started_leading(&self) {
        self.context.state.lock().start_over();
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        if !self.is_due(key) {
            return Ok(None);
        }
        self.context.catch_up(writer).await?;
        if reverts::of_deployment(&self.context, key, writer).await? {
            return Ok(None);
        }
        match self.plan(key) {
            Some(planned) => self.carry_out(planned, writer).await,
            None => Ok(None),
        }
    }
}

impl DeploymentReconciler {
    /// Spares a fleet that has no use for the safeguards all of their work.
    fn is_due(&self, key: &Key) -> bool {
        let state = self.context.state.lock();
        let view = views::deployment(&state, key, Timestamp::now());
        let is_concerned =
            view.is_some_and(|it| !it.policies.is_empty() || it.parent.is_some() || it.has_marks());
        !state.is_suspended && (is_concerned || state.decisions.has(&Kind::Deployment.key(key)))
    }

    fn plan(&self, key: &Key) -> Option<Planned> {
        let mut state = self.context.state.lock();
        let now = Timestamp::now();
        let subject = Kind::Deployment.key(key);
        deciding::decide_afresh(&mut state, &subject, now);
        let view = views::deployment(&state, key, now)?;
        let deployment = view.deployment;
        let is_installed =
            format2::is_held_by_pause(deployment) && admission::installed(&state).is_ok();
        let has_settled = now >= state.admission.changed_at + RETRY_PERIOD;
        let judged = state
            .decisions
            .get(&subject)
            .map(|it| (it.subject, it.decision));
        let mut plan = enforce(&view, judged, is_installed && has_settled);
        // Or each restart would take what the condition says of a template out, and put it back.
        if !views::has_checked_templates(&state, &view) {
            plan.status = None;
        }
        if judged.is_some() || view.has_marks() {
            set_blocker(key, plan.blocker.clone());
        }
        let is_new = judged.is_some() && deployment.annotation(names::POLICIES).is_none();
        let sets = view.sets.iter().filter(|_| is_new);
        Some(Planned {
            about: events::reference(&DEPLOYMENTS, key, &deployment.meta.uid),
            first_templates: sets.flat_map(|it| it.set.templates_to_keep()).collect(),
            probe: Probe::of_deployment(&view).filter(|_| plan.lifts_pause),
            awaits_admission: is_installed && !has_settled,
            plan,
        })
    }

    /// Each write brings another reconcile, which goes on from there.
    async fn carry_out(
        &self,
        planned: Planned,
        writer: &Writer,
    ) -> anyhow::Result<Option<Duration>> {
        let plan = planned.plan;
        let wrote_sets = !plan.sets.is_empty();
        for patch in plan.sets {
            writer.write(patch.into_write(&SETS)).await?;
        }
        for patch in plan.machines {
            writer.write(patch.into_write(&MACHINES)).await?;
        }
        if wrote_sets && !writer.is_dry_run() {
            return Ok(None);
        }
        if let Some(patch) = plan.deployment {
            for template in &planned.first_templates {
                // The templates' own reconciler tries again, and reports a failure. That must not delay the guard.
                let _ = self.templates.sync(template, writer).await;
            }
            if let Some(probe) = planned.probe.filter(|_| !writer.is_dry_run())
                && probe.send(writer.api()).await?.is_err()
            {
                return Ok(Some(RETRY_PERIOD));
            }
            writer.write(patch.into_write(&DEPLOYMENTS)).await?;
            announce(writer, &planned.about, plan.notice);
            return Ok(None);
        }
        if let Some(patch) = plan.status {
            let write = patch.into_write(&DEPLOYMENTS).subresource("status");
            writer.write(write).await?;
            announce(writer, &planned.about, plan.status_notices);
        }
        if let Some(write) = plan.history.as_ref().and_then(Edit::to_write) {
            writer.write(write.routine()).await?;
        }
        for revision in &plan.expired {
            let write = writes::delete(revision, "the history is full");
            writer.write(write.routine()).await?;
        }
        // A dry run stores no time, and would only repeat itself.
        Ok(sooner(
            time_until(plan.changes_at).filter(|_| !writer.is_dry_run()),
            planned.awaits_admission.then_some(RETRY_PERIOD),
        ))
    }
}
