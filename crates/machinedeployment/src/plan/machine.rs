//! A Machine: what it copies from its providers and its Node, its conditions, and its deletion's stages.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde_json::json;
use trimtab_common::conditions::{self, Editor, stored_time};

use super::{Problem, inherit, standing::Claim, summary, template, validation};
use crate::model::{
    Cluster, External, Machine, MachineDeployment, MachineSet, Node, NodeRef, Reference,
    json::for_v1beta1, names, owners,
};

/// While a workload cluster is silent, what was last known of its Nodes stands for this long.
const NODE_GRACE: Duration = Duration::from_mins(5);

/// What is known of the Machine's Node.
#[derive(Clone, Debug)]
pub enum Sighting {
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
    pub node: &'a Sighting,
    pub claim: &'a Claim,
    pub now: Timestamp,
}

pub struct Plan {
    pub machine: Machine,
    /// Whether anything but the status may be touched: it is neither paused nor invalid.
    pub is_active: bool,
    /// The clones' metadata, as it is and as it should be.
    pub clones: Vec<(Reference, ObjectMeta, ObjectMeta)>,
    /// Its set is being replaced.
    pub is_outdated: bool,
    pub again: Option<Duration>,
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
    machine.spec.deletion.node_deletion.get_or_insert(10);
    owners::set_finalizer(&mut machine.metadata, names::MACHINE_FINALIZER, true);
    if owners::controller(&machine.metadata).is_none() {
        owners::add(&mut machine.metadata, cluster, false);
    }
    let (labels, annotations) = inherit::inherited(&machine.metadata);
    let mut clones = Vec::new();
    for (reference, clone) in machine
        .spec
        .references()
        .zip(view.bootstrap.iter().chain([&view.infrastructure]))
    {
        let Ok(clone) = clone else { continue };
        if let Some(other) = owners::controller(&clone.metadata).filter(|it| {
            it.kind != "MachineSet" && (&*it.kind, &it.name) != ("Machine", &machine.name_any())
        }) {
            return Err(Problem::new(
                "ReferenceTaken",
                format!("{reference} belongs to {} {}", other.kind, other.name),
            ));
        }
        let mut meta = clone.metadata.clone();
        owners::remove::<MachineSet>(&mut meta);
        owners::add(&mut meta, &machine, true);
        inherit::apply(&mut meta, &labels, &annotations);
        clones.push((reference.clone(), clone.metadata.clone(), meta));
    }
    (plan.machine, plan.clones) = (machine, clones);
    Ok(())
}

/// Copies what the providers and the Node report.
fn observe(view: &View, plan: &mut Plan) {
    let (spec, status) = (
        &mut plan.machine.spec,
        plan.machine.status.get_or_insert_default(),
    );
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
        (status.addresses, status.failure_domain) =
            (host.addresses.clone(), host.failure_domain.clone());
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
        (for_v1beta1["failureReason"], for_v1beta1["failureMessage"]) =
            (json!(failed.failure.0), json!(failed.failure.1));
    }
    if let Sighting::Found(node) = view.node {
        status.node_ref = Some(NodeRef {
            name: node.metadata.name.clone(),
        });
        status.node_info = Some(node.status.node_info.clone());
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

fn set_conditions(view: &View, plan: &mut Plan) {
    let (spec, status) = (
        &plan.machine.spec,
        plan.machine.status.get_or_insert_default(),
    );
    let (deleting, had_node) = (owners::is_deleting(view.machine), status.node_ref.is_some());
    let mut editor = Editor::new(
        &mut status.conditions,
        view.machine.metadata.generation,
        view.now,
    );
    match (&spec.bootstrap.config_ref, &view.bootstrap) {
        (Some(reference), Some(clone)) => {
            mirror(&mut editor, "BootstrapConfigReady", reference, clone)
        }
        _ => editor.set("BootstrapConfigReady", true, "DataSecretProvided", ""),
    }
    mirror(
        &mut editor,
        "InfrastructureReady",
        &spec.infrastructure_ref,
        &view.infrastructure,
    );
    plan.again = describe_node(
        &mut editor,
        view.node,
        spec.provider_id.as_deref(),
        had_node,
    );
    if !deleting {
        editor.set("Deleting", false, "NotDeleting", "");
        if view.machine.holds("HealthCheckSucceeded") == Some(true)
            && view.machine.holds("OwnerRemediated") == Some(false)
        {
            editor.remove("OwnerRemediated");
        }
    }

    let checked = conditions::find(editor.current(), "HealthCheckSucceeded")
        .map(|_| ("HealthCheckSucceeded", true));
    let gates = spec.readiness_gates.iter().map(|gate| {
        (
            &*gate.condition_type,
            gate.polarity.as_deref() != Some("Negative"),
        )
    });
    let needed = ["BootstrapConfigReady", "InfrastructureReady", "NodeHealthy"]
        .map(|kind| (kind, true))
        .into_iter()
        .chain(checked)
        .chain(gates);
    let verdicts = needed.map(|(kind, wanted)| {
        (
            kind,
            conditions::holds(editor.current(), kind).map(|holds| holds == wanted),
        )
    });
    match verdicts
        .filter(|(_, good)| *good != Some(true))
        .min_by_key(|(_, good)| good.is_none())
    {
        _ if deleting => editor.set("Ready", false, "NotReady", "it is being deleted"),
        None => editor.set("Ready", true, "Ready", ""),
        Some((kind, good)) => {
            let why = conditions::find(editor.current(), kind)
                .map_or("not reported yet", |condition| &condition.message);
            editor.set(
                "Ready",
                good,
                if good.is_some() {
                    "NotReady"
                } else {
                    "ReadyUnknown"
                },
                &format!("{kind}: {why}"),
            );
        }
    }
    let ready_since = conditions::find(editor.current(), "Ready")
        .filter(|ready| ready.status == "True")
        .map(|ready| ready.last_transition_time.0);
    // The stored time is cut to whole seconds, so one more makes sure of the full period.
    let period = spec
        .min_ready_seconds
        .filter(|seconds| *seconds > 0)
        .map(|seconds| Duration::from_secs(u64::from(seconds.unsigned_abs()) + 1));
    match ready_since.map(|since| {
        period?.checked_sub(
            view.now
                .duration_since(since)
                .try_into()
                .unwrap_or_default(),
        )
    }) {
        None => editor.set("Available", false, "NotReady", ""),
        Some(None) => editor.set("Available", true, "Available", ""),
        Some(left) => {
            editor.set(
                "Available",
                false,
                "WaitingForMinReadySeconds",
                "it has not been Ready for minReadySeconds yet",
            );
            plan.again = left;
        }
    }

    let Some((set, deployment)) = view.parents else {
        return;
    };
    let mut causes = template::outdated_by(set, deployment, view.now);
    plan.is_outdated = !causes.is_empty();
    let kubelet = status
        .node_info
        .as_ref()
        .and_then(|info| info["kubeletVersion"].as_str())
        .and_then(validation::version);
    if let (Some(kubelet), Some(wanted)) = (
        kubelet,
        spec.version.as_deref().and_then(validation::version),
    ) && (kubelet.major, kubelet.minor, kubelet.patch)
        != (wanted.major, wanted.minor, wanted.patch)
    {
        causes.push(format!("its kubelet is v{kubelet}, not v{wanted}"));
    }
    editor.set(
        "UpToDate",
        causes.is_empty(),
        if causes.is_empty() {
            "UpToDate"
        } else {
            "NotUpToDate"
        },
        &causes.join("; "),
    );
}

/// A clone's `Ready` or, without that, its contract flag.
fn mirror(
    editor: &mut Editor,
    kind: &str,
    reference: &Reference,
    clone: &Result<&External, Problem>,
) {
    match clone.as_ref().map(|clone| {
        clone
            .ready
            .clone()
            .unwrap_or((Some(clone.initialized), String::new()))
    }) {
        Ok((Some(true), _)) => editor.set(kind, true, "Ready", ""),
        Ok((status, message)) if message.is_empty() => {
            editor.set(
                kind,
                status,
                "NotReady",
                &format!("waiting for {reference}"),
            );
        }
        Ok((status, message)) => {
            editor.set(kind, status, "NotReady", &format!("{reference}: {message}"))
        }
        Err(problem) => editor.set(kind, false, problem.reason, &problem.message),
    }
}

/// Sets `NodeReady` and `NodeHealthy`, and says when to look again.
fn describe_node(
    editor: &mut Editor,
    node: &Sighting,
    provider_id: Option<&str>,
    had_node: bool,
) -> Option<Duration> {
    let id = provider_id.unwrap_or_default();
    let (status, reason, message) = match node {
        Sighting::Found(node) => {
            let wanted = [
                ("Ready", true),
                ("MemoryPressure", false),
                ("DiskPressure", false),
                ("PIDPressure", false),
            ];
            for (kind, needed) in [("NodeReady", &wanted[..1]), ("NodeHealthy", &wanted)] {
                let bad = needed
                    .iter()
                    .map(|(name, wanted)| (name, node.holds(name), *wanted))
                    .filter(|(_, holds, wanted)| *holds != Some(*wanted));
                match bad.min_by_key(|(_, holds, _)| holds.is_none()) {
                    None => editor.set(kind, true, kind, ""),
                    Some((name, None, _)) => editor.set(
                        kind,
                        None,
                        &format!("{kind}Unknown"),
                        &format!("the Node's {name} is unknown"),
                    ),
                    Some((name, Some(holds), _)) => editor.set(
                        kind,
                        false,
                        &kind.replace("Node", "NodeNot"),
                        &format!("the Node's {name} is {holds}"),
                    ),
                }
            }
            return None;
        }
        Sighting::Connecting => return None,
        Sighting::Unknown(_, silent_for) if had_node && *silent_for < NODE_GRACE => {
            return NODE_GRACE.checked_sub(*silent_for);
        }
        _ if provider_id.is_none() => (
            None,
            "NodeDoesNotExist",
            "waiting for a provider ID".to_owned(),
        ),
        Sighting::Unknown(problem, _) => (None, problem.reason, problem.message.clone()),
        Sighting::Ambiguous => (
            None,
            "NodeAmbiguous",
            format!("several Nodes have the provider ID {id}"),
        ),
        Sighting::Missing if had_node => (
            Some(false),
            "NodeDeleted",
            "its Node has been deleted".to_owned(),
        ),
        Sighting::Missing => (
            None,
            "NodeDoesNotExist",
            format!("waiting for a Node with the provider ID {id}"),
        ),
    };
    ["NodeReady", "NodeHealthy"]
        .into_iter()
        .for_each(|kind| editor.set(kind, status, reason, &message));
    None
}

/// The stages of deletion, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    PreDrainHook,
    Drain,
    VolumeDetach,
    PreTerminateHook,
    Infrastructure,
    Bootstrap,
    Node,
}

impl Stage {
    pub const ALL: [Self; 7] = [
        Self::PreDrainHook,
        Self::Drain,
        Self::VolumeDetach,
        Self::PreTerminateHook,
        Self::Infrastructure,
        Self::Bootstrap,
        Self::Node,
    ];

    /// The reason of the condition `Deleting`.
    pub fn reason(self) -> &'static str {
        match self {
            Self::PreDrainHook => "WaitingForPreDrainHook",
            Self::Drain => "DrainingNode",
            Self::VolumeDetach => "WaitingForVolumeDetach",
            Self::PreTerminateHook => "WaitingForPreTerminateHook",
            Self::Infrastructure => "WaitingForInfrastructureDeletion",
            Self::Bootstrap => "WaitingForBootstrapDeletion",
            Self::Node => "DeletingNode",
        }
    }

    /// Whether the stage applies now. If so, and it is timed, its start is recorded.
    /// `tends_node`: the Machine may have a Node, and its cluster is not going away.
    pub fn enter(self, machine: &mut Machine, tends_node: bool, now: Timestamp) -> bool {
        let is_excluded = |suffix| {
            machine
                .annotations()
                .contains_key(&format!("machine.cluster.x-k8s.io/{suffix}"))
        };
        let (no_drain, no_wait) = (
            is_excluded("exclude-node-draining"),
            is_excluded("exclude-wait-for-node-volume-detach"),
        );
        let (limits, times) = (
            &machine.spec.deletion,
            &mut machine.status.get_or_insert_default().deletion,
        );
        let may_drain = tends_node && times.pre_terminate_hook.is_none();
        let (applies, start, limit) = match self {
            Self::PreDrainHook => (may_drain, &mut times.pre_drain_hook, None),
            Self::Drain => (may_drain && !no_drain, &mut times.drain, limits.drain),
            Self::VolumeDetach => (
                may_drain && !no_wait,
                &mut times.volume_detach,
                limits.volume_detach,
            ),
            Self::PreTerminateHook => (true, &mut times.pre_terminate_hook, None),
            Self::Infrastructure | Self::Bootstrap => return true,
            Self::Node => return tends_node,
        };
        applies && !is_overdue(start.get_or_insert(stored_time(now)).0, limit, now)
    }

    /// What a hook stage waits for.
    pub fn hooks(self, machine: &Machine) -> Option<String> {
        let prefix = format!(
            "pre-{}.delete.hook.machine.cluster.x-k8s.io",
            if self == Self::PreDrainHook {
                "drain"
            } else {
                "terminate"
            }
        );
        let hooks: Vec<_> = machine
            .annotations()
            .keys()
            .filter(|key| key.starts_with(&prefix))
            .map(String::as_str)
            .collect();
        (!hooks.is_empty()).then(|| {
            format!(
                "waiting for the removal of the annotation {}",
                hooks.join(", ")
            )
        })
    }
}

/// Zero, or no limit, is never overdue.
pub fn is_overdue(start: Timestamp, limit: Option<i32>, now: Timestamp) -> bool {
    limit.is_some_and(|limit| limit > 0 && now.duration_since(start).as_secs() >= limit.into())
}
