//! Which writes can wait a moment. A Machine passes through several states in a second, and each write of one triggers
//! every provider, so a change that nobody acts on is held, and written with those that follow it.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde_json::Value;

use crate::model::{
    Cluster, Machine, MachineDeployment, MachineHealthCheck, MachineSet, conditions,
    conditions::{Condition, ConditionType},
    managed_fields,
    managed_fields::Child,
    names,
};

/// The longest that a change is held.
pub const HOLD: Duration = Duration::from_secs(2);

/// Whether one of `kinds`, or a pause, a stall or a deletion, has begun, ended or changed its reason.
fn has_changed(old: &[Condition], new: &[Condition], kinds: &[ConditionType]) -> bool {
    fn reason(all: &[Condition], kind: ConditionType) -> Option<&str> {
        conditions::find(all, kind)
            .filter(|it| it.status == "True")
            .map(|it| &*it.reason)
    }
    kinds
        .iter()
        .chain(&[
            ConditionType::Paused,
            ConditionType::Stalled,
            ConditionType::Deleting,
        ])
        .any(|kind| reason(old, *kind) != reason(new, *kind))
}

/// A kind whose status writes are batched.
pub trait Batched {
    /// Whether somebody waits for the change from `self` to `new`.
    fn is_urgent(&self, new: &Self) -> bool;

    /// Whether it has something from its parent that Cluster API's manager could not remove yet. It may be handed
    /// back at any moment, so the write that reassigns those fields is never held.
    fn is_unfit_to_hand_back(&self) -> bool {
        false
    }
}

impl Batched for Machine {
    fn is_urgent(&self, new: &Self) -> bool {
        // A control plane provider takes its next step by any of them.
        self.is_control_plane()
            || has_changed(
                self.conditions(),
                new.conditions(),
                &[ConditionType::Ready, ConditionType::Available],
            )
    }

    fn is_unfit_to_hand_back(&self) -> bool {
        // Every Machine has a timeout for deleting its Node. That one is never removed, and is worth no write.
        let timeouts = &self.spec.deletion;
        let has_other_timeouts = timeouts.drain.is_some() || timeouts.volume_detach.is_some();
        managed_fields::not_handed_over(&self.metadata, Child::Machine)
            .iter()
            .any(|path| has_other_timeouts || *path != ["spec", "deletion"])
    }
}

impl Batched for MachineSet {
    fn is_urgent(&self, new: &Self) -> bool {
        let [old, new] =
            [self, new].map(|set| set.status.as_ref().map_or(&[][..], |it| &it.conditions));
        has_changed(old, new, &[])
    }

    fn is_unfit_to_hand_back(&self) -> bool {
        !managed_fields::not_handed_over(&self.metadata, Child::Set).is_empty()
    }
}

impl Batched for MachineDeployment {
    fn is_urgent(&self, new: &Self) -> bool {
        let (Some(before), Some(after)) = (&self.status, &new.status) else {
            return true;
        };
        let counts = [
            after.group.replicas,
            after.group.available_replicas,
            after.group.up_to_date_replicas,
        ];
        counts == [new.spec.group.replicas; 3]
            || before.group.observed_generation != after.group.observed_generation
            || has_changed(
                &before.group.conditions,
                &after.group.conditions,
                &[ConditionType::Available, ConditionType::RollingOut],
            )
    }
}

impl Batched for Cluster {
    fn is_urgent(&self, new: &Self) -> bool {
        let (Some(before), Some(after)) = (&self.status, &new.status) else {
            return true;
        };
        before.initialization != after.initialization
            || before.failure_domains != after.failure_domains
            || before.observed_generation != after.observed_generation
            || has_changed(
                &before.conditions,
                &after.conditions,
                &[
                    ConditionType::InfrastructureReady,
                    ConditionType::RemoteConnectionProbe,
                    ConditionType::Available,
                ],
            )
    }
}

impl Batched for MachineHealthCheck {
    fn is_urgent(&self, new: &Self) -> bool {
        let [old, new] =
            [self, new].map(|check| check.status.as_ref().map_or(&[][..], |it| &it.conditions));
        has_changed(old, new, &[ConditionType::RemediationAllowed])
    }
}

impl Batched for crate::model::ClusterResourceSet {
    fn is_urgent(&self, new: &Self) -> bool {
        let [old, new] =
            [self, new].map(|set| set.status.as_ref().map_or(&[][..], |it| &it.conditions));
        has_changed(old, new, &[ConditionType::ResourcesApplied])
    }
}

/// Whether a merge patch only reassigns managed fields, or clears a set's reservations once they are spent.
pub fn only_tidies(patch: &Value) -> bool {
    let all = |object: &Value, test: &dyn Fn(&str, &Value) -> bool| {
        object
            .as_object()
            .is_some_and(|fields| fields.iter().all(|(name, field)| test(name, field)))
    };
    let is_spent = |key: &str, value: &Value| {
        [names::CREATING, names::DELETING].contains(&key) && value.is_null()
    };
    let is_tidying = |name: &str, field: &Value| {
        name == "managedFields" || name == "annotations" && all(field, &is_spent)
    };
    all(patch, &|name, metadata| {
        name == "metadata" && all(metadata, &is_tidying)
    })
}

/// Since when each object, by UID, has had a change that is held.
#[derive(Default)]
pub struct HeldWrites {
    since: HashMap<String, Instant>,
    last_cleared: Option<Instant>,
}

impl HeldWrites {
    /// How much longer the change is held; none once it is due.
    pub fn hold(&mut self, uid: String, now: Instant) -> Option<Duration> {
        // An object that is deleted meanwhile leaves its entry behind.
        const FORGET_AFTER: Duration = Duration::from_mins(1);
        if self
            .last_cleared
            .is_none_or(|time| now - time > FORGET_AFTER)
        {
            self.since.retain(|_, since| now - *since < FORGET_AFTER);
            self.last_cleared = Some(now);
        }
        HOLD.checked_sub(now - *self.since.entry(uid).or_insert(now))
    }

    pub fn forget(&mut self, uid: &str) {
        self.since.remove(uid);
    }
}
