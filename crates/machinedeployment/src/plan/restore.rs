//! Keeps a deployment or a set that comes back from a backup from replacing what has yet to come back.
//!
//! A restore creates objects one at a time, and without their owners. A controller gives each deployment and set its
//! finalizer and an owner together, so a new object that has only the finalizer has been restored.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::problem::Problem;
use crate::model::{conditions::Reason, names, owners};

/// From the object's creation. A backup of a set that was growing never has all its Machines.
const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// Marks `meta` if it has been restored. This must come before it is given an owner.
pub fn recognise(meta: &mut ObjectMeta, finalizer: &str, now: Timestamp) {
    let has_finalizer = meta.finalizers.iter().flatten().any(|it| it == finalizer);
    if has_finalizer && owners::all(meta).next().is_none() && time_left(meta, now).is_some() {
        let annotations = meta.annotations.get_or_insert_default();
        annotations.insert(names::AWAITS_RESTORE.into(), "true".into());
    }
}

pub fn is_marked(meta: &ObjectMeta) -> bool {
    let annotations = meta.annotations.as_ref();
    annotations.is_some_and(|it| it.contains_key(names::AWAITS_RESTORE))
}

/// Why a restored object does nothing yet.
pub struct Wait {
    pub problem: Problem,
    pub ends_in: Duration,
}

/// `missing` says what has yet to come back. The mark goes once nothing has, or the time is up.
pub fn wait(meta: &mut ObjectMeta, missing: Option<&str>, now: Timestamp) -> Option<Wait> {
    if !is_marked(meta) {
        return None;
    }
    let Some((missing, ends_in)) = missing.zip(time_left(meta, now)) else {
        meta.annotations.as_mut()?.remove(names::AWAITS_RESTORE);
        return None;
    };
    let message = format!(
        "it has been restored, and waits up to 10 minutes for {missing}. To go on now, remove its annotation {}",
        names::AWAITS_RESTORE
    );
    Some(Wait {
        problem: Problem::new(Reason::AwaitingRestore, message),
        ends_in,
    })
}

fn time_left(meta: &ObjectMeta, now: Timestamp) -> Option<Duration> {
    let ends = meta
        .creation_timestamp
        .as_ref()?
        .0
        .checked_add(LONGEST_WAIT)
        .ok()?;
    let left: Duration = ends.duration_since(now).try_into().ok()?;
    Some(left).filter(|it| !it.is_zero())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_new_object_with_the_finalizer_and_no_owner_waits() {
        let owner = json!([{ "apiVersion": "v1", "kind": "Cluster", "name": "c", "uid": "1" }]);
        let ours = json!([names::SET_FINALIZER]);
        for (finalizers, owners, age, missing, waits) in [
            (&ours, json!([]), 60, Some("its Machines"), Some(540)),
            (&ours, json!([]), 60, None, None),
            (&ours, json!([]), 600, Some("its Machines"), None),
            (&ours, owner, 60, Some("its Machines"), None),
            (&json!(["other"]), json!([]), 60, Some("its Machines"), None),
        ] {
            let meta = json!({ "creationTimestamp": Timestamp::UNIX_EPOCH, "finalizers": finalizers, "ownerReferences": owners });
            let mut meta = serde_json::from_value(meta).unwrap();
            let now = Timestamp::from_second(age).unwrap();
            recognise(&mut meta, names::SET_FINALIZER, now);
            let left = wait(&mut meta, missing, now).map(|it| it.ends_in.as_secs());
            assert_eq!(
                (left, is_marked(&meta)),
                (waits, waits.is_some()),
                "{meta:?}"
            );
        }
    }
}
