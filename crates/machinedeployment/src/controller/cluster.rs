//! One reconcile of a Cluster.

use trimtab_common::{Cache, Key, Pass, Write};

use super::{
    Keeper, save,
    state::{State, Term},
};
use crate::{
    model::{names, owners, owners::Object},
    plan::cluster,
};

impl Keeper {
    pub(super) async fn keep_cluster(&self, key: &Key, pass: &Pass) -> anyhow::Result<()> {
        let is_ours = |state: &State| {
            state
                .clusters
                .get(key)
                .filter(|it| {
                    state.claim.covers(&it.metadata)
                        && state.claim.pause(&it.metadata, Some(it)).is_none()
                })
                .cloned()
        };
        let Some(stored) = is_ours(&self.state.lock()) else {
            return Ok(());
        };
        let reference = stored.spec.infrastructure_ref.as_ref();
        self.watch_kinds(reference.cloned()).await;
        let (mut wanted, infrastructure, remaining, is_gone) = {
            let mut state = self.state.lock();
            let connection = self.workload(&mut state, key).api().map(drop);
            let found = reference.map(|reference| state.external(key, reference));
            let is_gone = found.as_ref().is_none_or(|found| {
                found
                    .as_ref()
                    .is_err_and(|problem| problem.reason == "DoesNotExist")
            });
            let infrastructure = reference.and_then(|it| {
                Some((
                    state.provider(it).ok()?.collection.clone(),
                    state.external(key, it).ok()?.clone(),
                ))
            });
            let remaining = [
                doomed(&state.deployments, key),
                doomed(&state.sets, key),
                doomed(&state.machines, key),
            ]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>();
            (
                cluster::plan(&stored, found.as_ref(), &connection, jiff::Timestamp::now()),
                infrastructure,
                remaining,
                is_gone,
            )
        };
        // Providers need the Cluster in order to delete its machines, so it outlasts them.
        match infrastructure {
            Some((kind, it)) if !owners::is_deleting(&*stored) => {
                save::metadata(
                    pass,
                    &kind,
                    &it.metadata,
                    &cluster::own(&it.metadata, &stored),
                    "it belongs to its Cluster",
                )
                .await?;
            }
            _ if !owners::is_deleting(&*stored) => {}
            _ if !remaining.is_empty() => {
                for write in remaining.into_iter().flatten() {
                    pass.write(write).await?;
                }
            }
            Some((kind, it)) if it.metadata.deletion_timestamp.is_none() => {
                pass.write(Write::delete(
                    &kind,
                    &it.key(),
                    it.metadata.uid.as_deref().unwrap_or_default(),
                    None,
                    "its Cluster is being deleted",
                ))
                .await?;
            }
            _ if is_gone => {
                owners::set_finalizer(&mut wanted.metadata, names::CLUSTER_FINALIZER, false)
            }
            _ => {}
        }
        if !save::spec(pass, &*stored, &wanted, "its finalizer or its endpoint").await? {
            save::status(pass, &*stored, &wanted).await?;
        }
        Ok(())
    }
}

/// An item for each object of the Cluster, with the write that deletes it unless its owner will.
fn doomed<K: Object>(cache: &Cache<K, Term>, cluster: &Key) -> Vec<Option<Write>> {
    let delete = |object: &K| {
        (owners::controller(object.meta()).is_none() && !owners::is_deleting(object))
            .then(|| save::delete(object, "its Cluster is being deleted"))
    };
    cache
        .find(&Term::Cluster(cluster.clone()))
        .map(|object| delete(object))
        .collect()
}
