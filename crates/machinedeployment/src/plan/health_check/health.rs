//! Whether one Machine is healthy.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::view::{Target, View};
use crate::{
    model::{
        UnhealthyCondition, conditions,
        conditions::{Condition, ConditionType, Reason},
        names, owners,
    },
    plan::{connection::Connection, problem::Problem},
};

/// In seconds, as upstream's webhook has it.
pub const DEFAULT_STARTUP_TIMEOUT: i32 = 600;

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Healthy,
    Unhealthy(Problem),
    /// Unhealthy if nothing changes for so long.
    Suspect(Duration),
    /// It cannot be judged yet, or any more.
    Undecided,
}

/// A fault that counts once it has lasted until `deadline`.
struct Symptom {
    deadline: Timestamp,
    problem: Problem,
}

fn deadline(since: Timestamp, seconds: i32) -> Timestamp {
    since
        .checked_add(SignedDuration::from_secs(seconds.into()))
        .unwrap_or(Timestamp::MAX)
}

fn symptom(check: &UnhealthyCondition, since: Timestamp, reason: Reason, subject: &str) -> Symptom {
    let message = format!(
        "the {subject}'s {} has been {} for more than {}s",
        check.r#type, check.status, check.timeout_seconds
    );
    Symptom {
        deadline: deadline(since, check.timeout_seconds),
        problem: Problem::new(reason, message),
    }
}

fn true_since(all: &[Condition], kind: ConditionType) -> Option<Timestamp> {
    conditions::find(all, kind)
        .filter(|it| it.status == "True")
        .map(|it| it.last_transition_time.0)
}

pub(super) fn judge(view: &View, target: &Target) -> Health {
    let machine = target.machine;
    if machine.annotations().contains_key(names::REMEDIATE_MACHINE) {
        let message = format!("it has the annotation {}", names::REMEDIATE_MACHINE);
        return Health::Unhealthy(Problem::new(Reason::HasRemediateAnnotation, message));
    }
    if !may_expect_node(view, target) {
        return Health::Undecided;
    }
    let mut symptoms = of_machine(view, target);
    symptoms.extend(of_node(view, target));
    if let Some(overdue) = symptoms.iter().find(|symptom| symptom.deadline < view.now) {
        return Health::Unhealthy(overdue.problem.clone());
    }
    match symptoms.iter().map(|symptom| symptom.deadline).min() {
        // A moment more, so that the deadline has passed when the timer fires.
        Some(first) => Health::Suspect(
            first.duration_since(view.now).unsigned_abs() + Duration::from_millis(10),
        ),
        None if target.node.is_some() && !owners::is_deleting(machine) => Health::Healthy,
        None => Health::Undecided,
    }
}

/// No Machine is blamed for a Cluster that is not ready for it.
fn may_expect_node(view: &View, target: &Target) -> bool {
    let has_infrastructure = view.cluster.spec.infrastructure_ref.is_none()
        || view.cluster.holds(ConditionType::InfrastructureReady) == Some(true);
    // Where no controller keeps the Cluster's status, an answer from its API server has to do.
    let has_control_plane = view
        .cluster
        .holds(ConditionType::ControlPlaneInitialized)
        .unwrap_or(*view.connection == Connection::Up);
    has_infrastructure && (has_control_plane || target.machine.is_control_plane())
}

fn of_machine(view: &View, target: &Target) -> Vec<Symptom> {
    let checks = view.check.spec.checks.unhealthy_machine_conditions.iter();
    let found = |check: &UnhealthyCondition| {
        let condition = target
            .machine
            .conditions()
            .iter()
            .find(|it| it.type_ == check.r#type && it.status == check.status)?;
        Some(symptom(
            check,
            condition.last_transition_time.0,
            Reason::UnhealthyMachine,
            "Machine",
        ))
    };
    checks.filter_map(found).collect()
}

fn of_node(view: &View, target: &Target) -> Vec<Symptom> {
    match (target.node, target.machine.node_name()) {
        (Some(node), _) => {
            let found = |check: &UnhealthyCondition| {
                let condition = node
                    .status
                    .conditions
                    .iter()
                    .find(|it| it.r#type == check.r#type && it.status == check.status)?;
                Some(symptom(
                    check,
                    condition.since.unwrap_or_default(),
                    Reason::UnhealthyNode,
                    "Node",
                ))
            };
            view.check
                .spec
                .checks
                .unhealthy_node_conditions
                .iter()
                .filter_map(found)
                .collect()
        }
        (None, Some(name)) if *view.connection == Connection::Up => {
            let problem = Problem::new(
                Reason::NodeDeleted,
                format!("its Node {name} has been deleted"),
            );
            vec![Symptom {
                deadline: Timestamp::MIN,
                problem,
            }]
        }
        (None, Some(_)) => Vec::new(),
        (None, None) => of_startup(view, target).into_iter().collect(),
    }
}

/// The clock starts at the last of the things that a Node has to wait for.
fn of_startup(view: &View, target: &Target) -> Option<Symptom> {
    let timeout = view
        .check
        .spec
        .checks
        .node_startup_timeout_seconds
        .unwrap_or(DEFAULT_STARTUP_TIMEOUT);
    if timeout == 0 {
        return None;
    }
    let milestones = [
        target
            .machine
            .metadata
            .creation_timestamp
            .as_ref()
            .map(|time| time.0),
        true_since(
            view.cluster.conditions(),
            ConditionType::InfrastructureReady,
        ),
        true_since(
            view.cluster.conditions(),
            ConditionType::ControlPlaneInitialized,
        ),
        true_since(
            target.machine.conditions(),
            ConditionType::InfrastructureReady,
        ),
    ];
    Some(Symptom {
        deadline: deadline(milestones.into_iter().flatten().max()?, timeout),
        problem: Problem::new(
            Reason::NodeStartupTimeout,
            format!("no Node has appeared in {timeout}s"),
        ),
    })
}
