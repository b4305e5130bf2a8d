//! Applies resource sets to one Cluster, and keeps its binding.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::core::{ApiResource, GroupVersion};
use serde::de::IgnoredAny;
use serde_json::Value;
use trimtab_common::{
    Api, Collection, Key, Reconciler, Write, Writer, reconciler::Stale, write::Body,
};

use super::{
    context::Context,
    state::{IndexKey, Kind, sorted},
    watches::workloads,
};
use crate::{
    model::{CLUSTERS, ClusterResourceSetBinding, resource_collection},
    plan::{
        resource_set::{
            binding,
            binding::{Due, Plan, View},
            content::Resource,
        },
        writes,
    },
};

pub struct BindingReconciler(pub Context);

struct Prepared {
    stored: Option<Arc<ClusterResourceSetBinding>>,
    plan: Plan,
    has_cluster: bool,
    /// None while the workload cluster does not answer. Its binding is enqueued when it does.
    api: Option<Api>,
}

impl Reconciler for BindingReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::Binding)
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        let Some(Prepared {
            stored,
            plan,
            has_cluster,
            api,
        }) = self.prepare(key)
        else {
            return Ok(None);
        };
        let Some(mut wanted) = plan.binding else {
            let Some(stored) = stored else {
                return Ok(None);
            };
            // Without its record, what was to be applied once would be applied again.
            if !has_cluster
                && writer
                    .api()
                    .get::<IgnoredAny>(&CLUSTERS.within(&key.namespace), &key.name)
                    .await?
                    .is_some()
            {
                return Err(Stale(format!("Cluster {key}")).into());
            }
            writer
                .write(writes::delete(
                    &*stored,
                    "its Cluster or its last set is going",
                ))
                .await?;
            return Ok(None);
        };
        let mut failures = BTreeMap::new();
        if let Some(api) = api {
            let mut applier = Applier {
                api,
                writer,
                discovered: BTreeMap::new(),
            };
            for due in &plan.due {
                let outcome = applier.apply_resource(&key.namespace, due).await;
                if let Err(error) = &outcome {
                    failures
                        .entry(due.set.clone())
                        .or_insert(format!("{error:#}"));
                }
                binding::record(&mut wanted, due, outcome.ok(), jiff::Timestamp::now());
            }
        }
        let failure = failures.values().next().cloned();
        self.note_failures(key, failures);
        match stored {
            Some(stored) => {
                if let Some(write) = writes::spec(&*stored, &wanted, "what has been applied") {
                    writer.write(write).await?;
                }
            }
            None => {
                writer
                    .write(writes::create(
                        &wanted,
                        "a resource set selects its Cluster",
                    ))
                    .await?;
            }
        }
        failure.map_or(Ok(None), |why| Err(anyhow!(why)))
    }
}

impl BindingReconciler {
    fn prepare(&self, key: &Key) -> Option<Prepared> {
        let mut state = self.0.state.lock();
        let stored = state.bindings.get(key).cloned();
        let mut sets = sorted(
            &state.resource_sets,
            &IndexKey::Namespace(key.namespace.clone()),
        );
        sets.retain(|set| state.scope.covers(&set.metadata));
        let is_ours = !sets.is_empty()
            || stored
                .as_ref()
                .is_some_and(|it| state.scope.covers(&it.metadata));
        // An unreadable set, binding or Cluster would pass for a deleted one.
        let is_held = self.0.process.api().unreadable().iter().any(|it| {
            it.key.namespace == key.namespace && it.kind.resource().kind.starts_with("Cluster")
        });
        if !is_ours || is_held || self.0.leaves_alone(&state, key) {
            return None;
        }
        let cluster = state.cluster(key);
        let has_cluster = cluster.is_some();
        let find = |resource: &_| state.resource(&key.namespace, resource);
        let plan = binding::plan(&View {
            cluster,
            binding: stored.as_deref(),
            sets,
            find: &find,
            scope: &state.scope,
        });
        let api = if plan.binding.is_some() {
            workloads::workload(&self.0, &mut state, key).api().ok()
        } else {
            None
        };
        Some(Prepared {
            stored,
            plan,
            has_cluster,
            api,
        })
    }

    fn note_failures(&self, cluster: &Key, failures: BTreeMap<String, String>) {
        let mut state = self.0.state.lock();
        if let Some(workload) = state.workloads.get_mut(cluster)
            && workload.apply_failures != failures
        {
            workload.apply_failures = failures;
            state.enqueue_soon(
                Kind::ResourceSet,
                &IndexKey::Namespace(cluster.namespace.clone()),
            );
        }
    }
}

/// Sends objects of any kind to a workload cluster.
struct Applier<'a> {
    api: Api,
    writer: &'a Writer,
    /// By API version.
    discovered: BTreeMap<String, APIResourceList>,
}

impl Applier<'_> {
    /// Returns the hash of what it has applied. An object that is refused does not stop the others.
    async fn apply_resource(&mut self, namespace: &str, due: &Due) -> anyhow::Result<String> {
        let reference = &due.resource;
        let resource = self
            .writer
            .api()
            .get::<Resource>(&resource_collection(reference, namespace), &reference.name)
            .await?;
        let resource = resource.with_context(|| format!("{reference} does not exist"))?;
        let summary = resource
            .summarize(reference)
            .map_err(|problem| anyhow!(problem.message))?;
        let mut outcome = Ok(());
        for object in resource
            .objects(reference)
            .map_err(|problem| anyhow!(problem.message))?
        {
            let name = format!(
                "{} {}",
                text(&object["kind"]),
                text(&object["metadata"]["name"])
            );
            let applied = self.apply_object(object, due).await.context(name);
            // A cluster that has stopped answering would make each of the others wait as long.
            if applied.as_ref().is_err_and(|error| {
                error
                    .downcast_ref()
                    .is_some_and(|it: &trimtab_common::ApiError| it.code().is_none())
            }) {
                return applied.map(|()| summary.hash);
            }
            outcome = outcome.and(applied);
        }
        outcome.map(|()| summary.hash)
    }

    async fn apply_object(&mut self, mut object: Value, due: &Due) -> anyhow::Result<()> {
        let (kind, key) = self.locate(&object).await?;
        let reason = format!("it is in {} of the resource set {}", due.resource, due.set);
        let existing = if due.replaces {
            self.api.get::<Value>(&kind, &key.name).await?
        } else {
            None
        };
        let write = match existing {
            Some(existing) => {
                object["metadata"]["resourceVersion"] =
                    existing["metadata"]["resourceVersion"].clone();
                Write::update(&kind, &key, Body::Json(object), reason)
            }
            None => Write::create(&kind, &key, Body::Json(object), reason),
        };
        match self.writer.write_to(&self.api, write).await {
            Err(error) if error.is_conflict() && !due.replaces => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    async fn locate(&mut self, object: &Value) -> anyhow::Result<(Collection, Key)> {
        let api_version = text(&object["apiVersion"]);
        let kind = text(&object["kind"]);
        if !self.discovered.contains_key(api_version) {
            let served = self.api.discover(api_version).await?.unwrap_or_default();
            self.discovered.insert(api_version.into(), served);
        }
        let mut resources = self
            .discovered
            .get(api_version)
            .into_iter()
            .flat_map(|list| &list.resources);
        let resource = resources
            .find(|it| it.kind == kind && !it.name.contains('/'))
            .with_context(|| format!("the cluster does not serve this kind in {api_version}"))?;
        let namespace = match text(&object["metadata"]["namespace"]) {
            _ if !resource.namespaced => "",
            "" => "default",
            given => given,
        };
        let names = ApiResource::from_gvk_with_plural(
            &api_version.parse::<GroupVersion>()?.with_kind(kind),
            &resource.name,
        );
        Ok((
            Collection::dynamic(names).within(namespace),
            Key::new(namespace, text(&object["metadata"]["name"])),
        ))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
