//! Conditions for readers of v1beta1. Conversion gives them `status.deprecated.v1beta1.conditions` as an object's
//! conditions, and providers that are built on that version wait for these.

use serde_json::{Value, json};

use crate::model::{
    Cluster, Machine, MachineDeployment, conditions,
    conditions::{Condition, ConditionType, Reason},
    json::for_v1beta1,
};

/// A condition's type in v1beta2, and then in v1beta1.
type Renaming = (ConditionType, &'static str);

pub fn mirror_cluster(cluster: &mut Cluster) {
    let status = cluster.status.get_or_insert_default();
    let kinds = [
        (ConditionType::ControlPlaneAvailable, "Ready"),
        (ConditionType::ControlPlaneAvailable, "ControlPlaneReady"),
        (
            ConditionType::ControlPlaneInitialized,
            "ControlPlaneInitialized",
        ),
        (ConditionType::InfrastructureReady, "InfrastructureReady"),
    ];
    mirror(&status.conditions, &mut status.deprecated, &kinds);
}

pub fn mirror_deployment(deployment: &mut MachineDeployment) {
    let status = &mut deployment.status.get_or_insert_default().group;
    mirror(
        &status.conditions,
        &mut status.deprecated,
        &[
            (ConditionType::Available, "Ready"),
            (ConditionType::Available, "Available"),
        ],
    );
}

pub fn mirror_machine(machine: &mut Machine) {
    let status = machine.status.get_or_insert_default();
    let kinds = [
        (ConditionType::InfrastructureReady, "Ready"),
        (ConditionType::BootstrapConfigReady, "BootstrapReady"),
        (ConditionType::InfrastructureReady, "InfrastructureReady"),
        (ConditionType::NodeHealthy, "NodeHealthy"),
        (ConditionType::HealthCheckSucceeded, "HealthCheckSucceeded"),
    ];
    mirror(&status.conditions, &mut status.deprecated, &kinds);
    // A v1beta1 control plane provider starts on a remediation, or on its hook, when it sees these turn False.
    let waits_for_hook = conditions::find(&status.conditions, ConditionType::Deleting)
        .filter(|it| Reason::WaitingForPreTerminateHook == *it.reason);
    let awaited = [
        conditions::find(&status.conditions, ConditionType::OwnerRemediated)
            .map(|it| (it, "OwnerRemediated", "WaitingForRemediation")),
        waits_for_hook.map(|it| (it, "PreTerminateDeleteHookSucceeded", "WaitingExternalHook")),
    ];
    for (source, kind, reason) in awaited.into_iter().flatten() {
        let list = list(&mut status.deprecated);
        if list.iter().all(|it| it["type"] != kind) {
            list.push(json!({ "type": kind, "status": "False", "severity": "Info", "reason": reason, "lastTransitionTime": source.last_transition_time }));
        }
    }
}

fn list(deprecated: &mut Option<Value>) -> &mut Vec<Value> {
    let conditions = &mut for_v1beta1(deprecated)["conditions"];
    if !conditions.is_array() {
        *conditions = json!([]);
    }
    match conditions {
        Value::Array(list) => list,
        _ => unreachable!("it has just been made a list"),
    }
}

/// Only a change of status is written, so the manager's own wording stays until then, as do other writers' conditions.
fn mirror(current: &[Condition], deprecated: &mut Option<Value>, kinds: &[Renaming]) {
    let list = list(deprecated);
    for (kind, old_kind) in kinds {
        let Some(source) = conditions::find(current, *kind) else {
            continue;
        };
        let mut mirrored = json!({ "type": old_kind, "status": source.status, "lastTransitionTime": source.last_transition_time });
        if source.status == "False" {
            mirrored["severity"] = "Info".into();
            mirrored["reason"] = source.reason.clone().into();
        }
        match list.iter_mut().find(|it| it["type"] == *old_kind) {
            Some(stored) if stored["status"] == mirrored["status"] => {}
            Some(stored) => *stored = mirrored,
            None => list.push(mirrored),
        }
    }
}
