//! The MachineSet reconciler.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::Value;
use trimtab_common::{ApiError, Collection, Key, Pass, Reconciler, Write, write::Body};

use super::{
    context::Context,
    save,
    state::{Kind, State, children, cluster_of, orphans, parent},
};
use crate::{
    model::{Cluster, External, MACHINES, Machine, MachineSet, Reference, owners},
    plan::{
        Problem,
        set::{self, Plan, View, candidates, clones},
    },
};

/// Writes to one set's Machines that are in flight at once.
const AT_ONCE: usize = 8;

/// What carrying a plan out needs from the caches.
#[derive(Default)]
struct Supplies {
    /// Each template, its kind and its clones' kind.
    templates: Vec<(Reference, Collection, Collection)>,
    /// Templates as they are, and with the Cluster as an owner.
    owned: Vec<(Collection, ObjectMeta, ObjectMeta)>,
    /// Clones that the set still owns, and that neither a Machine nor a reservation names.
    strays: Vec<(Collection, External)>,
}

pub struct SetReconciler(pub Context);

impl Reconciler for SetReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Set)
    }

    fn begin_term(&self) {
        self.0.doubt_caches();
    }

    async fn reconcile(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        self.0.with_fresh_caches(pass, self.keep(key, pass)).await
    }
}

impl SetReconciler {
    async fn keep(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        self.0.watch_kinds(self.kinds(key)).await;
        let Some((stored, mut plan, supplies)) = self.plan(key) else {
            return Ok(None);
        };
        // Strays go before the finalizer can.
        for (kind, stray) in &supplies.strays {
            delete_stray(kind, stray, pass).await?;
        }
        let mut update = self.0.update(&*stored, &plan.set);
        let wrote = update
            .write_spec(pass, "defaults, finalizer or reservations")
            .await?;
        let outcome = carry_out(pass, &plan, &supplies).await;
        if wrote {
            return outcome.map(|()| None);
        }
        if let Err(error) = &outcome
            && error
                .downcast_ref()
                .is_some_and(|error: &ApiError| matches!(error.code(), Some(400 | 403 | 422)))
        {
            plan.report_refusal(&stored, format!("{error:#}"), jiff::Timestamp::now());
            update = self.0.update(&*stored, &plan.set);
        }
        let held = update.write_rest(pass).await?;
        outcome.map(|()| held)
    }

    /// Its templates, their clones and its control plane.
    fn kinds(&self, key: &Key) -> Vec<Reference> {
        let state = self.0.state.lock();
        let Some(set) = state
            .sets
            .get(key)
            .filter(|it| state.claim.covers(&it.metadata))
        else {
            return Vec::new();
        };
        let cluster = state.cluster(&key.sibling(&set.spec.cluster_name));
        let own = set
            .spec
            .template
            .spec
            .references()
            .flat_map(|it| [it.clone(), it.cloned_as("")]);
        own.chain(cluster.and_then(|it| it.spec.control_plane_ref.clone()))
            .collect()
    }

    fn plan(&self, key: &Key) -> Option<(Arc<MachineSet>, Plan, Supplies)> {
        let state = self.0.state.lock();
        let stored = state
            .sets
            .get(key)
            .filter(|it| self.0.keeps(&state, &***it, &it.spec.cluster_name))?;
        let set = &**stored;
        let cluster = state.cluster(&cluster_of(set, &set.spec.cluster_name));
        let control_plane = cluster.and_then(|it| it.spec.control_plane_ref.as_ref());
        let plan = set::plan(&View {
            set,
            deployment: parent(&state.deployments, set),
            cluster,
            machines: children(&state.machines, set),
            orphans: orphans(&state.machines, key),
            templates: find_templates(&state, set),
            control_plane: control_plane.map(|reference| state.external(key, reference)),
            is_name_taken: &|name| state.machines.get(&key.sibling(name)).is_some(),
            claim: &state.claim,
            now: jiff::Timestamp::now(),
        });
        let supplies = if plan.may_tidy {
            gather(&state, &plan.set, cluster)
        } else {
            Supplies::default()
        };
        Some((stored.clone(), plan, supplies))
    }
}

fn find_templates(state: &State, set: &MachineSet) -> Result<(), Problem> {
    let spec = &set.spec.template.spec;
    state.find_templates(&Key::of(set), spec)?;
    spec.references()
        .try_for_each(|template| state.provider(&template.cloned_as("")).map(drop))
}

fn gather(state: &State, set: &MachineSet, cluster: Option<&Cluster>) -> Supplies {
    let key = Key::of(set);
    let mut supplies = Supplies::default();
    for template in set.spec.template.spec.references() {
        let Some(clones) = state.providers.get(&template.cloned_as("").group_kind()) else {
            continue;
        };
        for clone in clones.objects.find(&set.uid().unwrap_or_default().into()) {
            if candidates::is_stray(clone, set, state.machines.get(&clone.key()).is_some()) {
                supplies
                    .strays
                    .push((clones.collection.clone(), External::clone(clone)));
            }
        }
        if let (Ok(provider), Ok(object), Some(cluster)) = (
            state.provider(template),
            state.external(&key, template),
            cluster,
        ) {
            supplies.templates.push((
                template.clone(),
                provider.collection.within(&key.namespace),
                clones.collection.clone(),
            ));
            let mut meta = object.metadata.clone();
            owners::add(&mut meta, cluster, false);
            supplies
                .owned
                .push((provider.collection.clone(), object.metadata.clone(), meta));
        }
    }
    supplies
}

async fn delete_stray(kind: &Collection, stray: &External, pass: &Pass) -> Result<(), ApiError> {
    let key = stray.key();
    if pass
        .api()
        .get::<IgnoredAny>(&MACHINES.within(&key.namespace), &key.name)
        .await?
        .is_some()
    {
        return Ok(());
    }
    let uid = stray.metadata.uid.as_deref().unwrap_or_default();
    pass.write(Write::delete(
        kind,
        &key,
        uid,
        stray.metadata.resource_version.as_deref(),
        "no Machine was made for it",
    ))
    .await
}

/// One Machine that fails does not stop the others.
async fn carry_out(pass: &Pass, plan: &Plan, supplies: &Supplies) -> anyhow::Result<()> {
    let mut templates = Vec::new();
    for (reference, kind, clones) in supplies
        .templates
        .iter()
        .filter(|_| !plan.create.is_empty())
    {
        let template = pass
            .api()
            .get::<Value>(kind, &reference.name)
            .await?
            .with_context(|| format!("{reference} has gone"))?;
        templates.push((template, reference, clones));
    }
    let mut jobs: Vec<futures::future::BoxFuture<Result<(), ApiError>>> = Vec::new();
    for (machine, reason) in &plan.delete {
        jobs.push(Box::pin(async move {
            pass.write(save::delete(machine, reason)).await
        }));
    }
    for machine in &plan.create {
        jobs.push(Box::pin(create(pass, machine, &plan.set, &templates)));
    }
    for (old, new, reason) in &plan.edits {
        jobs.push(Box::pin(async move {
            save::spec(pass, old, new, reason).await.map(drop)
        }));
    }
    for (kind, old, new) in &supplies.owned {
        jobs.push(Box::pin(save::metadata(
            pass,
            kind,
            old,
            new,
            "it goes when its Cluster does",
        )));
    }
    let failures: Vec<_> = stream::iter(jobs)
        .buffer_unordered(AT_ONCE)
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .filter_map(Result::err)
        .collect();
    // A conflict says least.
    failures
        .into_iter()
        .min_by_key(ApiError::is_conflict)
        .map_or(Ok(()), |error| Err(error.into()))
}

/// The clones first and the Machine last, each under the reserved name, so that any step can be repeated.
async fn create(
    pass: &Pass,
    machine: &Machine,
    set: &MachineSet,
    templates: &[(Value, &Reference, &Collection)],
) -> Result<(), ApiError> {
    let key = Key::of(machine);
    for (template, reference, kind) in templates {
        let clone = clones::clone_of(
            template,
            reference,
            &kind.resource().api_version,
            machine,
            set,
        );
        match pass
            .write(
                Write::create(
                    kind,
                    &key,
                    Body::Json(clone),
                    format!("a clone of {reference}"),
                )
                .routine(),
            )
            .await
        {
            Err(error) if error.is_conflict() => {}
            outcome => outcome?,
        }
    }
    pass.write(save::create(machine, "its set has too few"))
        .await
}
