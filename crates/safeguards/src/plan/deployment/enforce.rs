//! From a decision about one deployment to the writes that enforce it.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use serde_json::json;
use trimtab_cluster_api::{
    names,
    progress::{self, Blocker},
    values::int32,
    writes::Edit,
};

use super::{
    marks, report, sizes,
    upkeep::{self, Renewal},
    view::View,
};
use crate::{
    model::{Machine, Patch, format2},
    plan::{
        report::Notice,
        subject::{Decision, Subject, Verdict, Work, earliest},
    },
};

/// In the order in which it is carried out. The sets come first, since they are what holds the deployment.
#[derive(Default)]
pub struct Plan {
    pub sets: Vec<Patch>,
    pub machines: Vec<Patch>,
    /// All of the deployment but its status, and what an Event should say of that.
    pub deployment: Option<Patch>,
    pub notice: Option<Notice>,
    /// That patch lifts a pause of format 2, and must wait until admission is seen to hold the deployment.
    pub lifts_pause: bool,
    /// Its status, and what Events should say of that.
    pub status: Option<Patch>,
    pub status_notices: Vec<Notice>,
    pub history: Option<Edit<ControllerRevision>>,
    pub expired: Vec<ControllerRevision>,
    pub blocker: Option<Blocker>,
    /// When time alone may change the plan.
    pub changes_at: Option<Timestamp>,
}

/// `judged` is none for a deployment that is not guarded. `may_lift_pause` says that admission is in force.
pub fn enforce(view: &View, judged: Option<(&Subject, &Decision)>, may_lift_pause: bool) -> Plan {
    let deployment = view.deployment;
    let Some((subject, decision)) = judged else {
        return if deployment.meta.is_deleting {
            Plan::default()
        } else {
            tidy_released(view)
        };
    };
    let mut plan = Plan::default();
    let mut own = Patch::new(&deployment.meta);
    annotate(view, decision, &mut own);
    mark_sets(view, decision, &mut own, &mut plan);
    let is_recorded = view.live_sets().all(|it| it.set.marks.record.is_some());
    let is_paused = format2::is_held_by_pause(deployment);
    if is_recorded && plan.sets.is_empty() && (may_lift_pause || !is_paused) {
        format2::remove(deployment, &mut own);
        plan.lifts_pause = is_paused;
    }

    let stall = upkeep::handle_stall(view, decision, &mut own);
    let mut remark = None;
    if decision.verdict == Verdict::Idle {
        match upkeep::renew_old_machines(view, decision, &mut own) {
            Renewal::NotDue(due) => plan.changes_at = due,
            Renewal::Begun(why) => plan.notice = Some(Notice::MachineTooOld(why)),
            Renewal::Prevented(why) => remark = Some(why),
        }
    }
    if !view.may_be_stale() {
        (plan.history, plan.expired) =
            view.with_history(|it| (upkeep::record_history(view, &it), it.expired()));
    }
    let mut trouble = progress::deadline(&deployment.annotations).err();
    if let Some(stall) = stall {
        plan.notice = stall.rollback.map(Notice::RolledBack);
        plan.blocker = Some(stall.blocker);
        trouble = Some(stall.problem);
    }
    let held = report::rollout_held(view, subject, decision, remark);
    let is_held = decision.verdict.hold().is_some();
    plan.status = view
        .status()
        .patch(Some((is_held, &held)), trouble.as_ref());
    plan.status_notices = view.status().announce(subject, decision, held, trouble);
    plan.deployment = own.unless_empty();
    plan.changes_at = [
        decision.changes_at,
        marks::retries(view, decision).and_then(|it| it.next),
        deployment.rollout_after.filter(|it| *it > view.now),
    ]
    .into_iter()
    .fold(plan.changes_at, earliest);
    plan
}

fn annotate(view: &View, decision: &Decision, own: &mut Patch) {
    let approval = decision
        .record
        .approval_annotation(view.deployment.annotation(names::APPROVED));
    let mut set = |key, wanted| own.annotate(key, view.deployment.annotation(key), wanted);
    // The manager copies this to each set that it makes, so a set is guarded from its first moment.
    let policies: Vec<_> = decision.record.policies.keys().cloned().collect();
    let policies = policies.join(",");
    set(names::POLICIES, Some(&policies));
    set(
        names::FIRST_MACHINES,
        view.has_first_machines().then_some("true"),
    );
    set(names::RELEASED, None);
    set(names::APPROVED, approval.as_deref());
}

fn mark_sets(view: &View, decision: &Decision, own: &mut Patch, plan: &mut Plan) {
    let mut patches = Vec::new();
    for family in view.live_sets() {
        let wanted = marks::wanted(view, family, decision);
        let mut patch = marks::patch(family.set, &wanted);
        marks::explain(&mut patch, &family.set.marks, &wanted, &decision.verdict);
        patches.push(patch);
    }
    if decision.verdict.hold().is_some() {
        let spare = if view.is_sized_by_safeguards() {
            stand_in_for_manager(view, &mut patches, own)
        } else if view.may_be_stale() {
            Vec::new()
        } else {
            sizes::to_give_up(view)
        };
        plan.machines = spare.into_iter().map(give_up).collect();
    }
    plan.sets = patches
        .into_iter()
        .filter_map(Patch::unless_empty)
        .collect();
}

/// `patches` are those of the live sets. Returns the Machines that held sets must be let to delete.
fn stand_in_for_manager<'a>(
    view: &View<'a>,
    patches: &mut [Patch],
    own: &mut Patch,
) -> Vec<&'a Machine> {
    let deployment = view.deployment;
    let mut spare = Vec::new();
    for (size, patch) in sizes::without_manager(view).iter().zip(patches) {
        let set = size.family.set;
        if size.replicas != set.replicas {
            patch.change["spec"]["replicas"] = json!(int32(size.replicas));
            patch.because(format!(
                "{} to {} replicas: its held deployment has to have {}",
                set.replicas, size.replicas, deployment.bounds.replicas
            ));
        }
        if set.marks.is_held {
            spare.extend(sizes::surplus(size.family, size.replicas));
        }
        if size.grows && !set.may_create {
            patch.annotate(names::DISABLE_CREATE, None, Some("false"));
            patch.because("its held deployment has to heal and grow");
        }
    }
    // The manager heals a set, and lets its Nodes take Pods, only if it has the deployment's revision. That is lost
    // with `kubectl replace`, and under `spec.paused`.
    if let Some(latest) = view.latest().filter(|it| it.set.revision > 0) {
        let stored = deployment.annotation(names::REVISION);
        own.annotate(
            names::REVISION,
            stored,
            Some(&latest.set.revision.to_string()),
        );
    }
    spare
}

fn give_up(machine: &Machine) -> Patch {
    let mut patch = Patch::new(&machine.meta);
    patch.annotate(names::DELETE_MACHINE, None, Some("trimtab"));
    patch.because("its held deployment has been scaled down");
    patch
}

/// Leaves a deployment as it would be had no policy ever selected it, but for its history. `released` is the value for
/// the annotation that keeps a policy from taking it again.
pub(super) fn unguard(view: &View, released: Option<&str>) -> Plan {
    let deployment = view.deployment;
    let mut own = Patch::new(&deployment.meta);
    format2::remove(deployment, &mut own);
    for key in [names::POLICIES, names::APPROVED, names::FIRST_MACHINES] {
        own.annotate(key, deployment.annotation(key), None);
    }
    own.annotate(
        names::RELEASED,
        deployment.annotation(names::RELEASED),
        released,
    );
    let unmark = |set| marks::patch(set, &marks::none(set)).unless_empty();
    Plan {
        sets: view.sets.iter().filter_map(|it| unmark(it.set)).collect(),
        deployment: own.unless_empty(),
        status: view.status().clear(),
        ..Plan::default()
    }
}

/// Finishes what `rollout release` began, and forgets the release once its change has rolled out.
fn tidy_released(view: &View) -> Plan {
    let record = view.record();
    let is_over = record.is_none() && view.work(&record.unwrap_or_default()) == Work::Nothing;
    let released = view.deployment.annotation(names::RELEASED);
    let mut plan = unguard(view, released.filter(|_| !is_over));
    if released.is_some() && is_over && view.policies.is_empty() {
        plan.notice = Some(Notice::Released);
    }
    plan
}
