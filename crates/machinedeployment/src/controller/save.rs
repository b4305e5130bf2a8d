//! From an object as it is and as it should be to the writes in between.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_common::{
    ApiError, Collection, Key, Pass, Write, conditions::Condition, events::Event, write::Body,
};

use super::context::Context;
use crate::{
    model::{
        GroupKind, Schema,
        json::{difference, pruned, storable},
        owners::{self, Object},
    },
    plan::pacing::{self, HOLD, Paced},
};

/// The two merge patches that bring an object to what it should be.
struct Patches {
    /// Everything but the status.
    spec: Option<Value>,
    status: Option<Value>,
}

impl Patches {
    /// To send what `schema` lacks would change nothing, again and again.
    fn between<K: Serialize + PartialEq>(old: &K, new: &K, schema: &Schema) -> Self {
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
            patches.spec = (!patch.is_empty()).then_some(patch.into());
        }
        patches
    }
}

/// Since when each object, by UID, has had a change that is held.
#[derive(Default)]
pub struct HeldWrites {
    since: HashMap<String, Instant>,
    last_cleared: Option<Instant>,
}

impl HeldWrites {
    /// How much longer the change is held; none once it is due.
    fn hold(&mut self, uid: String) -> Option<Duration> {
        // An object that is deleted meanwhile leaves its entry behind.
        const FORGET_AFTER: Duration = Duration::from_mins(1);
        if self
            .last_cleared
            .is_none_or(|time| time.elapsed() > FORGET_AFTER)
        {
            self.since.retain(|_, since| since.elapsed() < FORGET_AFTER);
            self.last_cleared = Some(Instant::now());
        }
        HOLD.checked_sub(self.since.entry(uid).or_insert_with(Instant::now).elapsed())
    }
}

/// The writes of a reconciler to its own object.
pub struct Update<'a, K> {
    context: &'a Context,
    old: &'a K,
    patches: Patches,
    is_urgent: bool,
}

impl Context {
    pub(super) fn update<'a, K: Object + Serialize + PartialEq + Paced>(
        &'a self,
        old: &'a K,
        new: &K,
    ) -> Update<'a, K> {
        let crd = self.state.lock().crd(&GroupKind::of::<K>()).cloned();
        let schema = crd.as_ref().map_or(&Schema::Everything, |crd| &crd.schema);
        Update {
            context: self,
            old,
            patches: Patches::between(old, new, schema),
            is_urgent: old.is_urgent(new),
        }
    }
}

impl<K: Object + Serialize> Update<'_, K> {
    /// Writes what has changed, or says when to come back for what is held.
    pub async fn write(mut self, pass: &Pass, reason: &str) -> Result<Option<Duration>, ApiError> {
        if self.write_spec(pass, reason).await? {
            return Ok(None);
        }
        self.write_rest(pass).await
    }

    /// Writes all but the status, unless that would only tidy, and says whether it did. If so, leave the rest to
    /// the reconcile that the write causes.
    pub async fn write_spec(&mut self, pass: &Pass, reason: &str) -> Result<bool, ApiError> {
        match self
            .patches
            .spec
            .take_if(|patch| !pacing::only_tidies(patch))
        {
            Some(patch) => patch_spec(pass, self.old, patch, reason)
                .await
                .map(|()| true),
            None => Ok(false),
        }
    }

    /// Writes the status or else the tidying, or says how much longer they are held.
    pub async fn write_rest(self, pass: &Pass) -> Result<Option<Duration>, ApiError> {
        let uid = self.old.uid().unwrap_or_default();
        let Patches { spec, status } = self.patches;
        let can_wait = if status.is_some() {
            !self.is_urgent
        } else {
            spec.is_some()
        };
        if can_wait
            && !pass.is_dry_run()
            && let Some(left) = self.context.held.lock().hold(uid.clone())
        {
            return Ok(Some(left));
        }
        match (status, spec) {
            (Some(patch), _) => patch_status(pass, self.old, patch).await?,
            (None, Some(patch)) => {
                patch_spec(pass, self.old, patch, "tidying its metadata").await?;
            }
            (None, None) => {}
        }
        self.context.held.lock().since.remove(&uid);
        Ok(None)
    }
}

/// Writes all but the status, if any of it differs, and says whether it did.
pub async fn spec<K: Object + Serialize + PartialEq>(
    pass: &Pass,
    old: &K,
    new: &K,
    reason: &str,
) -> Result<bool, ApiError> {
    match Patches::between(old, new, &Schema::Everything).spec {
        Some(patch) => patch_spec(pass, old, patch, reason).await.map(|()| true),
        None => Ok(false),
    }
}

/// Writes the status at once, if it differs.
pub async fn status<K: Object + Serialize + PartialEq>(
    pass: &Pass,
    old: &K,
    new: &K,
) -> Result<(), ApiError> {
    match Patches::between(old, new, &Schema::Everything).status {
        Some(patch) => patch_status(pass, old, patch).await,
        None => Ok(()),
    }
}

fn patch<K: Object>(old: &K, patch: Value, reason: &str) -> Write {
    Write::patch(
        &Collection::of::<K>(),
        &Key::of(old),
        &old.resource_version().unwrap_or_default(),
        patch,
        reason,
    )
}

async fn patch_spec<K: Object>(
    pass: &Pass,
    old: &K,
    change: Value,
    reason: &str,
) -> Result<(), ApiError> {
    // A change of size, template or owner is worth a line in the log. Bookkeeping is not.
    let is_routine = [
        "/spec/replicas",
        "/spec/template",
        "/metadata/ownerReferences",
    ]
    .iter()
    .all(|field| change.pointer(field).is_none());
    let write = patch(old, change, reason);
    pass.write(if is_routine { write.routine() } else { write })
        .await
}

/// A new stall is an Event as well.
async fn patch_status<K: Object + Serialize>(
    pass: &Pass,
    old: &K,
    change: Value,
) -> Result<(), ApiError> {
    let stall = |object: &Value| {
        let all = object["status"]["conditions"].as_array()?;
        serde_json::from_value::<Condition>(all.iter().find(|it| it["type"] == "Stalled")?.clone())
            .ok()
    };
    let begun = stall(&change)
        .filter(|new| stall(&json!(old)).is_none_or(|before| before.reason != new.reason));
    pass.write(
        patch(old, change, "it is out of date")
            .subresource("status")
            .routine(),
    )
    .await?;
    if let Some(stall) = begun {
        pass.record(Event::warning(reference(old), stall.reason, stall.message));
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
    let write = Write::patch(
        kind,
        &owners::key(old),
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
