//! One reconcile of a MachineSet.

use anyhow::Context;
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde_json::Value;
use trimtab_common::{ApiError, Collection, Key, Pass, Write, write::Body};

use super::{
    Keeper, providers, save,
    state::{State, children, cluster_of, orphans, parent},
};
use crate::{
    model::{Cluster, External, MACHINES, Machine, MachineSet, Reference, names, owners},
    plan::{
        Problem, preflight,
        set::{self, Plan, View},
    },
};

/// Writes to one set's Machines that are in flight at once.
const AT_ONCE: usize = 8;

/// What carrying a plan out needs from the caches.
struct Supplies {
    /// Each template, its kind and its clones' kind.
    templates: Vec<(Reference, Collection, Collection)>,
    /// Templates as they are, and with the Cluster as an owner.
    owned: Vec<(Collection, ObjectMeta, ObjectMeta)>,
    /// Clones that the set still owns, and that neither a Machine nor a reservation names.
    strays: Vec<(Collection, External)>,
}

impl Keeper {
    pub(super) async fn keep_set(&self, key: &Key, pass: &Pass) -> anyhow::Result<()> {
        let kinds: Vec<_> = {
            let state = self.state.lock();
            let Some(set) = state
                .sets
                .get(key)
                .filter(|it| state.claim.covers(&it.metadata))
            else {
                return Ok(());
            };
            let control_plane = state
                .clusters
                .get(&cluster_of(&**set, &set.spec.cluster_name))
                .and_then(|it| it.spec.control_plane_ref.clone());
            set.spec
                .template
                .spec
                .references()
                .flat_map(|it| [it.clone(), it.cloned_as("")])
                .chain(control_plane)
                .collect()
        };
        self.watch_kinds(kinds).await;
        let Some((stored, mut plan, supplies)) = prepare(&self.state.lock(), key) else {
            return Ok(());
        };

        // Strays go before the finalizer can.
        for (kind, stray) in &supplies.strays {
            if pass
                .api()
                .get::<serde::de::IgnoredAny>(&MACHINES.within(&key.namespace), &stray.key().name)
                .await?
                .is_none()
            {
                let (uid, revision) = (
                    stray.metadata.uid.as_deref().unwrap_or_default(),
                    stray.metadata.resource_version.as_deref(),
                );
                pass.write(Write::delete(
                    kind,
                    &stray.key(),
                    uid,
                    revision,
                    "no Machine was made for it",
                ))
                .await?;
            }
        }
        let wrote = save::spec(
            pass,
            &stored,
            &plan.set,
            "defaults, finalizer or reservations",
        )
        .await?;
        let outcome = carry_out(pass, &plan, &supplies).await;
        if !wrote {
            if let Err(error) = &outcome
                && error
                    .downcast_ref()
                    .is_some_and(|error: &ApiError| matches!(error.code(), Some(400 | 403 | 422)))
            {
                plan.report_refusal(&stored, format!("{error:#}"), jiff::Timestamp::now());
            }
            save::status(pass, &stored, &plan.set).await?;
        }
        outcome
    }
}

fn prepare(state: &State, key: &Key) -> Option<(MachineSet, Plan, Supplies)> {
    let stored = &**state
        .sets
        .get(key)
        .filter(|it| state.claim.covers(&it.metadata))?;
    let cluster = state
        .clusters
        .get(&cluster_of(stored, &stored.spec.cluster_name))
        .map(|it| &**it);
    let plan = set::plan(&View {
        set: stored,
        deployment: parent(&state.deployments, stored).map(|it| &**it),
        cluster,
        machines: children(&state.machines, stored),
        orphans: orphans(&state.machines, key),
        obstacle: check_creation(state, stored, cluster).err(),
        is_name_taken: &|name| state.machines.get(&key.sibling(name)).is_some(),
        claim: &state.claim,
        now: jiff::Timestamp::now(),
    });
    let mut supplies = Supplies {
        templates: Vec::new(),
        owned: Vec::new(),
        strays: Vec::new(),
    };
    let reserved = plan.set.names(names::CREATING);
    for template in stored
        .spec
        .template
        .spec
        .references()
        .filter(|_| plan.may_tidy)
    {
        let Some(clones) = state.providers.get(&providers::id(&template.cloned_as(""))) else {
            continue;
        };
        let is_stray = |clone: &&std::sync::Arc<External>| {
            let is_named = state.machines.get(&clone.key()).is_some()
                || reserved.iter().any(|name| clone.key().name == &**name);
            !is_named
                && clone.metadata.deletion_timestamp.is_none()
                && owners::controller(&clone.metadata).is_none()
        };
        let strays = clones
            .objects
            .find(&stored.uid().unwrap_or_default().into())
            .filter(is_stray);
        supplies
            .strays
            .extend(strays.map(|clone| (clones.collection.clone(), External::clone(clone))));
        let (Ok(provider), Ok(object), Some(cluster)) = (
            state.provider(template),
            state.external(key, template),
            cluster,
        ) else {
            continue;
        };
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
    Some((stored.clone(), plan, supplies))
}

fn check_creation(
    state: &State,
    set: &MachineSet,
    cluster: Option<&Cluster>,
) -> Result<(), Problem> {
    let (key, spec) = (Key::of(set), &set.spec.template.spec);
    if cluster.is_some_and(owners::is_deleting) {
        return Err(Problem::new(
            "ClusterDeleting",
            "the Cluster is being deleted",
        ));
    }
    state.find_templates(&key, spec)?;
    spec.references()
        .try_for_each(|template| state.provider(&template.cloned_as("")).map(drop))?;
    let control_plane = cluster.and_then(|cluster| cluster.spec.control_plane_ref.as_ref());
    control_plane.map_or(Ok(()), |reference| {
        preflight::check(set, state.external(&key, reference)?)
    })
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
        let clone = set::clone_of(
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
