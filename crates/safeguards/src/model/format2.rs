//! Format 2 of the stored data: a deployment was held by `spec.paused`, and had its record in its own annotations.
//! The record moves to the sets at once, and the pause is lifted when admission is seen to hold the deployment.

use trimtab_cluster_api::names;

use super::{
    Deployment, Patch,
    deployment::Pause,
    record::{Allowed, Turn},
};

/// `closed` where the pause is Trimtab's, or `open` and the change that it was lifted for.
const GATE: &str = "trimtab.dev/rollout-gate";
/// The turn, as JSON.
const TURN: &str = "trimtab.dev/rollout-turn";

pub fn is_held_by_pause(deployment: &Deployment) -> bool {
    deployment.pause == Pause::Set
        && deployment.annotation(GATE) == Some("closed")
        && deployment.annotation(names::POLICIES).is_some()
}

/// An unreadable one counts as none: the deployment then waits for a new turn.
pub fn turn(deployment: &Deployment) -> Option<Turn> {
    serde_json::from_str(deployment.annotation(TURN)?).ok()
}

pub fn allowed(deployment: &Deployment) -> Option<Allowed> {
    Some(Allowed {
        change: deployment.annotation(GATE)?.strip_prefix("open ")?.into(),
        since: jiff::Timestamp::UNIX_EPOCH,
    })
}

/// Makes the pause, if there is one, the user's own.
pub fn forget_pause(deployment: &Deployment, patch: &mut Patch) {
    patch.annotate(GATE, deployment.annotation(GATE), None);
}

/// Removes the annotations, and Trimtab's pause.
pub fn remove(deployment: &Deployment, patch: &mut Patch) {
    if is_held_by_pause(deployment) {
        patch.change["spec"]["paused"] = serde_json::Value::Null;
        patch.because("lifting Trimtab's pause");
    }
    forget_pause(deployment, patch);
    patch.annotate(TURN, deployment.annotation(TURN), None);
}
