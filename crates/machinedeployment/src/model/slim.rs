//! Only what the safeguards read of each kind, for a process that runs nothing else.
//!
//! A patch names what differs from the cached object, so no map that a patch may empty loses a key here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{
    Cluster, ClusterSpec, Machine, MachineDeployment, MachineSet, MachineStatus, TemplateMeta,
    conditions::{Condition, ConditionType},
    names,
};

pub fn deployment(mut deployment: MachineDeployment) -> MachineDeployment {
    shrink(&mut deployment.metadata);
    if let Some(status) = &mut deployment.status {
        status.group.deprecated = None;
        status.group.conditions.shrink_to_fit();
    }
    deployment
}

pub fn set(mut set: MachineSet) -> MachineSet {
    shrink(&mut set.metadata);
    set.metadata.labels = None;
    set.metadata.managed_fields = None;
    set.spec.selector.match_labels = None;
    set.spec.template.metadata = TemplateMeta::default();
    set.status = None;
    set
}

pub fn machine(machine: Machine) -> Machine {
    let mut annotations = machine.metadata.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| key == names::DELETE_MACHINE);
    let mut status = machine.status.unwrap_or_default();
    status.conditions.retain(is_telling);
    status.conditions.shrink_to_fit();
    Machine {
        metadata: ObjectMeta {
            annotations: Some(annotations).filter(|all| !all.is_empty()),
            ..identity(machine.metadata)
        },
        status: Some(MachineStatus {
            conditions: status.conditions,
            node_ref: status.node_ref,
            phase: status.phase,
            ..MachineStatus::default()
        }),
        ..Machine::default()
    }
}

pub fn cluster(cluster: Cluster) -> Cluster {
    Cluster {
        metadata: identity(cluster.metadata),
        spec: ClusterSpec {
            paused: cluster.spec.paused,
            ..ClusterSpec::default()
        },
        status: None,
    }
}

/// Whether it says that a Machine is available, or why it is not.
fn is_telling(condition: &Condition) -> bool {
    use ConditionType::{Available, Deleting, HealthCheckSucceeded, NodeHealthy, Ready};
    let is = |kind: ConditionType| condition.type_ == kind.as_str();
    if condition.status == "True" {
        is(Available) || is(Deleting)
    } else {
        [Available, Ready, NodeHealthy, HealthCheckSucceeded]
            .into_iter()
            .any(is)
    }
}

fn identity(mut meta: ObjectMeta) -> ObjectMeta {
    shrink(&mut meta);
    ObjectMeta {
        labels: None,
        annotations: None,
        managed_fields: None,
        generate_name: None,
        ..meta
    }
}

fn shrink(meta: &mut ObjectMeta) {
    meta.finalizers = None;
    meta.owner_references
        .iter_mut()
        .for_each(Vec::shrink_to_fit);
    if let Some(copy) = meta
        .annotations
        .as_mut()
        .and_then(|all| all.get_mut(names::LAST_APPLIED))
    {
        *copy = String::new();
    }
}
