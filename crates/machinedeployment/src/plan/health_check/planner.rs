//! Plans a MachineHealthCheck.

use jiff::Timestamp;
use kube::{ResourceExt, core::Selector};
use trimtab_cluster_api::bounds::amount;

use super::{
    health,
    health::{DEFAULT_STARTUP_TIMEOUT, Health},
    view::{MachineUpdate, Plan, Request, Target, View},
};
use crate::{
    model::{
        Machine, MachineHealthCheck, TriggerIf, conditions,
        conditions::{ConditionType, Editor, Reason},
        names, owners,
    },
    plan::{
        connection::Connection,
        problem::Problem,
        summary, validation,
        values::{int32, sooner},
    },
};

pub(super) const SUCCEEDED: ConditionType = ConditionType::HealthCheckSucceeded;

const ALLOWED: ConditionType = ConditionType::RemediationAllowed;

/// `check` as it should be while it cannot do its work.
pub fn stalled(
    check: &MachineHealthCheck,
    problem: &Problem,
    now: Timestamp,
) -> MachineHealthCheck {
    let mut check = check.clone();
    let conditions = &mut check.status.get_or_insert_default().conditions;
    summary::report_problem(
        &mut Editor::new(conditions, check.metadata.generation, now),
        Some(problem),
    );
    check
}

pub fn plan(view: &View) -> Plan {
    let mut plan = Plan {
        check: view.check.clone(),
        ..Plan::default()
    };
    let pause = view.scope.pause(&view.check.metadata, Some(view.cluster));
    view.scope.report_pause(
        &view.check.metadata,
        pause.as_deref(),
        &mut editor(view, &mut plan.check),
    );
    if pause.is_none() && !owners::is_deleting(view.check) {
        let problem = check_machines(view, &mut plan).err();
        summary::report_problem(&mut editor(view, &mut plan.check), problem.as_ref());
    }
    plan
}

fn editor<'a>(view: &View, check: &'a mut MachineHealthCheck) -> Editor<'a> {
    Editor::new(
        &mut check.status.get_or_insert_default().conditions,
        view.check.metadata.generation,
        view.now,
    )
}

pub(super) fn selector(check: &MachineHealthCheck) -> Result<Selector, Problem> {
    match Selector::try_from(check.spec.selector.clone()) {
        Ok(selector) if selector.selects_all() => Err(Problem::new(
            Reason::InvalidSpec,
            "spec.selector cannot be empty",
        )),
        outcome => outcome
            .map_err(|error| Problem::new(Reason::InvalidSpec, format!("spec.selector: {error}"))),
    }
}

fn check_machines(view: &View, plan: &mut Plan) -> Result<(), Problem> {
    let selector = selector(view.check)?;
    let check = &mut plan.check;
    check
        .labels_mut()
        .insert(names::CLUSTER_NAME.into(), view.cluster.name_any());
    check
        .spec
        .checks
        .node_startup_timeout_seconds
        .get_or_insert(DEFAULT_STARTUP_TIMEOUT);
    owners::add(&mut check.metadata, view.cluster, false);

    // To a client that cannot see the Nodes, all of them would look deleted or late.
    let expects_answer = view.cluster.holds(ConditionType::ControlPlaneInitialized) != Some(false);
    if expects_answer && *view.connection != Connection::Up {
        if let Some(problem) = view.connection.problem() {
            editor(view, check).set(ALLOWED, None, problem.reason, &problem.message);
        }
        return Ok(());
    }
    let is_checked = |target: &&Target| {
        let meta = &target.machine.metadata;
        validation::selects(&selector, meta.labels.as_ref())
            && view.scope.pause(meta, None).is_none()
            && !target
                .machine
                .annotations()
                .contains_key(names::SKIP_REMEDIATION)
    };
    let judged: Vec<_> = view
        .machines
        .iter()
        .filter(is_checked)
        .map(|target| (target.machine, health::judge(view, target)))
        .collect();
    let healthy = judged
        .iter()
        .filter(|(_, health)| *health == Health::Healthy)
        .count();
    let unhealthy = judged.len() - healthy;
    let limits = limits(&view.check.spec.remediation.trigger_if, judged.len())?;
    let is_allowed = limits.contains(&unhealthy);

    let status = check.status.get_or_insert_default();
    status.expected_machines = Some(int32(judged.len()));
    status.current_healthy = Some(int32(healthy));
    status.remediations_allowed = Some(if is_allowed {
        int32(limits.end() - unhealthy)
    } else {
        0
    });
    status.targets = judged
        .iter()
        .map(|(machine, _)| machine.name_any())
        .collect();
    status.observed_generation = view.check.metadata.generation;
    let was_allowed = conditions::holds(&status.conditions, ALLOWED) != Some(false);
    if is_allowed {
        editor(view, check).set(ALLOWED, true, Reason::Holds(ALLOWED), "");
    } else {
        let message = format!(
            "{unhealthy} of {} Machines are unhealthy or have no Node, and remediation needs from {} to {}",
            judged.len(),
            limits.start(),
            limits.end()
        );
        editor(view, check).set(ALLOWED, false, Reason::TooManyUnhealthy, &message);
        if was_allowed
            && judged
                .iter()
                .any(|(_, health)| matches!(health, Health::Unhealthy(_)))
        {
            plan.restricted = Some(message);
        }
    }
    for (machine, health) in &judged {
        if let Health::Suspect(left) = health {
            plan.requeue_after = sooner(plan.requeue_after, Some(*left));
        }
        // Beside the manager its Machines count towards the limits, but it marks them itself.
        if view.scope.covers(&machine.metadata) && !has_failed_another_check(view, machine) {
            plan.updates.extend(mark(view, machine, health, is_allowed));
        }
    }
    Ok(())
}

/// The numbers of unhealthy Machines at which remediation goes on.
fn limits(trigger: &TriggerIf, total: usize) -> Result<std::ops::RangeInclusive<usize>, Problem> {
    if let Some(text) = &trigger.unhealthy_in_range {
        let range = || {
            let (least, most) = text.strip_prefix('[')?.strip_suffix(']')?.split_once('-')?;
            Some(least.parse().ok()?..=most.parse().ok()?)
        };
        let invalid = || {
            Problem::new(
                Reason::InvalidSpec,
                format!("unhealthyInRange is {text:?}: give a rising range such as [3-5]"),
            )
        };
        return range()
            .filter(|range| !range.is_empty())
            .ok_or_else(invalid);
    }
    match &trigger.unhealthy_less_than_or_equal_to {
        Some(limit) => Ok(0..=amount("unhealthyLessThanOrEqualTo", limit, total, false)?),
        None => Ok(0..=total),
    }
}

/// How the message of a failed check starts.
fn signature(check: &MachineHealthCheck) -> String {
    format!("MachineHealthCheck {}: ", check.name_any())
}

/// Two checks of one Machine would otherwise overwrite each other's verdicts for ever.
fn has_failed_another_check(view: &View, machine: &Machine) -> bool {
    let Some(failure) = machine
        .condition(SUCCEEDED)
        .filter(|it| it.status == "False")
    else {
        return false;
    };
    view.checks.iter().any(|other| {
        other.metadata.name != view.check.metadata.name
            && failure.message.starts_with(&signature(other))
            && selector(other)
                .is_ok_and(|it| validation::selects(&it, machine.metadata.labels.as_ref()))
    })
}

fn mark(view: &View, old: &Machine, health: &Health, is_allowed: bool) -> Option<MachineUpdate> {
    let is_external = view.check.spec.remediation.template_ref.is_some();
    let mut conditions = old.conditions().to_vec();
    let mut editor = Editor::new(&mut conditions, old.metadata.generation, view.now);
    let mut request = None;
    match health {
        Health::Suspect(_) | Health::Undecided => return None,
        Health::Healthy if old.holds(SUCCEEDED) == Some(true) => return None,
        Health::Healthy => {
            editor.set(SUCCEEDED, true, Reason::Holds(SUCCEEDED), "");
            editor.remove(ConditionType::ExternallyRemediated);
            if is_external && old.holds(SUCCEEDED) == Some(false) {
                request = Some(Request::Delete);
            }
        }
        Health::Unhealthy(_) if owners::is_deleting(old) => return None,
        Health::Unhealthy(problem) => {
            editor.set(
                SUCCEEDED,
                false,
                problem.reason,
                &(signature(view.check) + &problem.message),
            );
            if is_allowed && is_external {
                editor.set(
                    ConditionType::ExternallyRemediated,
                    false,
                    Reason::WaitingForRemediation,
                    "",
                );
                request = Some(Request::Create);
            } else if is_allowed && old.holds(ConditionType::OwnerRemediated) != Some(false) {
                editor.set(
                    ConditionType::OwnerRemediated,
                    false,
                    Reason::WaitingForRemediation,
                    summary::AWAITS_OWNER,
                );
            }
        }
    }
    let mut new = old.clone();
    new.status.get_or_insert_default().conditions = conditions;
    Some(MachineUpdate {
        old: old.clone(),
        new,
        request,
    })
}
