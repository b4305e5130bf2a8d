//! Plans a Machine.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::ResourceExt;
use serde_json::json;

use super::{
    conditions::set_conditions,
    node_lookup::NodeLookup,
    view::{Plan, View},
};
use crate::{
    model::{
        Cluster, External, Failure, Machine, MachinePhase, NodeRef, Reference,
        conditions::{Editor, Reason, stored_time},
        json::for_v1beta1,
        managed_fields,
        managed_fields::Child,
        names, owners,
    },
    plan::{
        inherit, problem::Problem, summary, validation, validation::DEFAULT_NODE_DELETION_TIMEOUT,
        writes::MetadataEdit,
    },
};

pub fn plan(view: &View) -> Plan {
    let stored = view.machine;
    let mut plan = Plan {
        machine: stored.clone(),
        is_active: false,
        provider_edits: Vec::new(),
        is_outdated: false,
        requeue_after: None,
    };
    let pause = view.scope.pause(&stored.metadata, view.cluster);
    let problem = if pause.is_none() && !owners::is_deleting(stored) {
        plan_active(view, &mut plan).err()
    } else {
        None
    };
    let mut editor = Editor::new(
        &mut plan.machine.status.get_or_insert_default().conditions,
        stored.metadata.generation,
        view.now,
    );
    view.scope
        .report_pause(&stored.metadata, pause.as_deref(), &mut editor);
    if pause.is_none() {
        summary::report_problem(&mut editor, problem.as_ref());
        plan.is_active = problem.is_none();
        observe(view, &mut plan);
        set_conditions(view, &mut plan);
    }
    plan
}

fn plan_active(view: &View, plan: &mut Plan) -> Result<(), Problem> {
    let mut machine = view.machine.clone();
    validation::check_same_cluster(&machine.metadata, &machine.spec.cluster_name)?;
    validation::default_machine(&mut machine.metadata, &mut machine.spec);
    validation::check_machine(&machine.spec)?;
    let cluster = view
        .cluster
        .ok_or_else(|| Problem::no_cluster(&machine.spec.cluster_name))?;
    machine
        .spec
        .deletion
        .node_deletion
        .get_or_insert(DEFAULT_NODE_DELETION_TIMEOUT);
    owners::set_finalizer(&mut machine.metadata, names::MACHINE_FINALIZER, true);
    // A restored Machine has its parent's label before it has its owner. A set takes a Cluster's place by itself.
    let expects_owner = [names::POOL_NAME, names::CONTROL_PLANE_NAME]
        .iter()
        .any(|label| machine.labels().contains_key(*label));
    match owners::controller(&machine.metadata) {
        Some(owner) if owner.kind == "MachineSet" => managed_fields::hand_over(
            &view.machine.metadata,
            &mut machine.metadata,
            Child::Machine,
        ),
        None if !expects_owner => owners::add(&mut machine.metadata, cluster, false),
        _ => {}
    }
    let mut clones = Vec::new();
    for (reference, clone) in machine
        .spec
        .references()
        .zip(view.bootstrap.iter().chain([&view.infrastructure]))
    {
        if let Ok(clone) = clone {
            clones.push(own_clone(&machine, cluster, reference, clone)?);
        }
    }
    plan.machine = machine;
    plan.provider_edits = clones;
    Ok(())
}

/// Makes `machine` the controller of its clone, in place of the set or the control plane that made both.
fn own_clone(
    machine: &Machine,
    cluster: &Cluster,
    reference: &Reference,
    clone: &External,
) -> Result<MetadataEdit, Problem> {
    let control_plane = cluster.spec.control_plane_ref.as_ref();
    let is_maker = |owner: &OwnerReference| {
        owner.kind == "MachineSet"
            || machine.is_control_plane() && control_plane.is_some_and(|it| it.kind == owner.kind)
    };
    if let Some(other) = owners::controller(&clone.metadata)
        && !is_maker(other)
        && !(other.kind == "Machine" && other.name == machine.name_any())
    {
        return Err(Problem::new(
            Reason::ReferenceTaken,
            format!("{reference} belongs to {} {}", other.kind, other.name),
        ));
    }
    let mut new = clone.metadata.clone();
    owners::remove_if(&mut new, is_maker);
    owners::add(&mut new, machine, true);
    let inherited = inherit::inherited(&machine.metadata);
    inherit::apply(&mut new, &inherited.labels, &inherited.annotations);
    managed_fields::hand_over(&clone.metadata, &mut new, Child::Clone);
    Ok(MetadataEdit {
        reference: reference.clone(),
        old: clone.metadata.clone(),
        new,
    })
}

/// The kubeadm control plane provider notes the date on the bootstrap config, and rolls out by the status.
fn certificates_expiry(view: &View) -> Option<Time> {
    let config = view
        .bootstrap
        .iter()
        .flatten()
        .map(|config| &config.metadata);
    let mut sources = std::iter::once(&view.machine.metadata).chain(config);
    let date =
        sources.find_map(|meta| meta.annotations.as_ref()?.get(names::CERTIFICATES_EXPIRY))?;
    date.trim().parse().ok().map(stored_time)
}

/// Copies what the providers and the Node report.
fn observe(view: &View, plan: &mut Plan) {
    let spec = &mut plan.machine.spec;
    let status = plan.machine.status.get_or_insert_default();
    let steps = &mut status.initialization;
    if let Some(Ok(External {
        initialized: true,
        data_secret_name: Some(name),
        ..
    })) = &view.bootstrap
        && plan.is_active
    {
        spec.bootstrap.data_secret_name = Some(name.clone());
    }
    if spec.bootstrap.data_secret_name.is_some() {
        steps.bootstrap_data_secret_created = Some(true);
    }
    if let Ok(host) = &view.infrastructure
        && plan.is_active
        && host.provider_id.is_some()
        && (host.initialized || steps.infrastructure_provisioned == Some(true))
    {
        spec.provider_id.clone_from(&host.provider_id);
        spec.failure_domain = host
            .spec_failure_domain
            .clone()
            .or(spec.failure_domain.take());
        status.addresses.clone_from(&host.addresses);
        status.failure_domain.clone_from(&host.failure_domain);
        steps.infrastructure_provisioned = Some(true);
    }
    // A Machine that is deleted early may have a Node that it has yet to hear of.
    if let Ok(host) = &view.infrastructure
        && plan.is_active
        && owners::is_deleting(view.machine)
        && spec.provider_id.is_none()
    {
        spec.provider_id.clone_from(&host.provider_id);
    }
    if let Some(failed) = view
        .bootstrap
        .iter()
        .chain([&view.infrastructure])
        .flatten()
        .find(|clone| clone.failure != Failure::default())
    {
        let for_v1beta1 = for_v1beta1(&mut status.deprecated);
        for_v1beta1["failureReason"] = json!(failed.failure.reason);
        for_v1beta1["failureMessage"] = json!(failed.failure.message);
    }
    if let NodeLookup::Found(node) = view.node {
        status.node_ref = Some(NodeRef {
            name: node.metadata.name.clone(),
        });
        status.node_info = Some(node.status.node_info.clone());
    }
    if view.machine.is_control_plane() {
        status.certificates_expiry_date = certificates_expiry(view);
    }
    let phase = match (
        &status.node_ref,
        &spec.provider_id,
        steps.bootstrap_data_secret_created,
    ) {
        _ if owners::is_deleting(view.machine) => MachinePhase::Deleting,
        (Some(_), ..) => MachinePhase::Running,
        (_, Some(_), _) => MachinePhase::Provisioned,
        (_, _, Some(true)) => MachinePhase::Provisioning,
        _ => MachinePhase::Pending,
    };
    let phase: &str = phase.into();
    if status
        .phase
        .replace(phase.into())
        .is_none_or(|before| before != phase)
    {
        status.last_updated = Some(stored_time(view.now));
    }
    status.observed_generation = view.machine.metadata.generation;
}
