//! A Machine: what it copies from its providers and its Node, its conditions, and its deletion's stages.

mod conditions;
pub mod deletion;
pub mod drain;
pub mod node;
pub mod volumes;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use kube::ResourceExt;
use serde_json::json;
use trimtab_common::conditions::{Editor, stored_time};

use self::conditions::set_conditions;
use super::{Problem, inherit, standing::Claim, summary, validation};
use crate::model::{
    Cluster, External, Machine, MachineDeployment, MachineSet, Node, NodeRef, Reference,
    json::for_v1beta1,
    managed_fields::{self, Child},
    names, owners,
};

/// In seconds, as upstream's webhook has it.
pub const DEFAULT_NODE_DELETION_TIMEOUT: i32 = 10;

/// What is known of the Machine's Node.
#[derive(Clone, Debug)]
pub enum NodeLookup {
    Found(std::sync::Arc<Node>),
    Missing,
    Ambiguous,
    /// This process has yet to hear from the workload cluster, so what is stored stands.
    Connecting,
    /// The workload cluster cannot be asked, and has not been for that long.
    Unknown(Problem, Duration),
}

pub struct View<'a> {
    pub machine: &'a Machine,
    pub cluster: Option<&'a Cluster>,
    pub parents: Option<(&'a MachineSet, &'a MachineDeployment)>,
    /// None where the Machine names a Secret instead.
    pub bootstrap: Option<Result<&'a External, Problem>>,
    pub infrastructure: Result<&'a External, Problem>,
    pub node: &'a NodeLookup,
    /// Whether the installed release of Cluster API counts a kubelet of another version as not up to date.
    pub compares_kubelet: bool,
    pub claim: &'a Claim,
    pub now: Timestamp,
}

pub struct Plan {
    pub machine: Machine,
    /// Whether anything but the status may be touched: it is neither paused nor invalid.
    pub is_active: bool,
    pub clones: Vec<MetadataEdit>,
    /// Its set is being replaced.
    pub is_outdated: bool,
    pub again: Option<Duration>,
}

/// The metadata of a provider's object, as it is and as it should be.
pub struct MetadataEdit {
    pub reference: Reference,
    pub old: ObjectMeta,
    pub new: ObjectMeta,
}

impl NodeLookup {
    /// The Node of `machine`, of the `candidates` that have its provider ID.
    pub fn among(candidates: &[std::sync::Arc<Node>], machine: &Machine) -> Self {
        // A twin must neither keep the Machine from going, nor be drained and deleted in its Node's place.
        if owners::is_deleting(machine)
            && let Some(name) = machine.node_name()
        {
            let recorded = candidates.iter().find(|node| node.metadata.name == name);
            return recorded.cloned().map_or(Self::Missing, Self::Found);
        }
        match candidates {
            [] => Self::Missing,
            [node] => Self::Found(node.clone()),
            _ => Self::Ambiguous,
        }
    }
}

pub fn plan(view: &View) -> Plan {
    let stored = view.machine;
    let mut plan = Plan {
        machine: stored.clone(),
        is_active: false,
        clones: Vec::new(),
        is_outdated: false,
        again: None,
    };
    let pause = view.claim.pause(&stored.metadata, view.cluster);
    let problem = if pause.is_none() && !owners::is_deleting(stored) {
        keep(view, &mut plan).err()
    } else {
        None
    };
    let mut editor = Editor::new(
        &mut plan.machine.status.get_or_insert_default().conditions,
        stored.metadata.generation,
        view.now,
    );
    view.claim
        .report_pause(&stored.metadata, pause.as_deref(), &mut editor);
    if pause.is_none() {
        summary::report_problem(&mut editor, problem.as_ref());
        plan.is_active = problem.is_none();
        observe(view, &mut plan);
        set_conditions(view, &mut plan);
    }
    plan
}

fn keep(view: &View, plan: &mut Plan) -> Result<(), Problem> {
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
    plan.clones = clones;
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
            "ReferenceTaken",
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
    if let Some(failed) = view
        .bootstrap
        .iter()
        .chain([&view.infrastructure])
        .flatten()
        .find(|clone| clone.failure != (None, None))
    {
        let for_v1beta1 = for_v1beta1(&mut status.deprecated);
        for_v1beta1["failureReason"] = json!(failed.failure.0);
        for_v1beta1["failureMessage"] = json!(failed.failure.1);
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
        _ if owners::is_deleting(view.machine) => "Deleting",
        (Some(_), ..) => "Running",
        (_, Some(_), _) => "Provisioned",
        (_, _, Some(true)) => "Provisioning",
        _ => "Pending",
    };
    if status
        .phase
        .replace(phase.into())
        .is_none_or(|before| before != phase)
    {
        status.last_updated = Some(stored_time(view.now));
    }
    status.observed_generation = view.machine.metadata.generation;
}
