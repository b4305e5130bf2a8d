//! Sends a reconciler's writes to its own object: the spec first, and the status when it is due.

use std::time::{Duration, Instant};

use k8s_openapi::{
    api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_common::{ApiError, Collection, Write, Writer, events::Event};

use super::context::Context;
use crate::{
    model::{
        GroupKind, Schema,
        conditions::{Condition, ConditionType},
        json::{difference, pruned},
        owners,
        owners::Object,
    },
    plan::{
        batching,
        batching::Batched,
        writes,
        writes::{Edit, Patches},
    },
};

/// The writes of a reconciler to its own object.
pub struct Update<'a, K> {
    context: &'a Context,
    old: &'a K,
    patches: Patches,
    is_urgent: bool,
    may_hold_tidying: bool,
}

pub(super) fn update<'a, K: Object + Serialize + PartialEq + Batched>(
    context: &'a Context,
    old: &'a K,
    new: &K,
) -> Update<'a, K> {
    let crd = context.state.lock().crd(&GroupKind::of::<K>()).cloned();
    let schema = crd.as_ref().map_or(&Schema::Everything, |crd| &crd.schema);
    Update {
        context,
        old,
        patches: Patches::between(old, new, schema),
        is_urgent: old.is_urgent(new),
        may_hold_tidying: !old.is_unfit_to_hand_back(),
    }
}

impl<K: Object + Serialize> Update<'_, K> {
    /// Writes what has changed, or says when to come back for what is held.
    pub async fn write(
        mut self,
        writer: &Writer,
        reason: &str,
    ) -> Result<Option<Duration>, ApiError> {
        if self.write_spec(writer, reason).await? {
            return Ok(None);
        }
        self.write_rest(writer).await
    }

    /// Writes all but the status, unless that is tidying that can wait, and says whether it did. If so, leave the rest to
    /// the reconcile that the write causes.
    pub async fn write_spec(&mut self, writer: &Writer, reason: &str) -> Result<bool, ApiError> {
        match self
            .patches
            .spec
            .take_if(|patch| !(self.may_hold_tidying && batching::only_tidies(patch)))
        {
            Some(patch) => writer
                .write(writes::patch_spec(self.old, patch, reason))
                .await
                .map(|()| true),
            None => Ok(false),
        }
    }

    /// Writes the status or else the tidying, or says how much longer they are held.
    pub async fn write_rest(self, writer: &Writer) -> Result<Option<Duration>, ApiError> {
        let uid = self.old.uid().unwrap_or_default();
        let Patches { spec, status } = self.patches;
        let can_wait = if status.is_some() {
            !self.is_urgent
        } else {
            spec.is_some()
        };
        if can_wait
            && !writer.is_dry_run()
            && let Some(left) = self.context.held.lock().hold(uid.clone(), Instant::now())
        {
            return Ok(Some(left));
        }
        match (status, spec) {
            (Some(patch), _) => patch_status(writer, self.old, patch).await?,
            (None, Some(patch)) => {
                writer
                    .write(writes::patch_spec(self.old, patch, "tidying its metadata"))
                    .await?;
            }
            (None, None) => {}
        }
        self.context.held.lock().forget(&uid);
        Ok(None)
    }
}

/// Writes the status at once, if it differs.
pub async fn status<K: Object + Serialize + PartialEq>(
    writer: &Writer,
    old: &K,
    new: &K,
) -> Result<(), ApiError> {
    match Patches::between(old, new, &Schema::Everything).status {
        Some(patch) => patch_status(writer, old, patch).await,
        None => Ok(()),
    }
}

/// A new stall is an Event as well.
async fn patch_status<K: Object + Serialize>(
    writer: &Writer,
    old: &K,
    change: Value,
) -> Result<(), ApiError> {
    let stall = |object: &Value| {
        let all = object["status"]["conditions"].as_array()?;
        serde_json::from_value::<Condition>(
            all.iter()
                .find(|it| it["type"] == ConditionType::Stalled.as_str())?
                .clone(),
        )
        .ok()
    };
    let begun = stall(&change)
        .filter(|new| stall(&json!(old)).is_none_or(|before| before.reason != new.reason));
    writer
        .write(
            writes::patch(old, change, "it is out of date")
                .subresource("status")
                .routine(),
        )
        .await?;
    if let Some(stall) = begun {
        writer.record(Event::warning(
            writes::reference(old),
            stall.reason,
            stall.message,
        ));
    }
    Ok(())
}

/// Records a deployment's present template, and deletes the records that have expired.
pub async fn history(
    writer: &Writer,
    record: Option<&Edit<ControllerRevision>>,
    expired: &[ControllerRevision],
) -> Result<(), ApiError> {
    if let Some(write) = record.and_then(Edit::to_write) {
        writer.write(write.routine()).await?;
    }
    for revision in expired {
        writer
            .write(writes::delete(revision, "the history is full").routine())
            .await?;
    }
    Ok(())
}

/// Writes the metadata of a provider's object.
pub async fn metadata(
    writer: &Writer,
    kind: &Collection,
    old: &ObjectMeta,
    new: &ObjectMeta,
    reason: &str,
) -> Result<(), ApiError> {
    if old == new {
        return Ok(());
    }
    let Some(patch) = difference(&pruned(old), &pruned(new)) else {
        return Ok(());
    };
    let write = Write::patch(
        kind,
        &owners::key(old),
        old.resource_version.as_deref().unwrap_or_default(),
        json!({ "metadata": patch }),
        reason,
    );
    writer.write(write.routine()).await
}

/// The plan is out of date, so nothing more of it is carried out.
pub fn is_stale_plan(error: &ApiError) -> bool {
    error.is_conflict() || matches!(error, ApiError::Deposed)
}
