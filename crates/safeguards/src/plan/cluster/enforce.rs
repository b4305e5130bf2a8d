//! From a decision about one Cluster to the writes that enforce it.

use jiff::Timestamp;
use serde_json::json;
use trimtab_cluster_api::{
    conditions::{ConditionType, Reason},
    names,
    problem::Problem,
    progress,
};
use trimtab_common::text::one_line;

use super::{
    change, concurrency, control_plane, observe, reverts,
    view::{View, has_rollout},
};
use crate::{
    model::{Patch, cluster::ClusterRecord, record::Phase},
    plan::{
        report::{self, Notice},
        retries::Retries,
        subject::{Decision, Shortfall, Subject, earliest},
    },
};

/// In the order in which it is carried out.
#[derive(Default)]
pub struct Plan {
    /// All of the Cluster but its status.
    pub cluster: Option<Patch>,
    pub control_plane: Option<Patch>,
    /// Its status, and what Events should say of that.
    pub status: Option<Patch>,
    pub notices: Vec<Notice>,
    /// When time alone may change the plan.
    pub changes_at: Option<Timestamp>,
}

/// `judged` is none for a Cluster that is not guarded. `template` is the fingerprint of the control plane's machine
/// template, if that has just been read.
pub fn enforce(view: &View, judged: Option<(&Subject, &Decision)>, template: Option<&str>) -> Plan {
    let cluster = view.cluster;
    if cluster.meta.is_deleting {
        return Plan::default();
    }
    let Some((subject, decision)) = judged else {
        return tidy_unguarded(view);
    };
    let mut own = Patch::new(&cluster.meta);
    // In the middle of `clusterctl move` no status is to be trusted, so what is stored stays.
    if !view.is_paused() || view.stored().is_none() {
        mark(view, decision, template, &mut own);
        concurrency::adjust(view, &mut own);
    }
    write_version(view, decision, &mut own);

    let stall = describe_stall(view, decision);
    let trouble = stall.or(progress::deadline(&cluster.annotations).err());
    let held = rollout_held(view, subject, decision);
    let is_held = decision.verdict.hold().is_some();
    let (control_plane, next_retry) = retry(view, decision);
    Plan {
        cluster: own.unless_empty(),
        control_plane,
        status: view
            .status()
            .patch(Some((is_held, &held)), trouble.as_ref()),
        notices: view.status().announce(subject, decision, held, trouble),
        changes_at: earliest(decision.changes_at, next_retry),
    }
}

fn mark(view: &View, decision: &Decision, template: Option<&str>, own: &mut Patch) {
    let cluster = view.cluster;
    let record = ClusterRecord {
        record: decision.record.clone(),
        change: change::follow(view).change,
        class: view.class.map(String::from),
        templates: reverts::remember(view, template),
    };
    if view.stored() != Some(&record) {
        own.change["metadata"]["annotations"][names::RECORD] = json!(json!(record).to_string());
    }
    let admits = control_plane::mark(view, decision.verdict.allows());
    let approval = decision
        .record
        .approval_annotation(cluster.annotation(names::APPROVED));
    let waits_for = decision.verdict.hold().map(|it| one_line(&it.message));
    let mut annotate = |key, wanted| own.annotate(key, cluster.annotation(key), wanted);
    annotate(names::CONTROL_PLANE_ADMITS, admits.as_deref());
    annotate(names::WAITS_FOR, waits_for.as_deref());
    annotate(names::APPROVED, approval.as_deref());
    let mut label = |key, wanted| own.label(key, cluster.labels.contains_key(key), wanted);
    label(names::GUARDED, true);
    label(
        names::REPAIR_BRAKE,
        decision.record.brakes().next().is_some(),
    );
    label(names::PROTECTED, decision.record.is_protected());
}

/// In two steps. Where the server has the mutating policy, the first is enough, and the field keeps its owner.
fn write_version(view: &View, decision: &Decision, own: &mut Patch) {
    let target = view.target().filter(|_| decision.verdict.allows());
    let announced = view.cluster.annotation(names::ALLOWED_VERSION);
    own.annotate(names::ALLOWED_VERSION, announced, target.as_deref());
    if let Some(target) = target {
        if announced == Some(&target) {
            own.change["spec"]["topology"]["version"] = json!(target);
        }
        own.because(format!("it is its turn to be upgraded to {target}"));
    }
}

/// Any write to a control plane ends its provider's backoff.
fn retry(view: &View, decision: &Decision) -> (Option<Patch>, Option<Timestamp>) {
    let since = control_plane::step_admitted_since(view, decision.record.allowed.as_ref());
    let (Some(since), Some(control_plane)) = (since, view.control_plane()) else {
        return (None, None);
    };
    let retries = Retries::at(view.now, since);
    let mut patch = Patch::new(&control_plane.meta);
    let wanted = format!("{since} {}", retries.due);
    patch.annotate(names::RETRY, control_plane.retry.as_deref(), Some(&wanted));
    (patch.unless_empty(), retries.next)
}

fn describe_stall(view: &View, decision: &Decision) -> Option<Problem> {
    let turn = decision.record.turn.as_ref()?;
    if !matches!(turn.phase, Phase::Stalled { .. }) {
        return None;
    }
    let is_for_cluster = |reason: &str| {
        [Reason::AwaitingCluster, Reason::AwaitingVersion]
            .iter()
            .any(|it| *it == *reason)
    };
    let held = view.parts().find_map(|part| {
        let held = part.deployment.condition(ConditionType::RolloutHeld);
        let held = held.filter(|it| it.status == "True" && !is_for_cluster(&it.reason))?;
        let name = &part.deployment.meta.key.name;
        Some(format!("its deployment {name} is held: {}", held.message))
    });
    let reconciled = view.cluster.condition(ConditionType::TopologyReconciled);
    let of_topology = reconciled
        .map(|it| it.message.clone())
        .filter(|it| !it.is_empty());
    let otherwise = held.or(of_topology);
    let (_, problem) = progress::describe_stall(
        observe::blocker(view),
        otherwise.as_deref(),
        decision.deadline,
    );
    Some(problem)
}

fn rollout_held(view: &View, subject: &Subject, decision: &Decision) -> Problem {
    let mut problem = report::rollout_held(subject, decision);
    if let Some(target) = view
        .outdated_target()
        .filter(|_| problem.reason == Reason::NoChange)
    {
        let message = format!(
            "{} is {target:?}, which is below its version: remove the annotation",
            names::TARGET_VERSION
        );
        problem = Problem::new(Reason::InvalidTarget, message);
    }
    if let Some(key) = view.cluster.unknown_annotation() {
        let remark =
            format!("it has the annotation {key}, which Trimtab does not know: is that mistyped?");
        problem = match problem.reason {
            Reason::NoChange => Problem::new(Reason::InvalidAnnotation, remark),
            reason => Problem::new(reason, format!("{}; {remark}", problem.message)),
        };
    }
    let Shortfall { unhealed, missing } = subject.shortfall;
    if decision.verdict.hold().is_some() && unhealed + missing > 0 {
        problem.message = format!(
            "{}; {unhealed} unhealthy Machines have yet to be replaced, and {missing} are missing",
            problem.message
        );
    }
    problem
}

/// Leaves a Cluster as it would be had no policy ever selected it. `released` is the value for the annotation that keeps
/// a policy from taking it again.
pub(super) fn unguard(view: &View, released: Option<&str>) -> Plan {
    let cluster = view.cluster;
    let mut own = Patch::new(&cluster.meta);
    own.annotate(names::RECORD, view.stored().map(|_| ""), None);
    for key in [
        names::CONTROL_PLANE_ADMITS,
        names::WAITS_FOR,
        names::APPROVED,
        names::ALLOWED_VERSION,
        names::REPAIRS,
    ] {
        own.annotate(key, cluster.annotation(key), None);
    }
    own.annotate(
        names::RELEASED,
        cluster.annotation(names::RELEASED),
        released,
    );
    for key in [names::GUARDED, names::REPAIR_BRAKE, names::PROTECTED] {
        own.label(key, cluster.labels.contains_key(key), false);
    }
    Plan {
        cluster: Some(own),
        status: view.status().clear(),
        ..Plan::default()
    }
}

/// Forgets a release once there is nothing left to roll out. Policies over its deployments may still have work here.
fn tidy_unguarded(view: &View) -> Plan {
    let is_rolling = view.is_upgrading()
        || control_plane::state(view) == control_plane::State::Outdated
        || view.deployments.iter().any(has_rollout);
    let released = view.cluster.annotation(names::RELEASED);
    let mut plan = unguard(view, released.filter(|_| is_rolling));
    plan.cluster = plan.cluster.and_then(|mut own| {
        if !view.is_paused() {
            concurrency::adjust(view, &mut own);
        }
        own.unless_empty()
    });
    plan
}
