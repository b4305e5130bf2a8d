//! A Machine's conditions.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use trimtab_common::conditions::{self, Editor};

use super::{NodeLookup, Plan, View};
use crate::{
    model::{External, MachineSpec, Reference, owners},
    plan::{
        Problem, sooner,
        summary::{self, Requirement},
        template, validation,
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
            mirror(&mut editor, "BootstrapConfigReady", reference, clone);
        }
        _ => editor.set("BootstrapConfigReady", true, "DataSecretProvided", ""),
    }
    mirror(
        &mut editor,
        "InfrastructureReady",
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
    summary::flag(&mut editor, "Updating", None);
    if owners::is_deleting(view.machine) {
        editor.set("Ready", false, "NotReady", "it is being deleted");
    } else {
        summary::flag(&mut editor, "Deleting", None);
        if view.machine.holds("HealthCheckSucceeded") == Some(true)
            && view.machine.holds("OwnerRemediated") == Some(false)
        {
            editor.remove("OwnerRemediated");
        }
        set_ready(&mut editor, spec);
    }
    plan.again = sooner(grace_left, set_available(&mut editor, spec, view.now));

    if let Some((set, deployment)) = view.parents {
        let mut causes = template::outdated_by(set, deployment, view.now);
        plan.is_outdated = !causes.is_empty();
        if view.compares_kubelet {
            causes.extend(kubelet_mismatch(spec, status.node_info.as_ref()));
        }
        if causes.is_empty() {
            editor.set("UpToDate", true, "UpToDate", "");
        } else {
            editor.set("UpToDate", false, "NotUpToDate", &causes.join("; "));
        }
    }
}

fn set_ready(editor: &mut Editor, spec: &MachineSpec) {
    let mut needed = vec!["BootstrapConfigReady", "InfrastructureReady", "NodeHealthy"];
    if conditions::find(editor.current(), "HealthCheckSucceeded").is_some() {
        needed.push("HealthCheckSucceeded");
    }
    let gates = spec.readiness_gates.iter().map(Requirement::of_gate);
    summary::summarize(
        editor,
        "Ready",
        needed.into_iter().map(Requirement::holds).chain(gates),
    );
}

/// Returns how long it has yet to be Ready.
fn set_available(editor: &mut Editor, spec: &MachineSpec, now: Timestamp) -> Option<Duration> {
    let Some(ready) =
        conditions::find(editor.current(), "Ready").filter(|ready| ready.status == "True")
    else {
        editor.set("Available", false, "NotReady", "");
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
        None => editor.set("Available", true, "Available", ""),
        Some(_) => editor.set(
            "Available",
            false,
            "WaitingForMinReadySeconds",
            "it has not been Ready for minReadySeconds yet",
        ),
    }
    left
}

fn kubelet_mismatch(spec: &MachineSpec, node_info: Option<&Value>) -> Option<String> {
    let kubelet = validation::version(node_info?["kubeletVersion"].as_str()?)?;
    let wanted = validation::version(spec.version.as_deref()?)?;
    let release = |version: &semver::Version| [version.major, version.minor, version.patch];
    (release(&kubelet) != release(&wanted))
        .then(|| format!("its kubelet is v{kubelet}, not v{wanted}"))
}

/// A clone's `Ready` or, without that, its contract flag.
fn mirror(
    editor: &mut Editor,
    kind: &str,
    reference: &Reference,
    clone: &Result<&External, Problem>,
) {
    let clone = match clone {
        Ok(clone) => clone,
        Err(problem) => return editor.set(kind, false, problem.reason, &problem.message),
    };
    let (status, message) = clone
        .condition("Ready")
        .map_or((Some(clone.initialized), ""), |ready| {
            (ready.holds(), &ready.message)
        });
    match status {
        Some(true) => editor.set(kind, true, "Ready", ""),
        _ if message.is_empty() => editor.set(
            kind,
            status,
            "NotReady",
            &format!("waiting for {reference}"),
        ),
        _ => editor.set(kind, status, "NotReady", &format!("{reference}: {message}")),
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
        NodeLookup::Connecting => return None,
        NodeLookup::Unknown(_, silent_for) if had_node && *silent_for < NODE_GRACE => {
            return NODE_GRACE.checked_sub(*silent_for);
        }
        _ if provider_id.is_none() => (
            None,
            "NodeDoesNotExist",
            "waiting for a provider ID".to_owned(),
        ),
        NodeLookup::Unknown(problem, _) => (None, problem.reason, problem.message.clone()),
        NodeLookup::Ambiguous => (
            None,
            "NodeAmbiguous",
            format!("several Nodes have the provider ID {id}"),
        ),
        NodeLookup::Missing if had_node => (
            Some(false),
            "NodeDeleted",
            "its Node has been deleted".to_owned(),
        ),
        NodeLookup::Missing => (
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
