//! A Cluster's phase, counts and conditions.

use kube::ResourceExt;
use trimtab_common::conditions::{self, Editor};

use super::{Connection, Plan, Referent, View};
use crate::{
    model::{Cluster, GroupSpec, GroupStatus, Machine, ReplicaCounts, owners},
    plan::{
        int32,
        summary::{self, Requirement},
    },
};

/// A deployment, or a set that has no deployment.
struct Group<'a> {
    name: String,
    spec: &'a GroupSpec,
    status: Option<&'a GroupStatus>,
}

impl Group<'_> {
    fn holds(&self, kind: &str) -> Option<bool> {
        conditions::holds(&self.status?.conditions, kind)
    }

    fn counts(&self) -> ReplicaCounts {
        ReplicaCounts {
            desired_replicas: self.spec.replicas,
            replicas: self.status.and_then(|it| it.replicas),
            ready_replicas: self.status.and_then(|it| it.ready_replicas),
            available_replicas: self.status.and_then(|it| it.available_replicas),
            up_to_date_replicas: self.status.and_then(|it| it.up_to_date_replicas),
        }
    }
}

/// The deployments first.
fn groups<'a>(view: &View<'a>) -> Vec<Group<'a>> {
    let deployments = view.deployments.iter().map(|it| Group {
        name: format!("MachineDeployment {}", it.name_any()),
        spec: &it.spec.group,
        status: it.status.as_ref().map(|status| &status.group),
    });
    let lone_sets = view
        .sets
        .iter()
        .filter(|set| owners::controller(&set.metadata).is_none())
        .map(|it| Group {
            name: format!("MachineSet {}", it.name_any()),
            spec: &it.spec,
            status: it.status.as_ref(),
        });
    deployments.chain(lone_sets).collect()
}

pub(super) fn set(view: &View, plan: &mut Plan) {
    let groups = groups(view);
    let deployments = &groups[..view.deployments.len()];

    let phase = phase(&plan.cluster);
    let status = plan.cluster.status.get_or_insert_default();
    status.phase = Some(phase.into());
    status.observed_generation = view.cluster.metadata.generation;
    status.control_plane = match &view.control_plane {
        Some(referent) => referent
            .object()
            .map(|it| it.control_plane.replicas.clone())
            .unwrap_or_default(),
        None => total(view.control_plane_machines.iter().copied().map(count_one)),
    };
    let lone_workers = view
        .workers
        .iter()
        .copied()
        .filter(|it| owners::controller(&it.metadata).is_none());
    status.workers = total(
        groups
            .iter()
            .map(Group::counts)
            .chain(lone_workers.map(count_one)),
    );

    let is_provisioned = status.initialization.infrastructure_provisioned == Some(true);
    let is_initialized = status.initialization.control_plane_initialized == Some(true);
    let editor = &mut Editor::new(
        &mut status.conditions,
        view.cluster.metadata.generation,
        view.now,
    );
    report_connection(editor, view.connection);
    match &view.infrastructure {
        Some(referent) => mirror(
            editor,
            "InfrastructureReady",
            "Ready",
            referent,
            is_provisioned,
        ),
        None => editor.set("InfrastructureReady", true, "Ready", ""),
    }
    report_control_plane(editor, view, is_initialized);
    report_workers(editor, deployments);
    for (role, machines) in [
        ("ControlPlane", &view.control_plane_machines),
        ("Worker", &view.workers),
    ] {
        summary::aggregate(editor, &format!("{role}MachinesReady"), "Ready", machines);
        // A Machine that nothing rolls out never gets the condition.
        let rolled: Vec<_> = machines
            .iter()
            .copied()
            .filter(|it| it.condition("UpToDate").is_some())
            .collect();
        summary::aggregate(
            editor,
            &format!("{role}MachinesUpToDate"),
            "UpToDate",
            &rolled,
        );
    }
    for kind in ["RollingOut", "ScalingUp", "ScalingDown"] {
        report_activity(editor, kind, view, &groups);
    }
    summary::report_remediation(
        editor,
        &[&view.control_plane_machines[..], &view.workers].concat(),
    );
    if let Some(step) = &plan.teardown {
        editor.set("Deleting", true, step.reason(), &step.message());
        editor.set("Available", false, "NotAvailable", "it is being deleted");
    } else {
        summary::flag(editor, "Deleting", None);
        let needed = [
            "RemoteConnectionProbe",
            "InfrastructureReady",
            "ControlPlaneAvailable",
            "WorkersAvailable",
        ]
        .map(Requirement::holds);
        let gates = view
            .cluster
            .spec
            .availability_gates
            .iter()
            .map(Requirement::of_gate);
        summary::summarize(editor, "Available", needed.into_iter().chain(gates));
    }
}

fn phase(cluster: &Cluster) -> &'static str {
    let is_provisioned = cluster
        .status
        .as_ref()
        .is_some_and(|it| it.initialization.infrastructure_provisioned == Some(true));
    // A control plane that exists already is reached through its kubeconfig, and needs no endpoint here.
    let awaits_endpoint =
        cluster.spec.control_plane_ref.is_some() && cluster.spec.endpoint().is_none();
    if owners::is_deleting(cluster) {
        "Deleting"
    } else if is_provisioned && !awaits_endpoint {
        "Provisioned"
    } else {
        "Provisioning"
    }
}

fn count_one(machine: &Machine) -> ReplicaCounts {
    let count = |kind| Some(int32((machine.holds(kind) == Some(true)).into()));
    ReplicaCounts {
        desired_replicas: Some(1),
        replicas: Some(1),
        ready_replicas: count("Ready"),
        available_replicas: count("Available"),
        up_to_date_replicas: count("UpToDate"),
    }
}

fn total(parts: impl Iterator<Item = ReplicaCounts>) -> ReplicaCounts {
    let add = |a: Option<i32>, b: Option<i32>| a.into_iter().chain(b).reduce(i32::saturating_add);
    parts.fold(ReplicaCounts::default(), |a, b| ReplicaCounts {
        desired_replicas: add(a.desired_replicas, b.desired_replicas),
        replicas: add(a.replicas, b.replicas),
        ready_replicas: add(a.ready_replicas, b.ready_replicas),
        available_replicas: add(a.available_replicas, b.available_replicas),
        up_to_date_replicas: add(a.up_to_date_replicas, b.up_to_date_replicas),
    })
}

fn report_connection(editor: &mut Editor, connection: &Connection) {
    const KIND: &str = "RemoteConnectionProbe";
    match connection {
        Connection::Up => editor.set(KIND, true, "ProbeSucceeded", ""),
        Connection::Connecting if conditions::find(editor.current(), KIND).is_some() => {}
        Connection::Connecting => editor.set(KIND, false, "ProbeFailed", "connecting"),
        Connection::NoSecret(problem) | Connection::Down(problem) => {
            editor.set(KIND, false, "ProbeFailed", &problem.message);
        }
    }
}

/// Sets `kind` from the provider's condition `source` or, without that, from whether it `has_started`.
fn mirror(editor: &mut Editor, kind: &str, source: &str, referent: &Referent, has_started: bool) {
    let reference = referent.reference;
    let reported = match &referent.found {
        Ok(object) => object.condition(source),
        Err(problem) if problem.is_absence() && has_started => {
            return editor.set(
                kind,
                false,
                "ObjectDeleted",
                &format!("{reference} has been deleted"),
            );
        }
        Err(problem) => return editor.set(kind, false, problem.reason, &problem.message),
    };
    match reported.map_or((Some(has_started), ""), |it| (it.holds(), &it.message)) {
        (Some(true), _) => editor.set(kind, true, source, ""),
        (status, "") => editor.set(
            kind,
            status,
            &format!("Not{source}"),
            &format!("waiting for {reference}"),
        ),
        (status, message) => editor.set(
            kind,
            status,
            &format!("Not{source}"),
            &format!("{reference}: {message}"),
        ),
    }
}

fn report_control_plane(editor: &mut Editor, view: &View, is_initialized: bool) {
    const INITIALIZED: &str = "ControlPlaneInitialized";
    const AVAILABLE: &str = "ControlPlaneAvailable";
    if is_initialized {
        editor.set(INITIALIZED, true, "Initialized", "");
    } else if let Some(referent) = &view.control_plane {
        editor.set(
            INITIALIZED,
            false,
            "NotInitialized",
            &format!("waiting for {}", referent.reference),
        );
    } else if !view.control_plane_machines.is_empty() {
        editor.set(
            INITIALIZED,
            false,
            "NotInitialized",
            "waiting for a control-plane Machine to have a Node",
        );
    } else if let Some(problem) = view.connection.problem() {
        editor.set(INITIALIZED, false, problem.reason, &problem.message);
    } else {
        editor.set(
            INITIALIZED,
            false,
            "Connecting",
            "connecting to the workload cluster",
        );
    }
    match &view.control_plane {
        Some(referent) => mirror(editor, AVAILABLE, "Available", referent, is_initialized),
        None if is_initialized => editor.set(AVAILABLE, true, "Available", ""),
        None => editor.set(
            AVAILABLE,
            false,
            "NotAvailable",
            "it has not been initialized",
        ),
    }
}

fn report_workers(editor: &mut Editor, deployments: &[Group]) {
    const KIND: &str = "WorkersAvailable";
    let first = |status| {
        deployments
            .iter()
            .find(|it| it.holds("Available") == status)
    };
    if let Some(group) = first(Some(false)) {
        editor.set(
            KIND,
            false,
            "NotAvailable",
            &format!("{} is not available", group.name),
        );
    } else if let Some(group) = first(None) {
        editor.set(
            KIND,
            None,
            "AvailableUnknown",
            &format!("{} does not say whether it is available", group.name),
        );
    } else {
        editor.set(
            KIND,
            true,
            if deployments.is_empty() {
                "NoWorkers"
            } else {
                "Available"
            },
            "",
        );
    }
}

/// Sets a condition that holds while it does for the control plane or for any group of workers.
fn report_activity(editor: &mut Editor, kind: &str, view: &View, groups: &[Group]) {
    let is_active =
        |it: &&Referent| it.object().and_then(|it| it.condition(kind)?.holds()) == Some(true);
    let control_plane = view
        .control_plane
        .iter()
        .filter(is_active)
        .map(|it| it.reference.to_string());
    let workers = groups
        .iter()
        .filter(|it| it.holds(kind) == Some(true))
        .map(|it| it.name.clone());
    let names = control_plane.chain(workers).collect::<Vec<_>>().join(", ");
    summary::flag(editor, kind, (!names.is_empty()).then_some(&names));
}
