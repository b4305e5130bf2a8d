//! What the safeguards' marks on a MachineSet forbid.
//!
//! The API server enforces these rules on Cluster API's manager, through `manifests/safeguards/`. Trimtab's
//! own controllers ask here, and so never send what would be refused.

use kube::ResourceExt;

use crate::{Machine, MachineSet, conditions::ConditionType, names, owners, template::Replacing};

/// The value of [`names::ADMITS`] on a set that may become the current one again.
pub const RETURN: &str = "return";

/// The value of [`names::ADMITS`] that lets a set with `template` be made. The admission policy builds the same text.
pub fn new_set(template: &Replacing) -> String {
    let config = template.bootstrap.config_ref.clone().unwrap_or_default();
    let infrastructure = &template.infrastructure_ref;
    let version = template.version.as_deref().unwrap_or_default();
    [
        "new",
        version.trim_start_matches('v'),
        &infrastructure.api_group,
        &infrastructure.kind,
        &infrastructure.name,
        &config.api_group,
        &config.kind,
        &config.name,
        template.bootstrap.data_secret_name.as_deref().unwrap_or(""),
        template.failure_domain.as_deref().unwrap_or(""),
    ]
    .join("/")
}

/// A new set has only the names of the policies, from its deployment, until the safeguards have seen it.
pub fn is_guarded(set: &MachineSet) -> bool {
    [names::RECORD, names::POLICIES]
        .iter()
        .any(|key| set.annotations().contains_key(*key))
}

fn admits(set: &MachineSet, step: &str) -> bool {
    !is_guarded(set)
        || owners::is_deleting(set)
        || set.annotations().get(names::ADMITS).map(String::as_str) == Some(step)
}

/// Every set that the deployment has must agree.
pub fn admits_new_set<'a>(
    sets: impl IntoIterator<Item = &'a MachineSet>,
    template: &Replacing,
) -> bool {
    let step = new_set(template);
    sets.into_iter().all(|set| admits(set, &step))
}

/// Whether an old set may take the highest revision.
pub fn admits_return(set: &MachineSet) -> bool {
    admits(set, RETURN)
}

pub fn admits_deletion(set: &MachineSet, machine: &Machine) -> bool {
    let has = |key| machine.annotations().contains_key(key);
    if owners::is_deleting(set) || owners::is_deleting(machine) || has(names::DELETE_MACHINE) {
        return true;
    }
    let is_sick = machine.holds(ConditionType::HealthCheckSucceeded) == Some(false);
    if is_sick && machine.holds(ConditionType::OwnerRemediated) == Some(false) {
        return !set.labels().contains_key(names::REPAIR_BRAKE) || has(names::REPAIR_ALLOWED);
    }
    !set.labels().contains_key(names::HELD) || machine.spec.provider_id.is_none() || is_sick
}
