//! The `ClusterResourceSet` reconciler.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use trimtab_common::{Key, Reconciler, Writer};

use super::{
    context::Context,
    save,
    state::{IndexKey, Kind, State, resource::ResourceWatch, sorted},
    watches::resources::follow,
};
use crate::{
    model::{Cluster, ClusterResourceSet, resource_collection},
    plan::{
        resource_set,
        resource_set::{Plan, TargetCluster, View, content::Lookup},
    },
};

pub struct ResourceSetReconciler(pub Context);

impl Reconciler for ResourceSetReconciler {
    type Key = Key;

    fn keys(&self) -> Vec<Key> {
        self.0.state.lock().keys(Kind::ResourceSet)
    }

    async fn reconcile(&self, key: &Key, writer: &Writer) -> anyhow::Result<Option<Duration>> {
        let Some((stored, plan)) = self.plan(key) else {
            return Ok(None);
        };
        let held = save::update(&self.0, &*stored, &plan.set)
            .write(writer, "its finalizer or its defaults")
            .await?;
        for owned in &plan.owned {
            save::metadata(
                writer,
                &resource_collection(&owned.resource, &key.namespace),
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
            .filter(|it| state.scope.covers(&it.metadata))?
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
            clusters: clusters
                .map(|cluster| target_cluster(&state, cluster, &name))
                .collect(),
            is_bound: state
                .bindings
                .find(&namespace)
                .flat_map(|it| &it.spec.bindings)
                .any(|it| it.cluster_resource_set_name == name),
            find: &|resource| state.resource(&key.namespace, resource),
            scope: &state.scope,
            now: jiff::Timestamp::now(),
        });
        Some((stored, plan))
    }
}

fn target_cluster<'a>(state: &'a State, cluster: &'a Cluster, set: &str) -> TargetCluster<'a> {
    let key = Key::of(cluster);
    let failure =
        state
            .workloads
            .get(&key)
            .and_then(|workload| match workload.connection().problem() {
                Some(problem) => Some(problem.message.clone()),
                None => workload.apply_failures.get(set).cloned(),
            });
    TargetCluster {
        cluster,
        binding: state.bindings.get(&key).map(|it| &**it),
        failure,
    }
}
