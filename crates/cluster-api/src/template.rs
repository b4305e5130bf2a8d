//! Which changes to a template replace Machines, and which set is current.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Bootstrap, MachineDeployment, MachineSet, MachineSpec, Reference, json::pruned, names, owners,
    values::suffix,
};

/// The names of the fields of [`Replacing`].
pub const REPLACING: [&str; 4] = ["version", "infrastructureRef", "bootstrap", "failureDomain"];

/// The fields of a template's spec that only a new Machine can take on. Two are equal exactly when one's Machines
/// will do for the other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacing {
    /// With a `v`.
    pub version: Option<String>,
    pub infrastructure_ref: Reference,
    #[serde(default)]
    pub bootstrap: Bootstrap,
    pub failure_domain: Option<String>,
}

impl Replacing {
    pub fn of(spec: &MachineSpec) -> Self {
        let with_v = |version: &String| format!("v{}", version.trim_start_matches('v'));
        Self {
            version: spec.version.as_ref().map(with_v),
            infrastructure_ref: spec.infrastructure_ref.clone(),
            bootstrap: spec.bootstrap.clone(),
            failure_domain: spec.failure_domain.clone(),
        }
    }

    pub fn apply_to(self, spec: &mut MachineSpec) {
        spec.version = self.version;
        spec.infrastructure_ref = self.infrastructure_ref;
        spec.bootstrap = self.bootstrap;
        spec.failure_domain = self.failure_domain;
    }

    pub fn to_json(&self) -> Value {
        pruned(self)
    }

    pub fn fingerprint(&self) -> String {
        suffix(&self.to_json().to_string(), 10)
    }

    /// The bootstrap template, if any, and then the infrastructure's.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.bootstrap
            .config_ref
            .iter()
            .chain([&self.infrastructure_ref])
    }
}

pub fn fingerprint(spec: &MachineSpec) -> String {
    Replacing::of(spec).fingerprint()
}

/// When a set was made, as far as `rollout.after` is concerned. Its record decides where the API server's clock is
/// behind ours.
pub fn made_at(set: &MachineSet) -> i64 {
    let made_for = set.annotations().get(names::MADE_AFTER);
    let made_for = made_for.and_then(|time| time.parse::<Timestamp>().ok());
    owners::created(set).max(made_for.map_or(0, Timestamp::as_second))
}

/// Copies the fields that change in place.
pub fn update_in_place(spec: &mut MachineSpec, from: &MachineSpec) {
    spec.min_ready_seconds = from.min_ready_seconds;
    spec.readiness_gates.clone_from(&from.readiness_gates);
    spec.taints.clone_from(&from.taints);
    spec.deletion = from.deletion.clone();
}

/// `rollout.after`, once it has passed.
pub fn due_rollout(deployment: &MachineDeployment, now: Timestamp) -> Option<Timestamp> {
    deployment
        .spec
        .rollout
        .after
        .as_ref()
        .map(|after| after.0)
        .filter(|after| *after <= now)
}

/// Why the Machines of `set` need replacing; nothing if they do not.
pub fn outdated_by(
    set: &MachineSet,
    deployment: &MachineDeployment,
    now: Timestamp,
) -> Vec<String> {
    let old = &set.spec.template.spec;
    let new = &deployment.spec.group.template.spec;
    let mut causes = Vec::new();
    if (
        &old.version,
        &old.infrastructure_ref,
        &old.bootstrap,
        &old.failure_domain,
    ) != (
        &new.version,
        &new.infrastructure_ref,
        &new.bootstrap,
        &new.failure_domain,
    ) {
        changes(
            "spec.template.spec",
            &Replacing::of(old).to_json(),
            &Replacing::of(new).to_json(),
            &mut causes,
        );
    }
    if let Some(after) =
        due_rollout(deployment, now).filter(|after| made_at(set) < after.as_second())
    {
        causes.push(format!("spec.rollout.after: {after} has passed"));
    }
    causes
}

/// A line for each leaf that differs.
pub fn changes(path: &str, old: &Value, new: &Value, lines: &mut Vec<String>) {
    if old.is_object() || new.is_object() {
        let keys: std::collections::BTreeSet<_> = [old, new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|it| it.keys())
            .collect();
        keys.into_iter()
            .for_each(|key| changes(&format!("{path}.{key}"), &old[key], &new[key], lines));
    } else if old != new {
        let show = |value: &Value| {
            if value.is_null() {
                "(none)".to_owned()
            } else {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from)
            }
        };
        lines.push(format!("{path}: {} -> {}", show(old), show(new)));
    }
}

/// The position of the current set: of those that match, the largest, then the oldest.
pub fn current<'a>(
    sets: impl IntoIterator<Item = &'a MachineSet>,
    deployment: &MachineDeployment,
    now: Timestamp,
) -> Option<usize> {
    let matching = sets.into_iter().enumerate().filter(|(_, set)| {
        !owners::is_deleting(*set) && outdated_by(set, deployment, now).is_empty()
    });
    matching
        .min_by_key(|(_, set)| {
            (
                std::cmp::Reverse(set.spec.wanted()),
                owners::created(*set),
                &set.metadata.name,
            )
        })
        .map(|(position, _)| position)
}
