//! What a decision becomes on a deployment's sets, where the admission policies read it.
//!
//! The sets hold it, and not the deployment, because no edit of a manifest reaches them: not even `kubectl replace`.

use std::time::Duration;

use serde_json::json;
use trimtab_cluster_api::{hold, names};
use trimtab_common::text::one_line;

use super::view::{Family, View};
use crate::{
    model::{Patch, Set, record::SetRecord, set::Marks},
    plan::subject::{Decision, Verdict},
};

/// When to have the manager try again, after a change has been allowed. It may have been told of the new marks before
/// the API server's own cache was, and after a long hold it would then wait for a quarter of an hour.
const RETRIES: [Duration; 4] = [
    Duration::from_secs(2),
    Duration::from_secs(8),
    Duration::from_secs(30),
    Duration::from_mins(2),
];

pub(super) fn wanted(view: &View, family: &Family, decision: &Decision) -> Marks {
    let stored = view.stored_record();
    let serial = stored.map_or(0, |it| {
        it.serial
            .saturating_add(u64::from(it.record != decision.record))
    });
    let own = family.set.marks.record.as_deref();
    // Of a set that is first seen with stale statuses, nothing may be taken for granted.
    let may_have_joined = own.is_none() && view.may_be_stale();
    let record = SetRecord {
        serial,
        has_joined: family.has_joined() || may_have_joined,
        retry: retry(view, decision).unwrap_or(own.map_or(0, |it| it.retry)),
        record: decision.record.clone(),
    };
    let current = view.current();
    let is_current = current.is_some_and(|it| it.is(family));
    let admits = match current {
        _ if !decision.verdict.allows() || !view.awaits_first_step() => None,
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
        is_held: hold.is_some() && !view.latest().is_some_and(|it| it.is(family)),
    }
}

/// How long the change has been allowed, if the manager has a step to take that may have been refused.
fn waited(view: &View, decision: &Decision) -> Option<Duration> {
    let has_excess = |it: &Family| it.live().count() > it.set.replicas;
    let has_step = view.awaits_first_step() || view.old().any(has_excess);
    let allowed = decision.record.allowed.as_ref().filter(|_| has_step)?;
    view.now.duration_since(allowed.since).try_into().ok()
}

fn retry(view: &View, decision: &Decision) -> Option<u32> {
    let waited = waited(view, decision)?;
    let due = RETRIES.iter().filter(|after| **after <= waited);
    due.count().try_into().ok()
}

pub(super) fn next_retry(view: &View, decision: &Decision) -> Option<jiff::Timestamp> {
    let waited = waited(view, decision)?;
    let next = RETRIES.iter().find(|after| **after > waited)?;
    view.now.checked_add(next.saturating_sub(waited)).ok()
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
    ] {
        patch.annotate(key, stored.as_deref(), wanted.as_deref());
    }
    if stored.is_held != wanted.is_held {
        patch.change["metadata"]["labels"][names::HELD] = json!(wanted.is_held.then_some("true"));
    }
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
