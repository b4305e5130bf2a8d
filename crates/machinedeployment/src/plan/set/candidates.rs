//! Which of a set's Machines go first, and which of its clones belong to no Machine.

use std::cmp::Reverse;

use kube::ResourceExt;
use trimtab_cluster_api::hold;

use crate::{
    model::{
        External, Machine, MachineDeployment, MachineSet, conditions::ConditionType, names, owners,
    },
    plan::{bounds, summary::needs_remediation},
};

/// A clone that its set made and still owns, for a Machine that neither exists nor is reserved.
pub fn is_unused_clone(clone: &External, set: &MachineSet, has_machine: bool) -> bool {
    let is_reserved = set
        .names(names::CREATING)
        .iter()
        .any(|name| clone.metadata.name.as_ref() == Some(name));
    !has_machine
        && !is_reserved
        && !clone.is_deleting()
        && owners::controller(&clone.metadata).is_none()
}

/// Machines in the order in which they go. A set that is being replaced gives up unavailable ones before
/// available ones, which the rollout's arithmetic counts on.
pub fn deletion_order<'a>(
    set: &MachineSet,
    machines: &[&'a Machine],
    is_old: bool,
) -> Vec<&'a Machine> {
    let mut ordered = machines.to_vec();
    ordered.sort_by_cached_key(|&machine| {
        let is_healthy = machine.node_name().is_some()
            && [
                ConditionType::NodeHealthy,
                ConditionType::HealthCheckSucceeded,
            ]
            .iter()
            .all(|it| machine.holds(*it) != Some(false));
        let age = match set.spec.deletion.order.as_deref() {
            Some("Oldest") => owners::created(machine),
            Some("Newest") => -owners::created(machine),
            _ => 0,
        };
        (
            !owners::is_deleting(machine),
            !is_marked(machine),
            is_old && machine.is_available(),
            is_healthy,
            age,
            &machine.metadata.name,
        )
    });
    ordered
}

pub fn is_marked(machine: &Machine) -> bool {
    machine.annotations().contains_key(names::DELETE_MACHINE)
}

/// Until a paused or guarded deployment has a set for its new template, no rollout would replace the unhealthy Machines of
/// its latest set, so that set still does.
pub fn is_latest_of_held(set: &MachineSet, deployment: &MachineDeployment) -> bool {
    (deployment.spec.paused == Some(true) || hold::is_guarded(set))
        && deployment.annotations().get(names::REVISION) == set.annotations().get(names::REVISION)
}

/// Why an old set does not replace its unhealthy Machines; none if it does.
pub fn why_unhealed(old_set: &MachineSet, deployment: &MachineDeployment) -> Option<&'static str> {
    if is_latest_of_held(old_set, deployment) {
        None
    } else if deployment.spec.is_on_delete() {
        Some(
            "nothing will replace it, since its set is old and the strategy is OnDelete: delete the Machine to get a new one",
        )
    } else if deployment.spec.paused == Some(true) {
        Some("nothing will replace it while spec.paused holds the rollout, since its set is old")
    } else {
        Some("its set is old, so it is left for the rollout to replace")
    }
}

/// Those marked for it first, then the newest, as many as `maxInFlight` leaves room for.
pub(super) fn to_remediate<'a>(
    deployment: Option<&MachineDeployment>,
    machines: &[&'a Machine],
    to_delete: &[String],
) -> Vec<&'a Machine> {
    let is_leaving =
        |machine: &Machine| owners::is_deleting(machine) || to_delete.contains(&machine.name_any());
    let (in_flight, mut waiting): (Vec<_>, Vec<_>) = machines
        .iter()
        .copied()
        .filter(|it| needs_remediation(it))
        .partition(|it| is_leaving(it));
    let limit = deployment.and_then(|it| {
        bounds::amount(
            "",
            it.spec.remediation.max_in_flight.as_ref()?,
            it.spec.group.wanted(),
            true,
        )
        .ok()
    });
    waiting.sort_by_key(|&machine| {
        (
            !machine.annotations().contains_key(names::REMEDIATE_MACHINE),
            Reverse(owners::created(machine)),
        )
    });
    waiting.truncate(limit.map_or(usize::MAX, |limit| limit.saturating_sub(in_flight.len())));
    waiting
}
