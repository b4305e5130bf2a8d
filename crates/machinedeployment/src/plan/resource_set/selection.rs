//! Which Clusters a set is for.

use kube::{ResourceExt, core::Selector};

use crate::{
    model::{Cluster, ClusterResourceSet, conditions::Reason, owners},
    plan::{problem::Problem, validation},
};

pub(super) fn selector(set: &ClusterResourceSet) -> Result<Selector, Problem> {
    Selector::try_from(set.spec.cluster_selector.clone()).map_err(|error| {
        Problem::new(
            Reason::InvalidSpec,
            format!("spec.clusterSelector: {error}"),
        )
    })
}

/// An empty selector selects no Cluster.
pub(super) fn selects(set: &ClusterResourceSet, cluster: &Cluster) -> bool {
    !owners::is_deleting(cluster)
        && selector(set)
            .is_ok_and(|it| !it.selects_all() && validation::selects(&it, Some(cluster.labels())))
}
