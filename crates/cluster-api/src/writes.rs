//! From an object as it is and as it should be to the writes in between.

use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_common::{Collection, Key, Write, write::Body};

use crate::{
    Schema,
    json::{difference, pruned, storable},
    owners::Object,
};

/// The two merge patches that bring an object to what it should be.
pub struct Patches {
    /// Everything but the status.
    pub spec: Option<Value>,
    pub status: Option<Value>,
}

impl Patches {
    /// To send what `schema` lacks would change nothing, again and again.
    pub fn between<K: Serialize + PartialEq>(old: &K, new: &K, schema: &Schema) -> Self {
        let mut patches = Self {
            spec: None,
            status: None,
        };
        if old != new
            && let Some(Value::Object(mut patch)) =
                difference(&storable(old, schema), &storable(new, schema))
        {
            patches.status = patch
                .remove("status")
                .map(|status| json!({ "status": status }));
            if !patch.is_empty() {
                patches.spec = Some(patch.into());
            }
        }
        patches
    }
}

/// The patch of all but the status; none if nothing of that differs.
pub fn spec<K: Object + Serialize + PartialEq>(old: &K, new: &K, reason: &str) -> Option<Write> {
    let change = Patches::between(old, new, &Schema::Everything).spec?;
    Some(patch_spec(old, change, reason))
}

/// An object as it is, if it exists, and as it should be.
pub struct Edit<K> {
    old: Option<K>,
    new: K,
    reason: String,
}

impl<K: Object + Serialize + PartialEq> Edit<K> {
    pub fn create(new: K, reason: impl Into<String>) -> Self {
        Self {
            old: None,
            new,
            reason: reason.into(),
        }
    }

    pub fn update(old: K, new: K, reason: impl Into<String>) -> Self {
        Self {
            old: Some(old),
            new,
            reason: reason.into(),
        }
    }

    pub fn wanted(&self) -> &K {
        &self.new
    }

    /// None if it would change nothing.
    pub fn to_write(&self) -> Option<Write> {
        match &self.old {
            Some(old) => spec(old, &self.new, &self.reason),
            None => Some(create(&self.new, &self.reason)),
        }
    }
}

pub fn patch<K: Object>(old: &K, patch: Value, reason: &str) -> Write {
    Write::patch(
        &Collection::of::<K>(),
        &Key::of(old),
        &old.resource_version().unwrap_or_default(),
        patch,
        reason,
    )
}

pub fn patch_spec<K: Object>(old: &K, change: Value, reason: &str) -> Write {
    // A change of size, template, pause or owner is worth a line in the log. Bookkeeping is not.
    let is_routine = [
        "/spec/paused",
        "/spec/replicas",
        "/spec/template",
        "/metadata/ownerReferences",
    ]
    .iter()
    .all(|field| change.pointer(field).is_none());
    let write = patch(old, change, reason);
    if is_routine { write.routine() } else { write }
}

pub fn create<K: Object + Serialize>(object: &K, reason: &str) -> Write {
    Write::create(
        &Collection::of::<K>(),
        &Key::of(object),
        Body::Json(pruned(object)),
        reason,
    )
}

pub fn delete<K: Object>(object: &K, reason: &str) -> Write {
    Write::delete(
        &Collection::of::<K>(),
        &Key::of(object),
        &object.uid().unwrap_or_default(),
        None,
        reason,
    )
}

pub fn reference<K: Object>(object: &K) -> k8s_openapi::api::core::v1::ObjectReference {
    trimtab_common::events::reference(
        &Collection::of::<K>(),
        &Key::of(object),
        &object.uid().unwrap_or_default(),
    )
}
