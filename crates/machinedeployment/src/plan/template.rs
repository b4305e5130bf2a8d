//! Which changes to a template replace Machines, and which set is current.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::values::suffix;
use crate::model::{MachineDeployment, MachineSet, MachineSpec, json::pruned, names, owners};

/// The fields of a template's spec that only a new Machine can take on.
pub const REPLACING: [&str; 4] = ["version", "infrastructureRef", "bootstrap", "failureDomain"];

pub fn replacing_fields(spec: &MachineSpec) -> Value {
    let version = spec
        .version
        .as_ref()
        .map(|version| format!("v{}", version.trim_start_matches('v')));
    pruned(
        &json!({ "version": version, "infrastructureRef": spec.infrastructure_ref, "bootstrap": spec.bootstrap, "failureDomain": spec.failure_domain }),
    )
}

/// The same for two templates exactly when one's Machines will do for the other.
pub fn fingerprint(spec: &MachineSpec) -> String {
    suffix(&replacing_fields(spec).to_string(), 10)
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
            &replacing_fields(old),
            &replacing_fields(new),
            &mut causes,
        );
    }
    // The record decides where the API server's clock is behind ours.
    let made_for = set
        .annotations()
        .get(names::MADE_AFTER)
        .and_then(|time| time.parse::<Timestamp>().ok());
    if let Some(after) = due_rollout(deployment, now)
        .filter(|after| owners::created(set) < after.as_second() && made_for < Some(*after))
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
