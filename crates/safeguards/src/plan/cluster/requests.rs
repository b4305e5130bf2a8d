//! What people ask of a guarded Cluster. Each request is plain writes, and so needs no running Trimtab.

use serde_json::json;
use trimtab_cluster_api::names;

pub use super::control_plane::causes as control_plane_causes;
use super::{
    change, concurrency,
    enforce::{self, Plan},
    observe,
    view::View,
};
use crate::{
    model::{
        Patch,
        record::{Approved, Phase},
    },
    plan::subject::Overview,
};

/// Names its present change; none if it has nothing to roll out.
pub fn change(view: &View) -> Option<String> {
    let followed = change::follow(view);
    followed.has_work.then_some(followed.change.id)
}

/// How many Machines its change replaces.
pub fn outdated_machines(view: &View) -> usize {
    let version = change::follow(view).change.version;
    let all = observe::machines(view, version.as_deref());
    let is_upgrade = view.target().is_some();
    all.filter(|(_, is_new)| is_upgrade || !is_new).count()
}

pub fn overview(view: &View) -> Overview {
    observe::overview(view)
}

/// Approves the present change. `now` takes it past the windows and the queue. None if it has that approval already.
pub fn approve(view: &View, now: bool) -> Option<Patch> {
    let stored = view.cluster.annotation(names::APPROVED);
    let record = view.stored().map(|it| &it.record);
    let approved = Approved::renewed(change(view)?, now, stored, record);
    let mut patch = Patch::new(&view.cluster.meta);
    patch.annotate(names::APPROVED, stored, Some(&approved.to_string()));
    patch.unless_empty()
}

/// Ends the guard of the Cluster itself. Its deployments are released one by one.
pub fn release(view: &View) -> Plan {
    let is_guarded = view.stored().is_some();
    let released = view.cluster.annotation(names::RELEASED);
    let mut plan = enforce::unguard(view, released.or(is_guarded.then_some("true")));
    plan.cluster = plan.cluster.and_then(|mut own| {
        concurrency::set(view.cluster, 0, &mut own);
        own.unless_empty()
    });
    // Its provider may have backed off for a quarter of an hour.
    plan.control_plane = view.control_plane().and_then(|it| {
        let mut patch = Patch::new(&it.meta);
        patch.annotate(
            names::RETRY,
            it.retry.as_deref(),
            Some(&view.now.to_string()),
        );
        patch
            .unless_empty()
            .filter(|_| !control_plane_causes(view).is_empty())
    });
    plan
}

/// Ends the turn of a Cluster that has gone back on its change, so that the others may try.
pub fn end_withdrawn_turn(view: &View) -> Option<Patch> {
    let mut record = view.stored()?.clone();
    record
        .record
        .turn
        .take()
        .filter(|it| it.phase == Phase::Withdrawn)?;
    let mut patch = Patch::new(&view.cluster.meta);
    patch.change["metadata"]["annotations"][names::RECORD] = json!(json!(record).to_string());
    patch.because("letting the other Clusters go on");
    Some(patch)
}
