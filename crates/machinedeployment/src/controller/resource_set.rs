//! The `ClusterResourceSet` reconciler, and the watches of the `ConfigMaps` and Secrets that sets name.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;
use trimtab_common::{
    Cache, Collection, Key, Pass, Reconciler, Text,
    watch::{Event, Source},
};

use super::{
    context::Context,
    save,
    state::{IndexKey, Kind, State, sorted},
};
use crate::{
    model::{Cluster, ClusterResourceSet, ResourceKind, ResourceRef},
    plan::{
        Problem,
        resource_set::{
            self, Plan, Recipient, View,
            content::{Lookup, Resource},
        },
    },
};

/// One resource is watched by its name, so that no other Secret of the cluster is ever read.
pub struct ResourceWatch {
    lookup: Lookup,
    _task: AbortOnDropHandle<Option<()>>,
}

pub struct ResourceSetReconciler(pub Context);

pub fn collection(resource: &ResourceRef, namespace: &str) -> Collection {
    match resource.kind {
        ResourceKind::ConfigMap => Collection::of::<ConfigMap>().within(namespace),
        ResourceKind::Secret => Collection::of::<Secret>().within(namespace),
    }
}

impl Reconciler for ResourceSetReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::ResourceSet)
    }

    async fn reconcile(&self, key: &Key, pass: &Pass) -> anyhow::Result<Option<Duration>> {
        let Some((stored, plan)) = self.plan(key) else {
            return Ok(None);
        };
        let held = self
            .0
            .update(&*stored, &plan.set)
            .write(pass, "its finalizer or its defaults")
            .await?;
        for owned in &plan.owned {
            save::metadata(
                pass,
                &collection(&owned.resource, &key.namespace),
                &owned.old,
                &owned.new,
                "a resource set names it",
            )
            .await?;
        }
        Ok(held)
    }
}

impl ResourceSetReconciler {
    fn plan(&self, key: &Key) -> Option<(Arc<ClusterResourceSet>, Plan)> {
        let mut state = self.0.state.lock();
        let stored = state
            .resource_sets
            .get(key)
            .filter(|it| state.claim.covers(&it.metadata))?
            .clone();
        for resource in &stored.spec.resources {
            state
                .resources
                .entry((key.namespace.clone(), resource.clone()))
                .or_insert_with(|| ResourceWatch {
                    lookup: Lookup::Pending,
                    _task: self.0.process.spawn_while_held(follow(
                        self.0.clone(),
                        key.namespace.clone(),
                        resource.clone(),
                    )),
                });
        }
        let namespace = IndexKey::Namespace(key.namespace.clone());
        let name = stored.name_any();
        let clusters = sorted(&state.clusters, &namespace).into_iter();
        let plan = resource_set::plan(&View {
            set: &stored,
            recipients: clusters
                .map(|cluster| recipient(&state, cluster, &name))
                .collect(),
            is_bound: state
                .bindings
                .find(&namespace)
                .flat_map(|it| &it.spec.bindings)
                .any(|it| it.cluster_resource_set_name == name),
            find: &|resource| state.resource(&key.namespace, resource),
            claim: &state.claim,
            now: jiff::Timestamp::now(),
        });
        Some((stored, plan))
    }
}

fn recipient<'a>(state: &'a State, cluster: &'a Cluster, set: &str) -> Recipient<'a> {
    let key = Key::of(cluster);
    let failure =
        state
            .workloads
            .get(&key)
            .and_then(|workload| match workload.connection().problem() {
                Some(problem) => Some(problem.message.clone()),
                None => workload.apply_failures.get(set).cloned(),
            });
    Recipient {
        cluster,
        binding: state.bindings.get(&key).map(|it| &**it),
        failure,
    }
}

async fn follow(context: Context, namespace: Text, resource: ResourceRef) {
    let (lookups, mut seen) = tokio::sync::watch::channel(Lookup::Pending);
    let own = resource.clone();
    let source = Source::json(
        collection(&resource, &namespace).named(&resource.name),
        move |object: Resource| {
            object
                .summarize(&own)
                .map_or_else(Lookup::Unusable, |summary| Lookup::Found(Arc::new(summary)))
        },
    );
    let missing = Lookup::missing(&resource);
    let mut cache = Cache::new(|_: &Lookup| Key::default());
    let watch = context
        .process
        .watch_while_held(context.process.api(), source, move |event| {
            let is_settled = !matches!(event, Event::Init | Event::InitApply(_));
            cache.apply(event);
            if is_settled {
                lookups.send_replace(cache.all().next().map_or(&missing, |it| it).clone());
            }
        });
    let mut status = watch.status().clone();
    loop {
        tokio::select! {
            Ok(()) = seen.changed() => {}
            Ok(()) = status.changed() => {}
            else => return,
        }
        let lookup = match &status.borrow().problem {
            Some(why) => Lookup::Unusable(Problem::new("ResourceUnreadable", why)),
            None => seen.borrow().clone(),
        };
        let mut state = context.state.lock();
        if let Some(watch) = state
            .resources
            .get_mut(&(namespace.clone(), resource.clone()))
        {
            watch.lookup = lookup;
        }
        for kind in [Kind::ResourceSet, Kind::Binding] {
            state.wake(kind, &IndexKey::Namespace(namespace.clone()));
        }
    }
}

impl State {
    pub fn resource(&self, namespace: &Text, resource: &ResourceRef) -> Lookup {
        self.resources
            .get(&(namespace.clone(), resource.clone()))
            .map_or(Lookup::Pending, |it| it.lookup.clone())
    }

    pub fn forget_unused_resources(&mut self, namespace: &Text) {
        let sets = self
            .resource_sets
            .find(&IndexKey::Namespace(namespace.clone()));
        let used: Vec<_> = sets.flat_map(|set| &set.spec.resources).collect();
        self.resources
            .retain(|(own, resource), _| own != namespace || used.contains(&resource));
    }
}
