//! A Cluster: what it owns, what it copies from its providers, and the order in which it goes.

mod status;
pub mod teardown;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use trimtab_common::conditions::Editor;

use self::teardown::Teardown;
use super::{Problem, machine::MetadataEdit, standing::Claim, summary};
use crate::model::{
    Cluster, External, Machine, MachineDeployment, MachineSet, Reference, json::for_v1beta1, names,
    owners,
};

/// How the connection to a workload cluster stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Connection {
    /// This process has yet to hear from it, so what is stored stands.
    Connecting,
    Up,
    /// Its kubeconfig Secret does not exist.
    NoSecret(Problem),
    Down(Problem),
}

impl Connection {
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::NoSecret(problem) | Self::Down(problem) => Some(problem),
            Self::Connecting | Self::Up => None,
        }
    }
}

/// A provider's object that the Cluster refers to, or why it is not at hand.
pub struct Referent<'a> {
    pub reference: &'a Reference,
    pub found: Result<&'a External, Problem>,
}

impl<'a> Referent<'a> {
    fn object(&self) -> Option<&'a External> {
        self.found.as_ref().ok().copied()
    }
}

pub struct View<'a> {
    pub cluster: &'a Cluster,
    pub infrastructure: Option<Referent<'a>>,
    pub control_plane: Option<Referent<'a>>,
    pub deployments: Vec<&'a MachineDeployment>,
    pub sets: Vec<&'a MachineSet>,
    pub control_plane_machines: Vec<&'a Machine>,
    pub workers: Vec<&'a Machine>,
    pub connection: &'a Connection,
    /// Why the Cluster and all of its objects are left alone.
    pub obstacle: Option<Problem>,
    pub claim: &'a Claim,
    pub now: Timestamp,
}

pub struct Plan {
    pub cluster: Cluster,
    /// The infrastructure cluster and the control plane. Their providers wait for the Cluster as an owner.
    pub owned: Vec<MetadataEdit>,
    /// No control plane provider will make the kubeconfig Secret, and it is missing.
    pub needs_kubeconfig: bool,
    /// The next step, once the Cluster is being deleted.
    pub teardown: Option<Teardown>,
}

pub fn plan(view: &View) -> Plan {
    let stored = view.cluster;
    let mut plan = Plan {
        cluster: stored.clone(),
        owned: Vec::new(),
        needs_kubeconfig: false,
        teardown: None,
    };
    let pause = view.claim.pause(&stored.metadata, Some(stored));
    let conditions = &mut plan.cluster.status.get_or_insert_default().conditions;
    let mut editor = Editor::new(conditions, stored.metadata.generation, view.now);
    summary::report_problem(&mut editor, view.obstacle.as_ref());
    if view.obstacle.is_some() {
        return plan;
    }
    view.claim
        .report_pause(&stored.metadata, pause.as_deref(), &mut editor);
    if pause.is_some() {
        return plan;
    }
    if owners::is_deleting(stored) {
        plan.teardown = Some(teardown::next(view));
    } else {
        owners::set_finalizer(&mut plan.cluster.metadata, names::CLUSTER_FINALIZER, true);
        let referents = view.infrastructure.iter().chain(&view.control_plane);
        plan.owned = referents
            .filter_map(|referent| own(referent, stored))
            .collect();
        observe(view, &mut plan.cluster);
        plan.needs_kubeconfig = view.control_plane.is_none()
            && plan.cluster.spec.endpoint().is_some()
            && matches!(view.connection, Connection::NoSecret(_));
    }
    status::set(view, &mut plan);
    plan
}

fn own(referent: &Referent, cluster: &Cluster) -> Option<MetadataEdit> {
    let old = &referent.object()?.metadata;
    let mut new = old.clone();
    owners::add(&mut new, cluster, false);
    new.labels
        .get_or_insert_default()
        .insert(names::CLUSTER_NAME.into(), cluster.name_any());
    Some(MetadataEdit {
        reference: referent.reference.clone(),
        old: old.clone(),
        new,
    })
}

/// Copies what the providers report. The steps of provisioning never go back.
fn observe(view: &View, cluster: &mut Cluster) {
    let status = cluster.status.get_or_insert_default();
    let steps = &mut status.initialization;
    let infrastructure = view.infrastructure.as_ref().and_then(Referent::object);
    let control_plane = view.control_plane.as_ref().and_then(Referent::object);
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
        .find(|it| it.failure != (None, None))
    {
        let for_v1beta1 = for_v1beta1(&mut status.deprecated);
        for_v1beta1["failureReason"] = json!(failed.failure.0);
        for_v1beta1["failureMessage"] = json!(failed.failure.1);
    }
    if cluster.spec.endpoint().is_none() && endpoint.is_some() {
        cluster.spec.control_plane_endpoint = endpoint;
    }
}

fn has_control_plane_answered(view: &View) -> bool {
    match &view.control_plane {
        Some(referent) => referent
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
