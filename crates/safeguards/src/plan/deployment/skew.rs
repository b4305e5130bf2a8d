//! A deployment whose version is not its control plane's. Cluster API's preflight checks then keep its sets from making
//! Machines, on the assumption that a rollout is about to replace them all.

use trimtab_cluster_api::{conditions::Reason, names};

use super::view::{Family, View};
use crate::{model::Machine, plan::subject::Decision};

/// The version of its Cluster's topology, if it belongs to that and is not deferred.
fn topology_version<'a>(view: &View<'a>) -> Option<&'a str> {
    let topology = view.cluster?.topology.as_ref()?;
    let pool = view.deployment.labels.get(names::TOPOLOGY_POOL)?;
    (!topology.deferred.contains(pool)).then_some(&topology.version)
}

/// The version that its topology has yet to give it.
pub fn awaited_version<'a>(view: &View<'a>) -> Option<&'a str> {
    let own = view.deployment.template.version.as_deref();
    topology_version(view).filter(|it| own != Some(it))
}

/// Whether it has been given a version that some of its Machines lack. Its topology counts it as upgrading then.
pub fn is_upgrading(view: &View) -> bool {
    let own = &view.deployment.template.version;
    let lacks_it = |it: &Family| !it.machines.is_empty() && it.set.template.version != *own;
    topology_version(view).is_some() && view.sets.iter().any(lacks_it)
}

/// Whether the set that heals could not join a Machine: kubeadm joins only a control plane of its own minor version.
pub fn is_left_behind(view: &View) -> bool {
    let (Some(latest), Some(wanted)) = (view.latest(), topology_version(view)) else {
        return false;
    };
    let template = &latest.set.template;
    let config = template.bootstrap.config_ref.as_ref();
    let differs = |own: &str| !own.split('.').take(2).eq(wanted.split('.').take(2));
    config.is_some_and(|it| it.kind == "KubeadmConfigTemplate")
        && template.version.as_deref().is_some_and(differs)
}

/// Whether it needs a Machine, and may have one of its new version although it is held.
pub(super) fn heals_forward(view: &View, decision: &Decision) -> bool {
    let mut live = view.sets.iter().flat_map(Family::live);
    let is_short =
        view.sets.iter().flat_map(Family::live).count() < view.deployment.bounds.replicas;
    let hold = decision.verdict.hold();
    hold.is_some_and(|it| it.reason == Reason::AwaitingCluster)
        && view.parent.is_some_and(|it| it.may_heal_forward)
        && is_left_behind(view)
        && (is_short || live.any(Machine::is_due_for_replacement))
}

/// The preflight checks that fail for `family` only because of a hold.
pub(super) fn checks_to_skip(
    view: &View,
    family: &Family,
    decision: &Decision,
) -> Option<&'static str> {
    if !view.latest().is_some_and(|it| it.is(family)) {
        return None;
    }
    // The checks go by the control plane's spec, while its Machines are still on the old version.
    if view.parent.is_some_and(|it| it.holds_control_plane_upgrade) {
        return Some("ControlPlaneIsStable,KubeadmVersionSkew");
    }
    let is_behind = topology_version(view)? != family.set.template.version.as_deref()?;
    (is_behind && decision.verdict.hold().is_some()).then_some("ControlPlaneVersionSkew")
}
