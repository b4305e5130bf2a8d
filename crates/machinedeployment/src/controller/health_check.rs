//! The MachineHealthCheck reconciler.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use kube::ResourceExt;
use serde_json::Value;
use trimtab_common::{
    ApiError, Collection, Key, Reconciler, Write, Writer, events::Event, write::Body,
};

use super::{
    context::Context,
    save,
    save::is_stale_plan,
    state::{IndexKey, Kind, cluster_of, sorted},
    watches::{freshness, workloads},
};
use crate::{
    model::{
        Machine, MachineHealthCheck, Reference, TemplateRef,
        conditions::{ConditionType, Reason},
    },
    plan::{
        Problem, health_check,
        health_check::{MachineUpdate, Plan, Request, Target, View},
        set::clones,
        settings::Controller,
        sooner, writes,
    },
};

pub struct HealthCheckReconciler(pub Context);

struct Prepared {
    stored: Arc<MachineHealthCheck>,
    plan: Plan,
    /// Otherwise the check is the manager's, and only Trimtab's own Machines are marked.
    is_ours: bool,
}

impl Reconciler for HealthCheckReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::HealthCheck)
    }

    fn on_started_leading(&self) {
        freshness::invalidate_caches(&self.0);
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        freshness::wait_for_fresh_caches(&self.0, writer).await?;
        let Some(Prepared {
            stored,
            mut plan,
            is_ours,
        }) = self.prepare(key)
        else {
            return Ok(None);
        };
        // One Machine that fails does not stop the others.
        let mut outcome = Ok(());
        for mark in &plan.updates {
            outcome = outcome.and(self.carry_out(&stored, mark, writer).await);
        }
        let mut held = None;
        if is_ours {
            if let Err(error) = &outcome
                && !error.downcast_ref().is_some_and(is_stale_plan)
            {
                let problem = Problem::new(Reason::RemediationFailed, format!("{error:#}"));
                plan.check = health_check::stalled(&stored, &problem, jiff::Timestamp::now());
            }
            let mut update = save::update(&self.0, &*stored, &plan.check);
            if !update
                .write_spec(writer, "its defaults or its owner")
                .await?
            {
                held = update.write_rest(writer).await?;
                if let Some(message) = plan.restricted {
                    writer.record(Event::warning(
                        writes::reference(&*stored),
                        "RemediationRestricted",
                        message,
                    ));
                }
            }
        }
        outcome.map(|()| sooner(plan.requeue_after, held))
    }
}

impl HealthCheckReconciler {
    fn prepare(&self, key: &Key) -> Option<Prepared> {
        let mut state = self.0.state.lock();
        let stored = state.health_checks.get(key)?.clone();
        let cluster_key = cluster_of(&*stored, &stored.spec.cluster_name);
        let own = IndexKey::Cluster(cluster_key.clone());
        let is_ours = self.0.settings.runs(Controller::MachineHealthCheck)
            && state.scope.covers(&stored.metadata);
        let has_our_machines = state
            .machines
            .find(&own)
            .any(|it| state.scope.covers(&it.metadata));
        if !is_ours && !has_our_machines
            || self.0.leaves_alone(&state, &cluster_key)
            || self.0.depends_on_unreadable(&*stored, &cluster_key.name)
        {
            return None;
        }
        let now = jiff::Timestamp::now();
        if state.cluster(&cluster_key).is_none() {
            let check =
                health_check::stalled(&stored, &Problem::no_cluster(&cluster_key.name), now);
            return Some(Prepared {
                stored,
                plan: Plan {
                    check,
                    ..Plan::default()
                },
                is_ours,
            });
        }
        workloads::workload(&self.0, &mut state, &cluster_key);
        let workload = state.workloads.get(&cluster_key)?;
        let targets = sorted(&state.machines, &own)
            .into_iter()
            .map(|machine| Target {
                machine,
                node: machine.node_name().and_then(|name| workload.node(name)),
            });
        let plan = health_check::plan(&View {
            check: &stored,
            cluster: state.cluster(&cluster_key)?,
            machines: targets.collect(),
            checks: sorted(&state.health_checks, &own),
            connection: workload.connection(),
            scope: &state.scope,
            now,
        });
        Some(Prepared {
            stored,
            plan,
            is_ours,
        })
    }

    /// A request exists only while its Machine is marked as unhealthy, so that a crash leaves none behind.
    async fn carry_out(
        &self,
        check: &MachineHealthCheck,
        mark: &MachineUpdate,
        writer: &Writer,
    ) -> anyhow::Result<()> {
        let template = check.spec.remediation.template_ref.as_ref();
        if let (Some(template), Some(Request::Delete)) = (template, mark.request) {
            self.withdraw_request(template, &mark.old, writer).await?;
        }
        save::status(writer, &mark.old, &mark.new).await?;
        if let Some(failure) = mark
            .new
            .condition(ConditionType::HealthCheckSucceeded)
            .filter(|it| it.status == "False")
            && mark.old.holds(ConditionType::HealthCheckSucceeded) != Some(false)
        {
            writer.record(Event::warning(
                writes::reference(&mark.old),
                "MachineMarkedUnhealthy",
                &failure.message,
            ));
        }
        if let (Some(template), Some(Request::Create)) = (template, mark.request) {
            self.make_request(template, &mark.old, writer).await?;
        }
        Ok(())
    }

    /// A remediation provider's CRDs need claim no contract: the reference has the version.
    fn locate(
        &self,
        reference: &Reference,
        version: &str,
        beside: &Machine,
    ) -> anyhow::Result<Collection> {
        let crd = self.0.state.lock().crd(&reference.group_kind()).cloned();
        let crd = crd.with_context(|| {
            format!(
                "no CRD defines {}.{}: install its provider",
                reference.kind, reference.api_group
            )
        })?;
        Ok(crd.collection(version).within(&Key::of(beside).namespace))
    }

    async fn make_request(
        &self,
        template: &TemplateRef,
        machine: &Machine,
        writer: &Writer,
    ) -> anyhow::Result<()> {
        let reference = template.reference();
        let requests = self.locate(&reference.cloned_as(""), template.version(), machine)?;
        if find_uid(&requests, machine, writer).await?.is_some() {
            return Ok(());
        }
        let templates = self.locate(&reference, template.version(), machine)?;
        let object = writer
            .api()
            .get::<Value>(&templates, &reference.name)
            .await?
            .with_context(|| format!("{reference} does not exist"))?;
        let request =
            clones::clone_of(&object, &reference, &template.api_version, machine, machine);
        Ok(writer
            .write(Write::create(
                &requests,
                &Key::of(machine),
                Body::Json(request),
                "its Machine is unhealthy",
            ))
            .await?)
    }

    async fn withdraw_request(
        &self,
        template: &TemplateRef,
        machine: &Machine,
        writer: &Writer,
    ) -> Result<(), ApiError> {
        // Without its CRD there can be no request.
        if let Ok(requests) = self.locate(
            &template.reference().cloned_as(""),
            template.version(),
            machine,
        ) && let Some(uid) = find_uid(&requests, machine, writer).await?
        {
            writer
                .write(Write::delete(
                    &requests,
                    &Key::of(machine),
                    &uid,
                    None,
                    "its Machine is healthy again",
                ))
                .await?;
        }
        Ok(())
    }
}

/// A request has its Machine's name.
async fn find_uid(
    requests: &Collection,
    machine: &Machine,
    writer: &Writer,
) -> Result<Option<String>, ApiError> {
    let request = writer
        .api()
        .get::<Value>(requests, &machine.name_any())
        .await?;
    Ok(request.and_then(|it| it["metadata"]["uid"].as_str().map(String::from)))
}
