//! A Cluster's phase, counts and conditions.

use kube::ResourceExt;

use super::{
    outcome::Plan,
    teardown::Teardown,
    view::{ProviderRef, View},
};
use crate::{
    model::{
        Cluster, GroupSpec, GroupStatus, Machine, ReplicaCounts, conditions,
        conditions::{ConditionType, Editor, Reason},
        owners,
    },
    plan::{connection::Connection, summary, summary::Requirement, values::int32, versions},
};

/// A deployment, or a set that has no deployment.
struct Group<'a> {
    name: String,
    spec: &'a GroupSpec,
    status: Option<&'a GroupStatus>,
}

impl Group<'_> {
    fn holds(&self, kind: ConditionType) -> Option<bool> {
        conditions::holds(&self.status?.conditions, kind)
    }

    fn counts(&self) -> ReplicaCounts {
        ReplicaCounts {
            desired_replicas: self.spec.replicas,
            replicas: self.status.and_then(|it| it.replicas),
            ready_replicas: self.status.and_then(|it| it.ready_replicas),
            available_replicas: self.status.and_then(|it| it.available_replicas),
            up_to_date_replicas: self.status.and_then(|it| it.up_to_date_replicas),
            versions: self
                .status
                .map(|it| it.versions.clone())
                .unwrap_or_default(),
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
        Some(provider) => {
            let reported = provider.object().into_iter();
            total(reported.map(|it| it.control_plane.replicas.clone()))
        }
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
        Some(provider) => mirror(
            editor,
            ConditionType::InfrastructureReady,
            ConditionType::Ready,
            provider,
            is_provisioned,
        ),
        None => editor.set(
            ConditionType::InfrastructureReady,
            true,
            Reason::Holds(ConditionType::Ready),
            "",
        ),
    }
    report_control_plane(editor, view, is_initialized);
    report_workers(editor, deployments);
    report_machines(editor, view, &groups);
    report_availability(editor, view, plan.teardown.as_ref());
}

fn report_machines(editor: &mut Editor, view: &View, groups: &[Group]) {
    for (ready, up_to_date, machines) in [
        (
            ConditionType::ControlPlaneMachinesReady,
            ConditionType::ControlPlaneMachinesUpToDate,
            &view.control_plane_machines,
        ),
        (
            ConditionType::WorkerMachinesReady,
            ConditionType::WorkerMachinesUpToDate,
            &view.workers,
        ),
    ] {
        summary::aggregate(editor, ready, ConditionType::Ready, machines);
        // A Machine that nothing rolls out never gets the condition.
        let rolled: Vec<_> = machines
            .iter()
            .copied()
            .filter(|it| it.condition(ConditionType::UpToDate).is_some())
            .collect();
        summary::aggregate(editor, up_to_date, ConditionType::UpToDate, &rolled);
    }
    for kind in [
        ConditionType::RollingOut,
        ConditionType::ScalingUp,
        ConditionType::ScalingDown,
    ] {
        report_activity(editor, kind, view, groups);
    }
    summary::report_remediation(
        editor,
        &[&view.control_plane_machines[..], &view.workers].concat(),
    );
}

fn report_availability(editor: &mut Editor, view: &View, teardown: Option<&Teardown>) {
    if let Some(step) = teardown {
        editor.set(
            ConditionType::Deleting,
            true,
            step.reason(),
            &step.message(),
        );
        editor.set(
            ConditionType::Available,
            false,
            Reason::Not(ConditionType::Available),
            "it is being deleted",
        );
    } else {
        summary::flag(editor, ConditionType::Deleting, None);
        let needed = [
            ConditionType::RemoteConnectionProbe,
            ConditionType::InfrastructureReady,
            ConditionType::ControlPlaneAvailable,
            ConditionType::WorkersAvailable,
        ]
        .map(Requirement::holds);
        let gates = view
            .cluster
            .spec
            .availability_gates
            .iter()
            .map(Requirement::of_gate);
        summary::summarize(
            editor,
            ConditionType::Available,
            needed.into_iter().chain(gates),
        );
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
        ready_replicas: count(ConditionType::Ready),
        available_replicas: count(ConditionType::Available),
        up_to_date_replicas: count(ConditionType::UpToDate),
        versions: versions::of_machine(machine).into_iter().collect(),
    }
}

fn total(parts: impl Iterator<Item = ReplicaCounts>) -> ReplicaCounts {
    let add = |a: Option<i32>, b: Option<i32>| a.into_iter().chain(b).reduce(i32::saturating_add);
    let mut sum = parts.fold(ReplicaCounts::default(), |a, b| ReplicaCounts {
        desired_replicas: add(a.desired_replicas, b.desired_replicas),
        replicas: add(a.replicas, b.replicas),
        ready_replicas: add(a.ready_replicas, b.ready_replicas),
        available_replicas: add(a.available_replicas, b.available_replicas),
        up_to_date_replicas: add(a.up_to_date_replicas, b.up_to_date_replicas),
        versions: a.versions.into_iter().chain(b.versions).collect(),
    });
    sum.versions = versions::total(sum.versions, versions::MOST_IN_CLUSTER);
    sum
}

fn report_connection(editor: &mut Editor, connection: &Connection) {
    const KIND: ConditionType = ConditionType::RemoteConnectionProbe;
    match connection {
        Connection::Up => editor.set(KIND, true, Reason::ProbeSucceeded, ""),
        Connection::Connecting if conditions::find(editor.current(), KIND).is_some() => {}
        Connection::Connecting => editor.set(KIND, false, Reason::ProbeFailed, "connecting"),
        Connection::NoSecret(problem) | Connection::Down(problem) => {
            editor.set(KIND, false, Reason::ProbeFailed, &problem.message);
        }
    }
}

/// Sets `kind` from the provider's condition `source` or, without that, from whether it `has_started`.
fn mirror(
    editor: &mut Editor,
    kind: ConditionType,
    source: ConditionType,
    provider: &ProviderRef,
    has_started: bool,
) {
    let reference = provider.reference;
    let reported = match &provider.found {
        Ok(object) => object.condition(source),
        Err(problem) if problem.is_absence() && has_started => {
            return editor.set(
                kind,
                false,
                Reason::ObjectDeleted,
                &format!("{reference} has been deleted"),
            );
        }
        Err(problem) => return editor.set(kind, false, problem.reason, &problem.message),
    };
    match reported.map_or((Some(has_started), ""), |it| (it.holds(), &it.message)) {
        (Some(true), _) => editor.set(kind, true, Reason::Holds(source), ""),
        (status, "") => editor.set(
            kind,
            status,
            Reason::Not(source),
            &format!("waiting for {reference}"),
        ),
        (status, message) => editor.set(
            kind,
            status,
            Reason::Not(source),
            &format!("{reference}: {message}"),
        ),
    }
}

fn report_control_plane(editor: &mut Editor, view: &View, is_initialized: bool) {
    const INITIALIZED: ConditionType = ConditionType::ControlPlaneInitialized;
    const AVAILABLE: ConditionType = ConditionType::ControlPlaneAvailable;
    if is_initialized {
        editor.set(INITIALIZED, true, Reason::Initialized, "");
    } else if let Some(provider) = &view.control_plane {
        editor.set(
            INITIALIZED,
            false,
            Reason::NotInitialized,
            &format!("waiting for {}", provider.reference),
        );
    } else if !view.control_plane_machines.is_empty() {
        editor.set(
            INITIALIZED,
            false,
            Reason::NotInitialized,
            "waiting for a control-plane Machine to have a Node",
        );
    } else if let Some(problem) = view.connection.problem() {
        editor.set(INITIALIZED, false, problem.reason, &problem.message);
    } else {
        editor.set(
            INITIALIZED,
            false,
            Reason::Connecting,
            "connecting to the workload cluster",
        );
    }
    match &view.control_plane {
        Some(provider) => mirror(
            editor,
            AVAILABLE,
            ConditionType::Available,
            provider,
            is_initialized,
        ),
        None if is_initialized => {
            editor.set(AVAILABLE, true, Reason::Holds(ConditionType::Available), "");
        }
        None => editor.set(
            AVAILABLE,
            false,
            Reason::Not(ConditionType::Available),
            "it has not been initialized",
        ),
    }
}

fn report_workers(editor: &mut Editor, deployments: &[Group]) {
    const KIND: ConditionType = ConditionType::WorkersAvailable;
    let first = |status| {
        deployments
            .iter()
            .find(|it| it.holds(ConditionType::Available) == status)
    };
    if let Some(group) = first(Some(false)) {
        editor.set(
            KIND,
            false,
            Reason::Not(ConditionType::Available),
            &format!("{} is not available", group.name),
        );
    } else if let Some(group) = first(None) {
        editor.set(
            KIND,
            None,
            Reason::Unknown(ConditionType::Available),
            &format!("{} does not say whether it is available", group.name),
        );
    } else {
        editor.set(
            KIND,
            true,
            if deployments.is_empty() {
                Reason::NoWorkers
            } else {
                Reason::Holds(ConditionType::Available)
            },
            "",
        );
    }
}

/// Sets a condition that holds while it does for the control plane or for any group of workers.
fn report_activity(editor: &mut Editor, kind: ConditionType, view: &View, groups: &[Group]) {
    let is_active =
        |it: &&ProviderRef| it.object().and_then(|it| it.condition(kind)?.holds()) == Some(true);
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
