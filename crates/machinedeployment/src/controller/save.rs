//! From an object as it is and as it should be to the writes in between.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_common::{
    ApiError, Collection, Key, Pass, Write,
    conditions::{self, Condition},
    events::Event,
    write::Body,
};

use crate::model::{
    json::{difference, pruned},
    owners::Object,
};

/// The patch of everything but the status, and that of the status.
fn patches<K: Serialize>(old: &K, new: &K) -> (Option<Value>, Option<Value>) {
    let Some(Value::Object(mut patch)) = difference(&pruned(old), &pruned(new)) else {
        return (None, None);
    };
    let status = patch
        .remove("status")
        .map(|status| json!({ "status": status }));
    ((!patch.is_empty()).then_some(patch.into()), status)
}

/// Writes all but the status, if any of it differs, and says whether it did.
pub async fn spec<K: Object + Serialize + PartialEq>(
    pass: &Pass,
    old: &K,
    new: &K,
    reason: &str,
) -> Result<bool, ApiError> {
    let Some(patch) = (old != new).then(|| patches(old, new).0).flatten() else {
        return Ok(false);
    };
    // A change of size or template is worth a line in the log. Bookkeeping is not.
    let is_routine = patch["spec"]["replicas"].is_null()
        && patch["spec"]["template"].is_null()
        && patch["metadata"]["ownerReferences"].is_null();
    let write = Write::patch(
        &Collection::of::<K>(),
        &Key::of(old),
        &old.resource_version().unwrap_or_default(),
        patch,
        reason,
    );
    pass.write(if is_routine { write.routine() } else { write })
        .await
        .map(|()| true)
}

/// Writes the status. After [`spec`] has written, leave this to the reconcile that its echo causes.
pub async fn status<K: Object + Serialize>(pass: &Pass, old: &K, new: &K) -> Result<(), ApiError> {
    let Some(patch) = patches(old, new).1 else {
        return Ok(());
    };
    let stalled = |status: &Value| {
        let conditions: Vec<Condition> =
            serde_json::from_value(status["conditions"].clone()).ok()?;
        conditions::find(&conditions, "Stalled").map(|it| (it.reason.clone(), it.message.clone()))
    };
    let problem = stalled(&patch["status"]).filter(|(reason, _)| {
        stalled(&json!(old)["status"]).is_none_or(|(before, _)| before != *reason)
    });
    let write = Write::patch(
        &Collection::of::<K>(),
        &Key::of(old),
        &old.resource_version().unwrap_or_default(),
        patch,
        "it is out of date",
    );
    pass.write(write.subresource("status").routine()).await?;
    if let Some((reason, message)) = problem {
        pass.record(Event::warning(reference(old), reason, message));
    }
    Ok(())
}

/// Writes the metadata of a provider's object.
pub async fn metadata(
    pass: &Pass,
    kind: &Collection,
    old: &ObjectMeta,
    new: &ObjectMeta,
    reason: &str,
) -> Result<(), ApiError> {
    let Some(patch) = (old != new)
        .then(|| difference(&pruned(old), &pruned(new)))
        .flatten()
    else {
        return Ok(());
    };
    let key = Key::new(
        old.namespace.as_deref().unwrap_or_default(),
        old.name.as_deref().unwrap_or_default(),
    );
    let write = Write::patch(
        kind,
        &key,
        old.resource_version.as_deref().unwrap_or_default(),
        json!({ "metadata": patch }),
        reason,
    );
    pass.write(write.routine()).await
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
