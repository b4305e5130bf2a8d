//! The status that deployments, sets and Clusters have in common.

use kube::ResourceExt;
use serde_json::json;

use super::{problem::Problem, values::int32, versions};
use crate::model::{
    GroupStatus, Machine, ReadinessGate,
    conditions::{ConditionType, Editor, Reason},
    json::for_v1beta1,
    owners,
};

/// The message of `OwnerRemediated`, unless something stands in the way.
pub const AWAITS_OWNER: &str = "waiting for its owner to replace it";

pub struct Summary<'a> {
    pub machines: &'a [&'a Machine],
    pub wanted: usize,
    pub deleting: bool,
    /// What holds up the creation of Machines.
    pub obstacle: Option<&'a Problem>,
}

/// Sets or clears `Stalled`, which says what a person has to fix.
pub fn report_problem(editor: &mut Editor, problem: Option<&Problem>) {
    match problem {
        Some(problem) => editor.set(
            ConditionType::Stalled,
            true,
            problem.reason,
            &problem.message,
        ),
        None => editor.remove(ConditionType::Stalled),
    }
}

/// Sets a condition such as `ScalingUp`, which holds if there is a `message`. Its reason is its type, or `Not` and its type.
pub fn flag(editor: &mut Editor, kind: ConditionType, message: Option<&str>) {
    match message {
        Some(message) => editor.set(kind, true, Reason::Holds(kind), message),
        None => editor.set(kind, false, Reason::Not(kind), ""),
    }
}

/// Sets the condition `kind` to whether the condition `of_machine` holds for all `machines`.
pub fn aggregate(
    editor: &mut Editor,
    kind: ConditionType,
    of_machine: ConditionType,
    machines: &[&Machine],
) {
    let count = |status| {
        machines
            .iter()
            .filter(|it| it.holds(of_machine) == Some(status))
            .count()
    };
    let good = count(true);
    let message = format!("{good} of {} Machines are {of_machine}", machines.len());
    if machines.is_empty() {
        editor.set(kind, true, Reason::NoReplicas, "");
    } else if good == machines.len() {
        editor.set(kind, true, Reason::Holds(of_machine), "");
    } else if count(false) > 0 {
        editor.set(kind, false, Reason::Not(of_machine), &message);
    } else {
        editor.set(kind, None, Reason::Unknown(of_machine), &message);
    }
}

pub fn report_remediation(editor: &mut Editor, machines: &[&Machine]) {
    let is_unhealthy = |machine: &Machine| {
        machine.holds(ConditionType::OwnerRemediated) == Some(false)
            && (needs_remediation(machine) || owners::is_deleting(machine))
    };
    let unhealthy = machines
        .iter()
        .filter(|machine| is_unhealthy(machine))
        .count();
    let unhealed = machines
        .iter()
        .filter_map(|machine| Some((machine.name_any(), unhealed_because(machine)?)))
        .min();
    let message = match unhealed {
        Some((name, why)) => {
            format!("{unhealthy} Machines have failed their health check. Machine {name}: {why}")
        }
        None => format!("{unhealthy} Machines have failed their health check"),
    };
    flag(
        editor,
        ConditionType::Remediating,
        (unhealthy > 0).then_some(&message),
    );
}

/// A condition that another depends on, and the status that it must have.
pub struct Requirement<'a> {
    /// A gate may name any type.
    pub kind: &'a str,
    pub status: bool,
}

impl<'a> Requirement<'a> {
    pub fn holds(kind: ConditionType) -> Self {
        Self {
            kind: kind.as_str(),
            status: true,
        }
    }

    pub fn of_gate(gate: &'a ReadinessGate) -> Self {
        Self {
            kind: &gate.condition_type,
            status: gate.polarity.as_deref() != Some("Negative"),
        }
    }
}

/// Sets the condition `kind` to whether all `requirements` are met. One that is not counts before one that is unknown.
pub fn summarize<'a>(
    editor: &mut Editor,
    kind: ConditionType,
    requirements: impl IntoIterator<Item = Requirement<'a>>,
) {
    let verdicts = requirements.into_iter().map(|it| {
        (
            it.kind,
            trimtab_common::conditions::holds(editor.current(), it.kind)
                .map(|holds| holds == it.status),
        )
    });
    let worst = verdicts
        .filter(|(_, met)| *met != Some(true))
        .min_by_key(|(_, met)| met.is_none());
    let Some((cause, met)) = worst else {
        return editor.set(kind, true, Reason::Holds(kind), "");
    };
    let why = trimtab_common::conditions::find(editor.current(), cause)
        .map_or("not reported yet", |condition| &condition.message);
    let reason = if met.is_some() {
        Reason::Not(kind)
    } else {
        Reason::Unknown(kind)
    };
    editor.set(kind, met, reason, &format!("{cause}: {why}"));
}

impl Summary<'_> {
    pub fn count(&self, condition: ConditionType, status: bool) -> usize {
        self.machines
            .iter()
            .filter(|machine| machine.holds(condition) == Some(status))
            .count()
    }

    pub fn available(&self) -> usize {
        self.machines
            .iter()
            .filter(|machine| machine.is_available())
            .count()
    }

    pub fn set_counts(&self, status: &mut GroupStatus) {
        let each = self
            .machines
            .iter()
            .copied()
            .filter_map(versions::of_machine);
        status.versions = versions::total(each, versions::MOST_IN_GROUP);
        status.replicas = Some(int32(self.machines.len()));
        status.ready_replicas = Some(int32(self.count(ConditionType::Ready, true)));
        status.available_replicas = Some(int32(self.available()));
        status.up_to_date_replicas = Some(int32(self.count(ConditionType::UpToDate, true)));
        let for_v1beta1 = for_v1beta1(&mut status.deprecated);
        for_v1beta1["readyReplicas"] = json!(status.ready_replicas);
        for_v1beta1["availableReplicas"] = json!(status.available_replicas);
    }

    pub fn set_conditions(&self, editor: &mut Editor) {
        let existing = self.machines.len();
        let wanted = if self.deleting { 0 } else { self.wanted };
        let change = format!("from {existing} to {wanted} Machines");
        let growth = match self.obstacle {
            Some(problem) => format!("{change}, held up because {}", problem.message),
            None => change.clone(),
        };
        flag(
            editor,
            ConditionType::ScalingUp,
            (existing < wanted).then_some(&growth),
        );
        flag(
            editor,
            ConditionType::ScalingDown,
            (existing > wanted).then_some(&change),
        );
        report_remediation(editor, self.machines);
        flag(
            editor,
            ConditionType::Deleting,
            self.deleting
                .then_some(&format!("{existing} Machines are left")),
        );
        aggregate(
            editor,
            ConditionType::MachinesReady,
            ConditionType::Ready,
            self.machines,
        );
        aggregate(
            editor,
            ConditionType::MachinesUpToDate,
            ConditionType::UpToDate,
            self.machines,
        );
    }
}

/// A MachineHealthCheck has asked its owner to replace it.
pub fn needs_remediation(machine: &Machine) -> bool {
    machine.holds(ConditionType::HealthCheckSucceeded) == Some(false)
        && machine.holds(ConditionType::OwnerRemediated) == Some(false)
}

/// Why its owner will not replace it, if its condition says that.
pub fn unhealed_because(machine: &Machine) -> Option<&str> {
    let condition = machine.condition(ConditionType::OwnerRemediated)?;
    (Reason::CannotBeRemediated == *condition.reason).then_some(&condition.message)
}
