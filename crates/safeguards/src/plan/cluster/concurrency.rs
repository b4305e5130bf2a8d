//! A topology gives its version to one pool at a time, in the order of its list, and a held pool would keep it from the
//! rest. So `upgrade-concurrency` is raised by the number of held pools. As many roll at once as before.

use trimtab_cluster_api::{conditions::ConditionType, names};

use super::view::View;
use crate::{
    model::{Cluster, Patch},
    plan::deployment::{self, skew},
};

/// The annotation as its user has set it.
fn own_text(cluster: &Cluster) -> Option<&str> {
    let present = cluster.annotation(names::UPGRADE_CONCURRENCY);
    let note = cluster.annotation(names::RAISED_CONCURRENCY);
    match note.and_then(|it| it.rsplit_once(' ')) {
        Some((own, raised)) if present == Some(raised) => Some(own).filter(|it| *it != UNSET),
        _ => present,
    }
}

const UNSET: &str = "unset";

/// How many pools its user lets upgrade at once.
pub(super) fn own(cluster: &Cluster) -> usize {
    let number = own_text(cluster).and_then(|it| it.parse().ok());
    number.unwrap_or(1).max(1)
}

/// Raises it, or puts it back.
pub(super) fn adjust(view: &View, patch: &mut Patch) {
    let is_held = |it: &&deployment::View| {
        let held = it.deployment.condition(ConditionType::RolloutHeld);
        held.is_some_and(|it| it.status == "True")
    };
    let held = || view.deployments.iter().filter(is_held);
    let is_awaited = view
        .deployments
        .iter()
        .any(|it| skew::awaited_version(it).is_some());
    let in_the_way = held().filter(|it| is_awaited && skew::is_upgrading(it));
    set(view.cluster, in_the_way.count(), patch);
}

pub(super) fn set(cluster: &Cluster, more: usize, patch: &mut Patch) {
    let raised = (more > 0).then_some(own(cluster).saturating_add(more).to_string());
    let own = own_text(cluster);
    let note = raised
        .as_ref()
        .map(|it| format!("{} {it}", own.unwrap_or(UNSET)));
    let mut annotate = |key, wanted| patch.annotate(key, cluster.annotation(key), wanted);
    annotate(names::UPGRADE_CONCURRENCY, raised.as_deref().or(own));
    annotate(names::RAISED_CONCURRENCY, note.as_deref());
}
