//! How a held deployment still scales and heals.
//!
//! A manager whose first step is refused resizes no set, so [`without_manager`] does. One that is held later on goes
//! on resizing, but may delete no healthy Machine, so [`to_give_up`] names those that a smaller deployment can spare.

use std::cmp::Reverse;

use super::view::{Family, View};
use crate::model::Machine;

/// A set as it should be.
pub(super) struct Size<'v, 'a> {
    pub family: &'v Family<'a>,
    pub replicas: usize,
    /// It is the one that makes up for what is missing.
    pub grows: bool,
}

/// Sizes that add up to the deployment's replicas, and replace no healthy Machine.
pub(super) fn without_manager<'v, 'a>(view: &'v View<'a>) -> Vec<Size<'v, 'a>> {
    let is_latest = |family: &Family| view.latest().is_some_and(|it| it.is(family));
    // The latest set replaces its sick Machines by itself. Another gives them up only when it shrinks.
    let has_sick_to_shed =
        |family: &Family| !is_latest(family) && family.live().any(Machine::is_due_for_replacement);
    let kept = |family: &Family| {
        let set = family.set;
        let live = family.live().count();
        let sick = family
            .live()
            .filter(|it| it.is_due_for_replacement())
            .count();
        if is_latest(family) {
            set.replicas
        } else if set.may_create && sick == 0 {
            // This also calls off a deletion that the rollout had asked for.
            set.replicas.max(live)
        } else {
            live - sick
        }
    };
    // The template that is known to work is the one that most available Machines have.
    let proven = view
        .live_sets()
        .min_by_key(|it| Reverse((it.available(), it.has_joined(), it.set.replicas > 0)));
    let size = |family| Size {
        family,
        replicas: kept(family),
        grows: proven.is_some_and(|it| it.is(family)),
    };
    let mut sizes: Vec<_> = view.live_sets().map(size).collect();

    // A surge Machine of the interrupted rollout stays.
    let bounds = view.deployment.bounds;
    let has_surge = sizes.iter().any(|it| !it.grows && it.replicas > 0);
    let most = if has_surge {
        bounds.most()
    } else {
        bounds.replicas
    };
    let others = || sizes.iter().filter(|it| !it.grows);
    let others_available: usize = others()
        .map(|it| it.family.available().min(it.replicas))
        .sum();
    let room = most.saturating_sub(others().map(|it| it.replicas).sum());
    let needed = bounds.replicas.saturating_sub(others_available).min(room);
    if let Some(growing) = sizes.iter_mut().find(|it| it.grows)
        && !has_sick_to_shed(growing.family)
    {
        growing.replicas = growing.replicas.max(needed);
    }
    let total: usize = sizes.iter().map(|it| it.replicas).sum();
    for _ in most..total {
        shrink_by_one(&mut sizes);
    }
    // With the other sets emptied, there is no surge any more.
    if sizes.iter().all(|it| it.grows || it.replicas == 0) {
        for size in &mut sizes {
            size.replicas = size.replicas.min(bounds.replicas);
        }
    }
    sizes
}

/// Takes a Machine that is marked for deletion, or else one that is not available, or else one of the smallest set.
fn shrink_by_one(sizes: &mut [Size]) {
    let loss = |size: &Size| {
        let family = size.family;
        let leaving = family.live().count().saturating_sub(size.replicas);
        let has_marked = family.live().filter(|it| it.is_marked).count() > leaving;
        let has_unavailable = size.replicas > family.available();
        (!has_marked, !has_unavailable, size.grows, size.replicas)
    };
    let candidates = sizes.iter_mut().filter(|it| it.replicas > 0);
    if let Some(size) = candidates.min_by_key(|it| loss(it)) {
        size.replicas -= 1;
    }
}

/// Old Machines that are too many even for a rollout, and that their sets are waiting to delete.
pub(super) fn to_give_up<'a>(view: &View<'a>) -> Vec<&'a Machine> {
    let bounds = view.deployment.bounds;
    let new = view
        .current()
        .map_or(0, |it| it.set.replicas.min(bounds.replicas));
    let old: usize = view.old().map(|it| staying(it).len()).sum();
    let held = view.old().filter(|it| it.set.marks.is_held);
    let spare = held.flat_map(|family| surplus(family, family.set.replicas));
    spare
        .take((new + old).saturating_sub(bounds.most()))
        .collect()
}

/// The Machines that a set has to be let to delete, if it is held and is to have only `replicas`.
pub(super) fn surplus<'a>(family: &Family<'a>, replicas: usize) -> Vec<&'a Machine> {
    let mut machines = staying(family);
    machines.truncate(machines.len().saturating_sub(replicas));
    machines
}

/// Those that admission keeps, the least valuable first.
fn staying<'a>(family: &Family<'a>) -> Vec<&'a Machine> {
    let mut machines: Vec<_> = family
        .live()
        .filter(|it| !it.is_marked && it.sickness.is_none())
        .collect();
    machines.sort_by_key(|it| (it.is_available(), it.created, &it.meta.key));
    machines
}
