//! The MachineSet reconciler.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::Value;
use trimtab_common::{ApiError, Collection, Key, Reconciler, Write, Writer, write::Body};

use super::{
    context::Context,
    save,
    state::{Kind, State, children, cluster_of, orphans, parent},
    watches::{freshness, providers},
};
use crate::{
    model::{Cluster, External, MACHINES, Machine, MachineSet, Reference, owners},
    plan::{
        Problem, set,
        set::{Plan, View, candidates, clones},
        sooner, writes,
        writes::Edit,
    },
};

/// Writes to one set's Machines that are in flight at once.
const AT_ONCE: usize = 8;

/// What carrying a plan out needs from the caches.
#[derive(Default)]
struct CachedInputs {
    templates: Vec<TemplateInput>,
    /// Clones that the set still owns, and that neither a Machine nor a reservation names.
    unused_clones: Vec<(Collection, External)>,
}

/// One of the set's two templates.
struct TemplateInput {
    reference: Reference,
    kind: Collection,
    clone_kind: Collection,
    metadata: ObjectMeta,
    /// The same, with the Cluster as an owner.
    owned_metadata: ObjectMeta,
}

pub struct SetReconciler(pub Context);

impl Reconciler for SetReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Set)
    }

    fn on_started_leading(&self) {
        freshness::invalidate_caches(&self.0);
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        freshness::with_fresh_caches(&self.0, writer, self.plan_and_write(key, writer)).await
    }
}

impl SetReconciler {
    async fn plan_and_write(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        providers::watch_kinds(&self.0, self.kinds(key)).await;
        let Some((stored, mut plan, inputs)) = self.plan(key) else {
            return Ok(None);
        };
        // Delete unused clones first: once the finalizer has gone, nothing would.
        for (kind, unused) in &inputs.unused_clones {
            delete_unused_clone(kind, unused, writer).await?;
        }
        let mut update = save::update(&self.0, &*stored, &plan.set);
        let wrote = update
            .write_spec(writer, "defaults, finalizer or reservations")
            .await?;
        let outcome = carry_out(writer, &plan, &inputs).await;
        if wrote {
            return outcome.map(|()| None);
        }
        if let Err(error) = &outcome
            && error
                .downcast_ref()
                .is_some_and(|error: &ApiError| matches!(error.code(), Some(400 | 403 | 422)))
        {
            plan.report_refusal(&stored, format!("{error:#}"), jiff::Timestamp::now());
            update = save::update(&self.0, &*stored, &plan.set);
        }
        let held = update.write_rest(writer).await?;
        outcome.map(|()| sooner(held, plan.requeue_after))
    }

    /// Its templates, their clones and its control plane.
    fn kinds(&self, key: &Key) -> Vec<Reference> {
        let state = self.0.state.lock();
        let Some(set) = state
            .sets
            .get(key)
            .filter(|it| state.scope.covers(&it.metadata))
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

    fn plan(&self, key: &Key) -> Option<(Arc<MachineSet>, Plan, CachedInputs)> {
        let state = self.0.state.lock();
        let stored = state
            .sets
            .get(key)
            .filter(|it| self.0.keeps(&state, &***it, &it.spec.cluster_name))?;
        let set = &**stored;
        let cluster = state.cluster(&cluster_of(set, &set.spec.cluster_name));
        let control_plane = cluster.and_then(|it| it.spec.control_plane_ref.as_ref());
        let bootstrap = set.spec.template.spec.bootstrap.config_ref.as_ref();
        let plan = set::plan(&View {
            set,
            deployment: parent(&state.deployments, set),
            cluster,
            machines: children(&state.machines, set),
            orphans: orphans(&state.machines, key),
            templates: find_templates(&state, set),
            bootstrap_template: bootstrap.and_then(|it| state.external(key, it).ok()),
            control_plane: control_plane.map(|reference| state.external(key, reference)),
            is_name_taken: &|name| state.machines.get(&key.sibling(name)).is_some(),
            scope: &state.scope,
            now: jiff::Timestamp::now(),
        });
        let inputs = if plan.may_tidy {
            gather(&state, &plan.set, cluster)
        } else {
            CachedInputs::default()
        };
        Some((stored.clone(), plan, inputs))
    }
}

fn find_templates(state: &State, set: &MachineSet) -> Result<(), Problem> {
    let spec = &set.spec.template.spec;
    state.find_templates(&Key::of(set), spec)?;
    spec.references()
        .try_for_each(|template| state.provider(&template.cloned_as("")).map(drop))
}

fn gather(state: &State, set: &MachineSet, cluster: Option<&Cluster>) -> CachedInputs {
    let key = Key::of(set);
    let mut inputs = CachedInputs::default();
    for template in set.spec.template.spec.references() {
        let Some(clones) = state.providers.get(&template.cloned_as("").group_kind()) else {
            continue;
        };
        for clone in clones.objects.find(&set.uid().unwrap_or_default().into()) {
            if candidates::is_unused_clone(clone, set, state.machines.get(&clone.key()).is_some()) {
                inputs
                    .unused_clones
                    .push((clones.collection.clone(), External::clone(clone)));
            }
        }
        if let (Ok(provider), Ok(object), Some(cluster)) = (
            state.provider(template),
            state.external(&key, template),
            cluster,
        ) {
            let mut owned_metadata = object.metadata.clone();
            owners::add(&mut owned_metadata, cluster, false);
            inputs.templates.push(TemplateInput {
                reference: template.clone(),
                kind: provider.collection.within(&key.namespace),
                clone_kind: clones.collection.clone(),
                metadata: object.metadata.clone(),
                owned_metadata,
            });
        }
    }
    inputs
}

async fn delete_unused_clone(
    kind: &Collection,
    unused: &External,
    writer: &Writer,
) -> Result<(), ApiError> {
    let key = unused.key();
    if writer
        .api()
        .get::<IgnoredAny>(&MACHINES.within(&key.namespace), &key.name)
        .await?
        .is_some()
    {
        return Ok(());
    }
    let uid = unused.metadata.uid.as_deref().unwrap_or_default();
    writer
        .write(Write::delete(
            kind,
            &key,
            uid,
            unused.metadata.resource_version.as_deref(),
            "no Machine was made for it",
        ))
        .await
}

/// One Machine that fails does not stop the others.
async fn carry_out(writer: &Writer, plan: &Plan, inputs: &CachedInputs) -> anyhow::Result<()> {
    let mut templates = Vec::new();
    if !plan.create.is_empty() {
        for input in &inputs.templates {
            let reference = &input.reference;
            let template = writer
                .api()
                .get::<Value>(&input.kind, &reference.name)
                .await?
                .with_context(|| format!("{reference} has gone"))?;
            templates.push((template, reference, &input.clone_kind));
        }
    }
    let mut jobs: Vec<futures::future::BoxFuture<Result<(), ApiError>>> = Vec::new();
    for (machine, reason) in &plan.delete {
        jobs.push(Box::pin(async move {
            writer.write(writes::delete(machine, reason)).await
        }));
    }
    for machine in &plan.create {
        jobs.push(Box::pin(create(writer, machine, &plan.set, &templates)));
    }
    for write in plan.edits.iter().filter_map(Edit::to_write) {
        jobs.push(Box::pin(writer.write(write)));
    }
    for input in &inputs.templates {
        jobs.push(Box::pin(save::metadata(
            writer,
            &input.kind,
            &input.metadata,
            &input.owned_metadata,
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
    // Report a real failure before a conflict, which only means that the plan is stale.
    failures
        .into_iter()
        .min_by_key(ApiError::is_conflict)
        .map_or(Ok(()), |error| Err(error.into()))
}

/// The clones first and the Machine last, each under the reserved name, so that any step can be repeated.
async fn create(
    writer: &Writer,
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
        match writer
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
    writer
        .write(writes::create(machine, "its set has too few"))
        .await
}
