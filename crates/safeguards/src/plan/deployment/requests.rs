//! What people ask of a guarded deployment. Each request is plain writes, and so needs no running Trimtab.

use trimtab_cluster_api::names;

use super::{
    enforce::{self, Plan},
    marks,
    view::View,
};
use crate::{
    model::{
        Patch, format2,
        record::{Approved, Phase},
    },
    plan::subject::Work,
};

pub fn is_guarded(view: &View) -> bool {
    view.record().is_some()
}

/// The policies that guarded it, and have gone or no longer select it.
pub fn missing_policies(view: &View) -> Vec<String> {
    view.record().map(|it| it.missing).unwrap_or_default()
}

/// Whether it is guarded only as a part of its Cluster.
pub fn follows_cluster(view: &View) -> bool {
    view.record()
        .is_some_and(|it| it.follows_cluster && it.policies.is_empty())
}

/// Whether it has a change that replaces working Machines.
pub fn has_rollout(view: &View) -> bool {
    view.work(&view.record().unwrap_or_default()) == Work::Rollout
}

/// Approves the present change. `now` takes it past the windows and the queue. None if it has that approval already.
pub fn approve(view: &View, now: bool) -> Option<Patch> {
    let deployment = view.deployment;
    let record = view.stored_record().map(|it| &it.record);
    let stored = deployment.annotation(names::APPROVED);
    let approved = Approved::renewed(deployment.change(view.now), now, stored, record);
    let mut patch = Patch::new(&deployment.meta);
    patch.annotate(names::APPROVED, stored, Some(&approved.to_string()));
    patch.unless_empty()
}

/// Ends the guard. The deployment's own patch must come first: it tells a running Trimtab to leave the sets alone.
pub fn release(view: &View) -> Plan {
    enforce::unguard(view, Some(&view.deployment.change(view.now)))
}

/// Ends the turn of a deployment that has gone back to its earlier template, so that the others may try.
pub fn end_withdrawn_turn(view: &View) -> Vec<Patch> {
    let Some(stored) = view.stored_record() else {
        return Vec::new();
    };
    let turn = stored.record.turn.as_ref();
    if turn.is_none_or(|it| it.phase != Phase::Withdrawn) {
        return Vec::new();
    }
    let end = |set: &crate::model::Set| {
        let mut wanted = set.marks.clone();
        let copy = wanted.record.get_or_insert_default();
        copy.serial = stored.serial.saturating_add(1);
        copy.record = stored.record.clone();
        copy.record.turn = None;
        let mut patch = marks::patch(set, &wanted);
        patch.because("letting the other deployments go on");
        patch
    };
    view.live_sets().map(|it| end(it.set)).collect()
}

/// Sets or lifts the user's own `spec.paused`. A pause of format 2 is all that holds its deployment, so it is never
/// lifted here.
pub fn set_pause(view: &View, is_paused: bool) -> Option<Patch> {
    let deployment = view.deployment;
    let mut patch = Patch::new(&deployment.meta);
    if is_paused {
        format2::forget_pause(deployment, &mut patch);
    }
    if is_paused != deployment.is_paused() && !format2::is_held_by_pause(deployment) {
        patch.change["spec"]["paused"] = serde_json::json!(is_paused.then_some(true));
    }
    patch.because(if is_paused { "pausing" } else { "resuming" });
    patch.unless_empty()
}
