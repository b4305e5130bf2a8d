//! Whether Cluster API's own manager is at work. Two controllers on one set would make and destroy real machines.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use trimtab_common::Key;

/// A Lease or a write that is older than this is left over from a manager that has been removed.
const EVIDENCE_LASTS: SignedDuration = SignedDuration::from_mins(10);

/// A Lease or a webhook configuration.
pub struct ManagerObject {
    pub key: Key,
    is_managers: bool,
    renewed: Option<Timestamp>,
}

impl ManagerObject {
    pub fn read(object: &Value) -> Self {
        let text = |pointer| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let mut hooks = object["webhooks"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|hook| hook["name"].as_str());
        // Providers' webhooks are under their own groups, such as infrastructure.cluster.x-k8s.io.
        let is_core = |hook: &str| {
            ["machine", "machineset", "machinedeployment"]
                .iter()
                .any(|kind| hook.ends_with(&format!(".{kind}.cluster.x-k8s.io")))
        };
        let is_named = [
            "capi-validating-webhook-configuration",
            "capi-mutating-webhook-configuration",
        ]
        .contains(&text("/metadata/name"));
        Self {
            key: Key::new(text("/metadata/namespace"), text("/metadata/name")),
            is_managers: is_named || hooks.any(is_core) || !text("/spec/holderIdentity").is_empty(),
            renewed: text("/spec/renewTime").parse().ok(),
        }
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        self.is_managers && self.renewed.is_none_or(|time| is_recent(time, now))
    }
}

/// The last object that the manager was seen to reconcile.
pub struct ObservedWrite {
    pub object: String,
    pub at: Timestamp,
}

fn is_recent(time: Timestamp, now: Timestamp) -> bool {
    now.duration_since(time) < EVIDENCE_LASTS
}

/// Why the manager counts as being at work. One that is kept for its webhooks has its `objects` all the same, and
/// shows only by writing.
pub fn evidence(
    webhooks_only: bool,
    objects: Option<String>,
    write: Option<&ObservedWrite>,
    now: Timestamp,
) -> Option<String> {
    if webhooks_only {
        write
            .filter(|write| is_recent(write.at, now))
            .map(|write| format!("it has written to {}", write.object))
    } else {
        objects
    }
}

/// What to tell whoever runs the cluster.
pub fn advice(evidence: &str, webhooks_only: bool) -> String {
    let remedy = if webhooks_only {
        "Pin it to an empty namespace with its --namespace"
    } else {
        "Remove it, keep it with --upstream-manager=webhooks-only, or run beside it with --watch-filter"
    };
    format!("Cluster API's manager is here ({evidence}), so nothing is written. {remedy}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn minutes_ago(minutes: i64) -> Timestamp {
        NOW - SignedDuration::from_mins(minutes)
    }

    #[test]
    fn a_lease_counts_while_it_is_held_and_recently_renewed() {
        for (holder, minutes, is_live) in [("capi", 9, true), ("capi", 10, false), ("", 0, false)] {
            let lease =
                json!({ "spec": { "holderIdentity": holder, "renewTime": minutes_ago(minutes) } });
            assert_eq!(ManagerObject::read(&lease).is_live(NOW), is_live, "{lease}");
        }
    }

    #[test]
    fn a_manager_that_is_kept_for_its_webhooks_shows_only_by_a_recent_write() {
        for (minutes, is_at_work) in [(9, true), (10, false)] {
            let write = ObservedWrite {
                object: "Machine a/m".into(),
                at: minutes_ago(minutes),
            };
            assert_eq!(
                evidence(true, Some("Lease".into()), Some(&write), NOW).is_some(),
                is_at_work
            );
        }
    }
}
