//! What names an object, and a change to one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use trimtab_cluster_api::{owners, values::suffix};
use trimtab_common::{Collection, Key, Text, Write};

#[derive(Clone, Debug, PartialEq)]
pub struct Meta {
    pub key: Key,
    pub uid: Text,
    pub resource_version: String,
    /// The UID of its controller; empty if it has none.
    pub owner: Text,
    pub is_deleting: bool,
}

impl Meta {
    pub fn of(meta: &ObjectMeta) -> Self {
        Self {
            key: owners::key(meta),
            uid: meta.uid.as_deref().unwrap_or_default().into(),
            resource_version: meta.resource_version.clone().unwrap_or_default(),
            owner: owners::controller(meta).map_or("", |it| &it.uid).into(),
            is_deleting: meta.deletion_timestamp.is_some(),
        }
    }
}

/// A short name for some content.
pub fn fingerprint(content: &Value) -> String {
    suffix(&content.to_string(), 10)
}

/// A merge patch of one object, which fails if that has changed since it was read.
#[derive(Debug)]
pub struct Patch {
    pub target: Meta,
    pub change: Value,
    reasons: Vec<String>,
}

impl Patch {
    pub fn new(target: &Meta) -> Self {
        Self {
            target: target.clone(),
            change: Value::Null,
            reasons: Vec::new(),
        }
    }

    /// Sets or removes an annotation, unless it is as wanted.
    pub fn annotate(&mut self, key: &str, stored: Option<&str>, wanted: Option<&str>) {
        if stored != wanted {
            self.change["metadata"]["annotations"][key] = json!(wanted);
        }
    }

    /// The same for a label that is there or not.
    pub fn label(&mut self, key: &str, is_stored: bool, is_wanted: bool) {
        if is_stored != is_wanted {
            self.change["metadata"]["labels"][key] = json!(is_wanted.then_some("true"));
        }
    }

    /// Says why, for the log. A patch with no reason is bookkeeping.
    pub fn because(&mut self, reason: impl Into<String>) {
        self.reasons.push(reason.into());
    }

    pub fn unless_empty(self) -> Option<Self> {
        Some(self).filter(|it| !it.change.is_null())
    }

    pub fn into_write(self, kind: &Collection) -> Write {
        let Meta {
            key,
            resource_version,
            ..
        } = &self.target;
        let write = |reason: &str| Write::patch(kind, key, resource_version, self.change, reason);
        if self.reasons.is_empty() {
            write("keeping the safeguards' marks up to date").routine()
        } else {
            write(&self.reasons.join("; "))
        }
    }
}
