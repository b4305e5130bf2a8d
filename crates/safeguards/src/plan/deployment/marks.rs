//! What a decision becomes on a deployment's sets, where the admission policies read it.
//!
//! The sets hold it, and not the deployment, because no edit of a manifest reaches them: not even `kubectl replace`.

use serde_json::json;
use trimtab_cluster_api::{hold, names};
use trimtab_common::text::one_line;

use super::{
    skew,
    view::{Family, View},
};
use crate::{
    model::{Patch, Set, record::SetRecord, set::Marks},
    plan::{
        retries::Retries,
        subject::{Decision, Verdict},
    },
};

pub(super) fn wanted(view: &View, family: &Family, decision: &Decision) -> Marks {
    let stored = view.stored_record();
    let serial = stored.map_or(0, |it| {
        it.serial
            .saturating_add(u64::from(it.record != decision.record))
    });
    let own = family.set.marks.record.as_deref();
    // Of a set that is first seen with stale statuses, nothing may be taken for granted.
    let may_have_joined = own.is_none() && view.may_be_stale();
    // Its user's own choice is left alone.
    let is_ours = own.is_some_and(|it| it.skips_checks);
    let theirs = match view.deployment.annotation(names::SKIP_PREFLIGHT) {
        Some(text) if is_ours => Some(text.to_owned()),
        _ => family.set.marks.skipped_checks.clone().filter(|_| !is_ours),
    };
    let to_skip = skew::checks_to_skip(view, family, decision).filter(|_| theirs.is_none());
    let heals_forward = skew::heals_forward(view, decision);
    let record = SetRecord {
        skips_checks: to_skip.is_some(),
        serial,
        has_joined: family.has_joined() || may_have_joined,
        retry: retries(view, decision).map_or(own.map_or(0, |it| it.retry), |it| it.due),
        record: decision.record.clone(),
    };
    let current = view.current();
    let is_current = current.is_some_and(|it| it.is(family));
    let admits = match current {
        _ if !(decision.verdict.allows() || heals_forward) || !view.awaits_first_step() => None,
        None => Some(hold::new_set(&view.deployment.template)),
        Some(_) if is_current => Some(hold::RETURN.to_owned()),
        Some(_) => None,
    };
    let hold = decision.verdict.hold();
    Marks {
        policies: family.set.marks.policies.clone(),
        record: Some(Box::new(record)),
        admits,
        waits_for: hold.map(|it| one_line(&it.message)),
        // Also while a second edit stops the manager: undoing that edit sets it going again, and needs no admission.
        is_held: hold.is_some() && !view.latest().is_some_and(|it| it.is(family))
            || heals_forward && !is_current,
        has_brake: decision.record.brakes().next().is_some(),
        is_protected: decision.record.is_protected() && !view.deployment.allows_deletion(),
        skipped_checks: theirs.or(to_skip.map(String::from)),
    }
}

/// The marks of a set that is not guarded.
pub(super) fn none(set: &Set) -> Marks {
    let is_ours = set.marks.record.as_ref().is_some_and(|it| it.skips_checks);
    Marks {
        skipped_checks: set.marks.skipped_checks.clone().filter(|_| !is_ours),
        ..Marks::default()
    }
}

/// None unless the manager has an allowed step to take, which may have been refused.
pub(super) fn retries(view: &View, decision: &Decision) -> Option<Retries> {
    let has_excess = |it: &Family| it.live().count() > it.set.replicas;
    let has_step = view.awaits_first_step() || view.old().any(has_excess);
    let since = if skew::heals_forward(view, decision) {
        view.machines()
            .filter_map(|it| Some(it.sickness.as_ref()?.since))
            .max()
    } else {
        decision.record.allowed.as_ref().map(|it| it.since)
    };
    Some(Retries::at(view.now, since.filter(|_| has_step)?))
}

/// The patch that gives `set` these marks.
pub(super) fn patch(set: &Set, wanted: &Marks) -> Patch {
    let stored = &set.marks;
    let mut patch = Patch::new(&set.meta);
    let text = |marks: &Marks| marks.record.as_ref().map(|it| json!(it).to_string());
    if stored.record != wanted.record {
        patch.change["metadata"]["annotations"][names::RECORD] = json!(text(wanted));
    }
    for (key, stored, wanted) in [
        (names::POLICIES, &stored.policies, &wanted.policies),
        (names::ADMITS, &stored.admits, &wanted.admits),
        (names::WAITS_FOR, &stored.waits_for, &wanted.waits_for),
        (
            names::SKIP_PREFLIGHT,
            &stored.skipped_checks,
            &wanted.skipped_checks,
        ),
    ] {
        patch.annotate(key, stored.as_deref(), wanted.as_deref());
    }
    patch.label(names::HELD, stored.is_held, wanted.is_held);
    patch.label(names::REPAIR_BRAKE, stored.has_brake, wanted.has_brake);
    patch.label(names::PROTECTED, stored.is_protected, wanted.is_protected);
    patch
}

/// Says in the log when a set opens or closes.
pub(super) fn explain(patch: &mut Patch, stored: &Marks, wanted: &Marks, verdict: &Verdict) {
    match verdict {
        Verdict::Allow(why) if wanted.admits.is_some() && stored.admits != wanted.admits => {
            patch.because(why);
        }
        Verdict::Hold(problem) if wanted.is_held && !stored.is_held => {
            patch.because(format!("keeping its healthy Machines: {}", problem.message));
        }
        _ => {}
    }
}
