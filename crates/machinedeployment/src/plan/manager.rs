//! Whether Cluster API's own manager is at work. Two controllers on one set would make and destroy real machines.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use trimtab_common::Key;

/// A Lease or a write that is older than this is left over from a manager that has been removed.
const EVIDENCE_LASTS: SignedDuration = SignedDuration::from_mins(10);

/// A Lease or a webhook configuration.
pub struct Sign {
    pub key: Key,
    is_managers: bool,
    renewed: Option<Timestamp>,
}

impl Sign {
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

/// Why the manager counts as being at work. One that is kept for its webhooks has its `signs` all the same, and
/// shows only by writing.
pub fn evidence(
    webhooks_only: bool,
    signs: Option<String>,
    write: Option<&ObservedWrite>,
    now: Timestamp,
) -> Option<String> {
    if webhooks_only {
        write
            .filter(|write| is_recent(write.at, now))
            .map(|write| format!("it has written to {}", write.object))
    } else {
        signs
    }
}
