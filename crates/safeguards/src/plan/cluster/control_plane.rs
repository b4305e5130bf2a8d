//! Whether a control plane has a rollout to make, and what admission is told of that.

use std::time::Duration;

use jiff::Timestamp;
use trimtab_cluster_api::{conditions::ConditionType, names};

use super::view::View;
use crate::model::{machine::ControlPlaneMember, record::Allowed};

/// Admits any Machine while the topology is upgrading.
const UPGRADE: &str = "upgrade";
const NOTHING: &str = "nothing";
/// An outdated Machine whose certificates expire this soon is not held, whatever its provider gives as the cause.
const RENEWAL: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It is hosted, has no provider, or has yet to get its first Node.
    NothingToHold,
    /// Its provider does not say which Machines are outdated, so nobody could be asked to approve their rollout.
    NotHoldable,
    UpToDate,
    RenewsCertificates,
    Outdated,
}

fn members<'a>(view: &View<'a>) -> impl Iterator<Item = &'a ControlPlaneMember> {
    let machines = view.control_plane_machines.iter();
    machines.filter_map(|it| it.control_plane.as_deref())
}

fn stored_mark<'a>(view: &View<'a>) -> Option<&'a str> {
    view.cluster.annotation(names::CONTROL_PLANE_ADMITS)
}

pub(super) fn state(view: &View) -> State {
    // A mark outlasts a move, after which no Machine has a status.
    let is_marked = stored_mark(view).is_some();
    let has_joined = view.control_plane_machines.iter().any(|it| it.has_node);
    let soon = view.now.checked_add(RENEWAL).ok();
    let is_expiring = |it: &ControlPlaneMember| {
        it.message.to_lowercase().contains("certificate")
            || it.certificates_expire.is_some() && it.certificates_expire < soon
    };
    let outdated = || members(view).filter(|it| it.is_up_to_date == Some(false));
    if view.cluster.control_plane.is_none() || !has_joined && !is_marked {
        State::NothingToHold
    } else if !is_marked && members(view).all(|it| it.is_up_to_date.is_none()) {
        State::NotHoldable
    } else if outdated().any(is_expiring) {
        State::RenewsCertificates
    } else if outdated().next().is_some() {
        State::Outdated
    } else {
        State::UpToDate
    }
}

/// Names its present rollout, as the admission policy does.
fn outdated_since(view: &View) -> Option<String> {
    let condition = view
        .cluster
        .condition(ConditionType::ControlPlaneMachinesUpToDate);
    let outdated = condition.filter(|it| it.status == "False")?;
    Some(outdated.last_transition_time.0.to_string())
}

/// Whether it has more Machines than it should, and some of them are new.
fn is_surging(view: &View) -> bool {
    let replicas = view.control_plane().and_then(|it| it.replicas);
    replicas.is_some_and(|it| view.control_plane_machines.len() > it)
        && members(view).any(|it| it.is_up_to_date != Some(false))
}

/// Whether its rollout is one that runs to its end, whatever the gates say.
pub(super) fn has_begun(view: &View) -> bool {
    let is_admitted = match (stored_mark(view), outdated_since(view)) {
        (Some(mark), Some(since)) => mark.split(' ').any(|it| it == since),
        (Some(_), None) => false,
        (None, _) => is_surging(view),
    };
    is_admitted || view.is_control_plane_behind()
}

/// The value of its mark; none if it is not to be held. `is_allowed` says that the Cluster has its turn.
pub(super) fn mark(view: &View, is_allowed: bool) -> Option<String> {
    let state = state(view);
    let may_roll = match state {
        State::NothingToHold | State::NotHoldable => return None,
        State::UpToDate => false,
        State::RenewsCertificates => true,
        State::Outdated => is_allowed || has_begun(view),
    };
    // This one is there before the version is written, so the upgrade needs no more of Trimtab.
    let may_upgrade = view.is_control_plane_behind() || is_allowed && view.target().is_some();
    let mut words = Vec::from_iter(may_upgrade.then_some(UPGRADE.to_owned()));
    words.extend(outdated_since(view).filter(|_| may_roll));
    Some(if words.is_empty() {
        NOTHING.into()
    } else {
        words.join(" ")
    })
}

/// Since when its provider has had an admitted step to take, which may have been refused just before.
pub(super) fn step_admitted_since(view: &View, allowed: Option<&Allowed>) -> Option<Timestamp> {
    let machines = &view.control_plane_machines;
    if state(view) != State::Outdated || machines.iter().any(|it| it.meta.is_deleting) {
        return None;
    }
    if view
        .control_plane()?
        .replicas
        .is_some_and(|it| it > machines.len())
    {
        let growing = view.cluster.condition(ConditionType::ScalingUp);
        return Some(
            growing
                .filter(|it| it.status == "True")?
                .last_transition_time
                .0,
        );
    }
    let awaits_first_step =
        has_begun(view) && members(view).all(|it| it.is_up_to_date == Some(false));
    allowed.filter(|_| awaits_first_step).map(|it| it.since)
}

/// What its provider says is outdated.
pub fn causes(view: &View) -> Vec<String> {
    let outdated = members(view).filter(|it| it.is_up_to_date == Some(false));
    let lines = outdated.flat_map(|it| it.message.lines());
    let mut causes: Vec<_> = lines
        .map(|it| it.trim_start_matches("* ").to_owned())
        .collect();
    causes.sort();
    causes.dedup();
    causes
}
