//! A Machine's conditions.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    node_lookup::NodeLookup,
    view::{Plan, View},
};
use crate::{
    model::{
        External, Machine, MachineSpec, NodeConditionType, Reference, conditions,
        conditions::{ConditionType, Editor, Reason},
        owners,
    },
    plan::{
        problem::Problem, set::candidates, summary, summary::Requirement, template, validation,
        values::sooner,
    },
};

/// While a workload cluster is silent, what was last known of its Nodes stands for this long.
const NODE_GRACE: Duration = Duration::from_mins(5);

pub(super) fn set_conditions(view: &View, plan: &mut Plan) {
    let spec = &plan.machine.spec;
    let status = plan.machine.status.get_or_insert_default();
    let had_node = status.node_ref.is_some();
    let mut editor = Editor::new(
        &mut status.conditions,
        view.machine.metadata.generation,
        view.now,
    );
    match (&spec.bootstrap.config_ref, &view.bootstrap) {
        (Some(reference), Some(clone)) => {
            mirror(
                &mut editor,
                ConditionType::BootstrapConfigReady,
                reference,
                clone,
            );
        }
        _ => editor.set(
            ConditionType::BootstrapConfigReady,
            true,
            Reason::DataSecretProvided,
            "",
        ),
    }
    mirror(
        &mut editor,
        ConditionType::InfrastructureReady,
        &spec.infrastructure_ref,
        &view.infrastructure,
    );
    let grace_left = describe_node(
        &mut editor,
        view.node,
        spec.provider_id.as_deref(),
        had_node,
    );
    // Only a Runtime Extension updates a Machine in place, but control plane providers read this.
    summary::flag(&mut editor, ConditionType::Updating, None);
    if owners::is_deleting(view.machine) {
        editor.set(
            ConditionType::Ready,
            false,
            Reason::Not(ConditionType::Ready),
            "it is being deleted",
        );
    } else {
        summary::flag(&mut editor, ConditionType::Deleting, None);
        if view.machine.holds(ConditionType::HealthCheckSucceeded) == Some(true)
            && view.machine.holds(ConditionType::OwnerRemediated) == Some(false)
        {
            editor.remove(ConditionType::OwnerRemediated);
        }
        set_ready(&mut editor, spec);
    }
    plan.requeue_after = sooner(grace_left, set_available(&mut editor, spec, view.now));

    if let Some((set, deployment)) = view.parents {
        let mut causes = template::outdated_by(set, deployment, view.now);
        plan.is_outdated = !causes.is_empty();
        let why_unhealed = candidates::why_unhealed(set, deployment).filter(|_| plan.is_outdated);
        explain_remediation(&mut editor, view.machine, why_unhealed);
        if view.compares_kubelet {
            causes.extend(kubelet_mismatch(spec, status.node_info.as_ref()));
        }
        if causes.is_empty() {
            editor.set(
                ConditionType::UpToDate,
                true,
                Reason::Holds(ConditionType::UpToDate),
                "",
            );
        } else {
            let reason = if plan.is_outdated {
                Reason::Not(ConditionType::UpToDate)
            } else {
                Reason::Holds(ConditionType::Updating)
            };
            editor.set(ConditionType::UpToDate, false, reason, &causes.join("; "));
        }
    }
}

/// The health check has said that the owner will replace the Machine. That is corrected for as long as it will not.
fn explain_remediation(editor: &mut Editor, machine: &Machine, why_unhealed: Option<&str>) {
    const KIND: ConditionType = ConditionType::OwnerRemediated;
    if !summary::needs_remediation(machine) {
        return;
    }
    match why_unhealed.filter(|_| !owners::is_deleting(machine)) {
        Some(why) => editor.set(KIND, false, Reason::CannotBeRemediated, why),
        None if summary::unhealed_because(machine).is_some() => editor.set(
            KIND,
            false,
            Reason::WaitingForRemediation,
            summary::AWAITS_OWNER,
        ),
        None => {}
    }
}

fn set_ready(editor: &mut Editor, spec: &MachineSpec) {
    let mut needed = vec![
        ConditionType::BootstrapConfigReady,
        ConditionType::InfrastructureReady,
        ConditionType::NodeHealthy,
    ];
    if conditions::find(editor.current(), ConditionType::HealthCheckSucceeded).is_some() {
        needed.push(ConditionType::HealthCheckSucceeded);
    }
    let gates = spec.readiness_gates.iter().map(Requirement::of_gate);
    summary::summarize(
        editor,
        ConditionType::Ready,
        needed.into_iter().map(Requirement::holds).chain(gates),
    );
}

/// Returns how long it has yet to be Ready.
fn set_available(editor: &mut Editor, spec: &MachineSpec, now: Timestamp) -> Option<Duration> {
    let Some(ready) = conditions::find(editor.current(), ConditionType::Ready)
        .filter(|ready| ready.status == "True")
    else {
        editor.set(
            ConditionType::Available,
            false,
            Reason::Not(ConditionType::Ready),
            "",
        );
        return None;
    };
    let ready_for = now
        .duration_since(ready.last_transition_time.0)
        .try_into()
        .unwrap_or_default();
    // The stored time is cut to whole seconds, so one more makes sure of the full period.
    let left = spec
        .min_ready_seconds
        .filter(|seconds| *seconds > 0)
        .and_then(|seconds| {
            Duration::from_secs(u64::from(seconds.unsigned_abs()) + 1).checked_sub(ready_for)
        });
    match left {
        None => editor.set(
            ConditionType::Available,
            true,
            Reason::Holds(ConditionType::Available),
            "",
        ),
        Some(_) => editor.set(
            ConditionType::Available,
            false,
            Reason::WaitingForMinReadySeconds,
            "it has not been Ready for minReadySeconds yet",
        ),
    }
    left
}

fn kubelet_mismatch(spec: &MachineSpec, node_info: Option<&Value>) -> Option<String> {
    let kubelet = validation::version(node_info?["kubeletVersion"].as_str()?)?;
    let wanted = validation::version(spec.version.as_deref()?)?;
    let release = |version: &semver::Version| [version.major, version.minor, version.patch];
    if release(&kubelet) == release(&wanted) {
        return None;
    }
    Some(format!("its kubelet is v{kubelet}, not v{wanted}"))
}

/// A clone's `Ready` or, without that, its contract flag.
fn mirror(
    editor: &mut Editor,
    kind: ConditionType,
    reference: &Reference,
    clone: &Result<&External, Problem>,
) {
    let clone = match clone {
        Ok(clone) => clone,
        Err(problem) => return editor.set(kind, false, problem.reason, &problem.message),
    };
    let (status, message) = clone
        .condition(ConditionType::Ready)
        .map_or((Some(clone.initialized), ""), |ready| {
            (ready.holds(), &ready.message)
        });
    match status {
        Some(true) => editor.set(kind, true, Reason::Holds(ConditionType::Ready), ""),
        _ if message.is_empty() => editor.set(
            kind,
            status,
            Reason::Not(ConditionType::Ready),
            &format!("waiting for {reference}"),
        ),
        _ => editor.set(
            kind,
            status,
            Reason::Not(ConditionType::Ready),
            &format!("{reference}: {message}"),
        ),
    }
}

/// Sets `NodeReady` and `NodeHealthy`, and says when to look again.
fn describe_node(
    editor: &mut Editor,
    node: &NodeLookup,
    provider_id: Option<&str>,
    had_node: bool,
) -> Option<Duration> {
    let id = provider_id.unwrap_or_default();
    let (status, reason, message) = match node {
        NodeLookup::Found(node) => {
            let wanted = [
                (NodeConditionType::Ready, true),
                (NodeConditionType::MemoryPressure, false),
                (NodeConditionType::DiskPressure, false),
                (NodeConditionType::PIDPressure, false),
            ];
            for (kind, if_false, needed) in [
                (ConditionType::NodeReady, Reason::NodeNotReady, &wanted[..1]),
                (ConditionType::NodeHealthy, Reason::NodeNotHealthy, &wanted),
            ] {
                let bad = needed
                    .iter()
                    .map(|(name, wanted)| (name, node.holds(*name), *wanted))
                    .filter(|(_, holds, wanted)| *holds != Some(*wanted));
                match bad.min_by_key(|(_, holds, _)| holds.is_none()) {
                    None => editor.set(kind, true, Reason::Holds(kind), ""),
                    Some((name, None, _)) => editor.set(
                        kind,
                        None,
                        Reason::Unknown(kind),
                        &format!("the Node's {name} is unknown"),
                    ),
                    Some((name, Some(holds), _)) => editor.set(
                        kind,
                        false,
                        if_false,
                        &format!("the Node's {name} is {holds}"),
                    ),
                }
            }
            return None;
        }
        NodeLookup::Connecting => return None,
        NodeLookup::Unknown(_, silent_for) if had_node && *silent_for < NODE_GRACE => {
            return NODE_GRACE.checked_sub(*silent_for);
        }
        _ if provider_id.is_none() => (
            None,
            Reason::NodeDoesNotExist,
            "waiting for a provider ID".to_owned(),
        ),
        NodeLookup::Unknown(problem, _) => (None, problem.reason, problem.message.clone()),
        NodeLookup::Ambiguous => (
            None,
            Reason::NodeAmbiguous,
            format!("several Nodes have the provider ID {id}"),
        ),
        NodeLookup::Missing if had_node => (
            Some(false),
            Reason::NodeDeleted,
            "its Node has been deleted".to_owned(),
        ),
        NodeLookup::Missing => (
            None,
            Reason::NodeDoesNotExist,
            format!("waiting for a Node with the provider ID {id}"),
        ),
    };
    [ConditionType::NodeReady, ConditionType::NodeHealthy]
        .into_iter()
        .for_each(|kind| editor.set(kind, status, reason, &message));
    None
}
