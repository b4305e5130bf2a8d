//! A ServiceCIDR's finalizer and its condition `Ready`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use trimtab_common::{Write, conditions};

use super::usage;
use crate::{
    model,
    model::{
        Addresses, FINALIZER, Family, RANGES, Range,
        conditions::{ConditionType, Reason},
        spans::Span,
    },
};

/// After a deletion begins, every API server's allocator gets this long to hear of it.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum Next {
    Nothing,
    Wait(Duration),
    Write(Write),
    /// Cannot be undone, so only on a consistent view.
    Release(Write),
}

/// `known_for` is how long we have known of the deletion, which bounds the wait if clocks disagree.
pub fn plan(
    range: &Range,
    all: &[&Range],
    addresses: &Addresses,
    now: Timestamp,
    known_for: Duration,
) -> Next {
    let set_finalizers = |finalizers: Vec<&str>, reason| {
        Write::patch(
            &RANGES,
            &range.key(),
            &range.revision,
            json!({ "metadata": { "finalizers": finalizers } }),
            reason,
        )
    };
    let set_ready = |status: bool, reason: Reason, message: &str| {
        let mut conditions = range.conditions.clone();
        conditions::Editor::new(&mut conditions, None, now).set(
            ConditionType::Ready.as_str(),
            status,
            reason.as_str(),
            message,
        );
        let patch = json!({ "status": { "conditions": conditions } });
        Next::Write(
            Write::patch(&RANGES, &range.key(), &range.revision, patch, message)
                .subresource("status"),
        )
    };
    let others = || {
        range
            .finalizers
            .iter()
            .map(String::as_str)
            .filter(|finalizer| *finalizer != FINALIZER)
    };
    let Some(deleted) = range.deleted else {
        return match range.ready() {
            _ if !range.has_finalizer() => Next::Write(set_finalizers(
                [FINALIZER].into_iter().chain(others()).collect(),
                "it needs its finalizer",
            )),
            Some(true) => Next::Nothing,
            _ => set_ready(
                true,
                Reason::Ready,
                "Services can get addresses from this range",
            ),
        };
    };
    if !range.has_finalizer() {
        return Next::Nothing;
    }
    if strands_a_service(range, all, addresses) {
        let is_reported = conditions::find(&range.conditions, ConditionType::Ready.as_str())
            .is_some_and(|it| it.status == "False" && it.reason == Reason::Terminating.as_str());
        let message = "Services have addresses that no live range covers: recreate them, or add a ServiceCIDR over this range";
        return if is_reported {
            Next::Nothing
        } else {
            set_ready(false, Reason::Terminating, message)
        };
    }
    let waited = Duration::try_from(now.duration_since(deleted))
        .unwrap_or_default()
        .max(known_for);
    match GRACE.checked_sub(waited).filter(|left| !left.is_zero()) {
        Some(left) => Next::Wait(left),
        None => Next::Release(set_finalizers(
            others().collect(),
            "no Service depends on it",
        )),
    }
}

/// Only a range that cannot vanish is cover: one that is not being deleted, and has the finalizer.
fn strands_a_service(range: &Range, all: &[&Range], addresses: &Addresses) -> bool {
    Family::BOTH.into_iter().any(|family| {
        let cover = model::usable(
            all.iter()
                .copied()
                .filter(|other| other.deleted.is_none() && other.has_finalizer()),
            family,
        );
        range
            .cidr(family)
            .and_then(Span::usable)
            .is_some_and(|span| {
                usage::orphans(addresses, family, span, &cover)
                    .next()
                    .is_some()
            })
    })
}
