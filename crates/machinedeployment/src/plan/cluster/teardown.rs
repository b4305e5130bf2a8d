//! The order in which a Cluster goes: its workers, its control plane, and then its infrastructure. Providers need
//! each in order to delete those before it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use trimtab_common::{Collection, Key};

use super::view::{ProviderRef, View};
use crate::model::{Cluster, Reference, conditions::Reason, owners, owners::Object};

/// A deployment, a set or a Machine that no other object will delete.
#[derive(Debug, PartialEq)]
pub struct ObjectToDelete {
    pub kind: Collection,
    pub key: Key,
    pub uid: String,
}

#[derive(Debug, PartialEq)]
pub enum Teardown {
    Workers {
        delete: Vec<ObjectToDelete>,
        remaining: usize,
    },
    ControlPlane(Reference),
    Infrastructure(Reference),
    Done,
}

impl Teardown {
    /// The reason of the condition `Deleting`.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Workers { .. } => Reason::WaitingForWorkersDeletion,
            Self::ControlPlane(_) => Reason::WaitingForControlPlaneDeletion,
            Self::Infrastructure(_) => Reason::WaitingForInfrastructureDeletion,
            Self::Done => Reason::DeletionCompleted,
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Workers { remaining, .. } => {
                format!("waiting for {remaining} deployments, sets and Machines to go")
            }
            Self::ControlPlane(it) | Self::Infrastructure(it) => format!("waiting for {it} to go"),
            Self::Done => String::new(),
        }
    }
}

fn to_delete<K: Object>(objects: &[&K]) -> Vec<ObjectToDelete> {
    let is_due = |meta: &&ObjectMeta| {
        owners::controller(meta).is_none() && meta.deletion_timestamp.is_none()
    };
    let name = |meta: &ObjectMeta| ObjectToDelete {
        kind: Collection::of::<K>(),
        key: owners::key(meta),
        uid: meta.uid.clone().unwrap_or_default(),
    };
    objects
        .iter()
        .map(|object| object.meta())
        .filter(is_due)
        .map(name)
        .collect()
}

/// The reference, unless its object is known not to exist.
fn remaining_object(provider: Option<&ProviderRef>) -> Option<Reference> {
    let provider = provider?;
    let is_gone = provider
        .found
        .as_ref()
        .is_err_and(crate::plan::Problem::is_absence);
    if is_gone {
        None
    } else {
        Some(provider.reference.clone())
    }
}

/// What is deleted once the workers have gone, each after the one before.
pub fn providers(cluster: &Cluster) -> impl Iterator<Item = &Reference> {
    cluster
        .spec
        .control_plane_ref
        .iter()
        .chain(&cluster.spec.infrastructure_ref)
}

pub(super) fn next(view: &View) -> Teardown {
    let mut machines = view.workers.clone();
    // A control plane provider deletes its own Machines.
    if view.control_plane.is_none() {
        machines.extend(&view.control_plane_machines);
    }
    let remaining = view.deployments.len() + view.sets.len() + machines.len();
    if remaining > 0 {
        let delete = [
            to_delete(&view.deployments),
            to_delete(&view.sets),
            to_delete(&machines),
        ];
        Teardown::Workers {
            delete: delete.into_iter().flatten().collect(),
            remaining,
        }
    } else if let Some(reference) = remaining_object(view.control_plane.as_ref()) {
        Teardown::ControlPlane(reference)
    } else if let Some(reference) = remaining_object(view.infrastructure.as_ref()) {
        Teardown::Infrastructure(reference)
    } else {
        Teardown::Done
    }
}
