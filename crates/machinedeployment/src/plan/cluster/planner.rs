//! Plans a Cluster.

use kube::ResourceExt;
use serde_json::json;

use super::{
    outcome::{KubeconfigStep, Plan},
    status, teardown,
    view::{ProviderRef, View},
};
use crate::{
    model::{Cluster, Failure, conditions::Editor, json::for_v1beta1, names, owners},
    plan::{connection::Connection, summary, writes::MetadataEdit},
};

pub fn plan(view: &View) -> Plan {
    let stored = view.cluster;
    let mut plan = Plan {
        cluster: stored.clone(),
        owned: Vec::new(),
        kubeconfig: None,
        teardown: None,
    };
    let pause = view.scope.pause(&stored.metadata, Some(stored));
    let conditions = &mut plan.cluster.status.get_or_insert_default().conditions;
    let mut editor = Editor::new(conditions, stored.metadata.generation, view.now);
    summary::report_problem(&mut editor, view.obstacle.as_ref());
    if view.obstacle.is_some() {
        return plan;
    }
    view.scope
        .report_pause(&stored.metadata, pause.as_deref(), &mut editor);
    if pause.is_some() {
        return plan;
    }
    if owners::is_deleting(stored) {
        plan.teardown = Some(teardown::next(view));
    } else {
        owners::set_finalizer(&mut plan.cluster.metadata, names::CLUSTER_FINALIZER, true);
        let providers = view.infrastructure.iter().chain(&view.control_plane);
        plan.owned = providers
            .filter_map(|provider| own(provider, stored))
            .collect();
        observe(view, &mut plan.cluster);
        plan.kubeconfig = kubeconfig_step(view, &plan.cluster);
    }
    status::set(view, &mut plan);
    plan
}

/// A renewal needs no timer: it has months to spare, and each resync plans again.
fn kubeconfig_step(view: &View, cluster: &Cluster) -> Option<KubeconfigStep> {
    if view.control_plane.is_some() {
        None
    } else if matches!(view.connection, Connection::NoSecret(_)) {
        cluster.spec.endpoint().map(|_| KubeconfigStep::Create)
    } else {
        let is_due = view.renew_kubeconfig_at? <= view.now;
        is_due.then_some(KubeconfigStep::Renew)
    }
}

fn own(provider: &ProviderRef, cluster: &Cluster) -> Option<MetadataEdit> {
    let old = &provider.object()?.metadata;
    let mut new = old.clone();
    owners::add(&mut new, cluster, false);
    new.labels
        .get_or_insert_default()
        .insert(names::CLUSTER_NAME.into(), cluster.name_any());
    Some(MetadataEdit {
        reference: provider.reference.clone(),
        old: old.clone(),
        new,
    })
}

/// Copies what the providers report. The steps of provisioning never go back.
fn observe(view: &View, cluster: &mut Cluster) {
    let status = cluster.status.get_or_insert_default();
    let steps = &mut status.initialization;
    let infrastructure = view.infrastructure.as_ref().and_then(ProviderRef::object);
    let control_plane = view.control_plane.as_ref().and_then(ProviderRef::object);
    if view.infrastructure.is_none() || infrastructure.is_some_and(|it| it.initialized) {
        steps.infrastructure_provisioned = Some(true);
    }
    if has_control_plane_answered(view) {
        steps.control_plane_initialized = Some(true);
    }
    let mut endpoint = None;
    if let Some(infrastructure) = infrastructure
        && steps.infrastructure_provisioned == Some(true)
    {
        status
            .failure_domains
            .clone_from(&infrastructure.failure_domains);
        endpoint.clone_from(&infrastructure.endpoint);
    }
    if let Some(control_plane) = control_plane
        && steps.control_plane_initialized == Some(true)
    {
        endpoint = endpoint.or(control_plane.endpoint.clone());
    }
    if let Some(failed) = infrastructure
        .into_iter()
        .chain(control_plane)
        .find(|it| it.failure != Failure::default())
    {
        let for_v1beta1 = for_v1beta1(&mut status.deprecated);
        for_v1beta1["failureReason"] = json!(failed.failure.reason);
        for_v1beta1["failureMessage"] = json!(failed.failure.message);
    }
    if cluster.spec.endpoint().is_none() && endpoint.is_some() {
        cluster.spec.control_plane_endpoint = endpoint;
    }
}

fn has_control_plane_answered(view: &View) -> bool {
    match &view.control_plane {
        Some(provider) => provider
            .object()
            .is_some_and(|it| it.control_plane.initialized),
        // The control plane exists already, and only workers are made here.
        None if view.control_plane_machines.is_empty() => *view.connection == Connection::Up,
        None => view
            .control_plane_machines
            .iter()
            .any(|machine| machine.node_name().is_some()),
    }
}
