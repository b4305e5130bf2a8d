//! What providers need from a Cluster whose control plane exists already.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use trimtab_common::conditions::Editor;

use super::Problem;
use crate::model::{Cluster, External, names, owners};

/// The Cluster as it should be. `connection` says whether its kubeconfig answers.
pub fn plan(
    stored: &Cluster,
    infrastructure: Option<&Result<&External, Problem>>,
    connection: &Result<(), Problem>,
    now: Timestamp,
) -> Cluster {
    let mut cluster = stored.clone();
    let status = cluster.status.get_or_insert_default();
    let (steps, mut editor) = (
        &mut status.initialization,
        Editor::new(&mut status.conditions, stored.metadata.generation, now),
    );
    match infrastructure {
        None
        | Some(Ok(External {
            initialized: true, ..
        })) => {
            steps.infrastructure_provisioned = Some(true);
            editor.set("InfrastructureReady", true, "Ready", "");
        }
        Some(Ok(_)) => {
            editor.set(
                "InfrastructureReady",
                false,
                "NotReady",
                "waiting for the infrastructure cluster",
            );
        }
        Some(Err(problem)) => editor.set(
            "InfrastructureReady",
            false,
            problem.reason,
            &problem.message,
        ),
    }
    match connection {
        Err(problem) if steps.control_plane_initialized != Some(true) => {
            editor.set(
                "ControlPlaneInitialized",
                false,
                problem.reason,
                &problem.message,
            );
        }
        _ => {
            steps.control_plane_initialized = Some(true);
            editor.set("ControlPlaneInitialized", true, "Initialized", "");
        }
    }
    let phase = if steps.infrastructure_provisioned == Some(true) {
        "Provisioned"
    } else {
        "Provisioning"
    };
    status.phase = Some(
        if owners::is_deleting(stored) {
            "Deleting"
        } else {
            phase
        }
        .into(),
    );
    status.observed_generation = stored.metadata.generation;
    if !owners::is_deleting(stored) {
        owners::set_finalizer(&mut cluster.metadata, names::CLUSTER_FINALIZER, true);
        let endpoint = &mut cluster.spec.control_plane_endpoint;
        if let Some(Ok(External {
            initialized: true,
            endpoint: Some(found),
            ..
        })) = infrastructure
            && endpoint
                .as_ref()
                .is_none_or(|endpoint| endpoint.host.is_none())
        {
            *endpoint = Some(found.clone());
        }
    }
    cluster
}

/// The infrastructure cluster's metadata as it should be. Its provider waits for this owner.
pub fn own(infrastructure: &ObjectMeta, cluster: &Cluster) -> ObjectMeta {
    let mut meta = infrastructure.clone();
    owners::add(
        &mut meta,
        cluster,
        owners::controller(infrastructure).is_none_or(|owner| owner.kind == "Cluster"),
    );
    meta.labels
        .get_or_insert_default()
        .insert(names::CLUSTER_NAME.into(), cluster.name_any());
    meta
}
