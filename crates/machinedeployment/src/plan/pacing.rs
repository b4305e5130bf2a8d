//! Which writes can wait a moment. A Machine passes through several states in a second, and each write of one wakes
//! every provider, so a change that nobody acts on is held, and written with those that follow it.

use std::time::Duration;

use serde_json::Value;
use trimtab_common::conditions::{self, Condition};

use crate::model::{Cluster, Machine, MachineDeployment, MachineHealthCheck, MachineSet, names};

/// The longest that a change is held.
pub const HOLD: Duration = Duration::from_secs(2);

/// Whether one of `kinds`, or a pause, a stall or a deletion, has begun, ended or changed its reason.
fn has_turned(old: &[Condition], new: &[Condition], kinds: &[&str]) -> bool {
    fn reason<'a>(all: &'a [Condition], kind: &str) -> Option<&'a str> {
        conditions::find(all, kind)
            .filter(|it| it.status == "True")
            .map(|it| &*it.reason)
    }
    kinds
        .iter()
        .chain(&["Paused", "Stalled", "Deleting"])
        .any(|kind| reason(old, kind) != reason(new, kind))
}

/// A kind whose status is paced.
pub trait Paced {
    /// Whether somebody waits for the change from `self` to `new`.
    fn is_urgent(&self, new: &Self) -> bool;
}

impl Paced for Machine {
    fn is_urgent(&self, new: &Self) -> bool {
        // A control plane provider takes its next step by any of them.
        self.is_control_plane()
            || has_turned(self.conditions(), new.conditions(), &["Ready", "Available"])
    }
}

impl Paced for MachineSet {
    fn is_urgent(&self, new: &Self) -> bool {
        let [old, new] =
            [self, new].map(|set| set.status.as_ref().map_or(&[][..], |it| &it.conditions));
        has_turned(old, new, &[])
    }
}

impl Paced for MachineDeployment {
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
            || has_turned(
                &before.group.conditions,
                &after.group.conditions,
                &["Available", "RollingOut"],
            )
    }
}

impl Paced for Cluster {
    fn is_urgent(&self, new: &Self) -> bool {
        let (Some(before), Some(after)) = (&self.status, &new.status) else {
            return true;
        };
        before.initialization != after.initialization
            || before.failure_domains != after.failure_domains
            || before.observed_generation != after.observed_generation
            || has_turned(
                &before.conditions,
                &after.conditions,
                &["InfrastructureReady", "RemoteConnectionProbe", "Available"],
            )
    }
}

impl Paced for MachineHealthCheck {
    fn is_urgent(&self, new: &Self) -> bool {
        let [old, new] =
            [self, new].map(|check| check.status.as_ref().map_or(&[][..], |it| &it.conditions));
        has_turned(old, new, &["RemediationAllowed"])
    }
}

impl Paced for crate::model::ClusterResourceSet {
    fn is_urgent(&self, new: &Self) -> bool {
        let [old, new] =
            [self, new].map(|set| set.status.as_ref().map_or(&[][..], |it| &it.conditions));
        has_turned(old, new, &["ResourcesApplied"])
    }
}

/// Whether a merge patch only refiles managed fields, or clears a set's reservations once they are spent.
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
