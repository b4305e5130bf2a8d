//! Reads providers' objects to tell a topology's revert from a change.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde_json::Value;
use trimtab_cluster_api::{collections::SETS, names};
use trimtab_common::{Api, ApiError, Collection, Key, Writer};

use super::{context::Context, views};
use crate::{
    model::{Meta, Patch, TemplateKey, fingerprint},
    plan::{cluster::reverts::Renaming, deployment::reverts},
};

/// None if it does not exist, or may not be read: a revert then counts as a change.
async fn read(
    context: &Context,
    api: &Api,
    key: &TemplateKey,
) -> Result<Option<(Collection, Value)>, ApiError> {
    let Some(kind) = context.locate(api, &key.kind).await? else {
        return Ok(None);
    };
    match api
        .get(&kind.within(&key.key.namespace), &key.key.name)
        .await
    {
        Err(error) if error.code() == Some(403) => Ok(None),
        outcome => Ok(outcome?.map(|object| (kind, object))),
    }
}

/// The fingerprint of a template's content.
pub(super) async fn content(
    context: &Context,
    api: &Api,
    key: &TemplateKey,
) -> Result<Option<String>, ApiError> {
    let found = read(context, api, key).await?;
    Ok(found.map(|(_, template)| fingerprint(&template["spec"])))
}

/// Says whether it has pointed a set at the deployment's templates.
pub(super) async fn of_deployment(
    context: &Context,
    key: &Key,
    writer: &Writer,
) -> Result<bool, ApiError> {
    let (candidates, template) = {
        let state = context.state.lock();
        let Some(view) = views::deployment(&state, key, Timestamp::now()) else {
            return Ok(false);
        };
        (reverts::candidates(&view), view.deployment.template.clone())
    };
    let is_known = || context.state.lock().compared.get(key) == Some(&template.fingerprint());
    if candidates.is_empty() || is_known() {
        return Ok(false);
    }
    for candidate in candidates {
        let mut is_equal = true;
        for [old, new] in &candidate.pairs {
            let old = content(context, writer.api(), old).await?;
            is_equal &= old.is_some() && old == content(context, writer.api(), new).await?;
        }
        if is_equal {
            writer.write(candidate.patch.into_write(&SETS)).await?;
            return Ok(true);
        }
    }
    (context.state.lock().compared).insert(key.clone(), template.fingerprint());
    Ok(false)
}

/// Says whether it has given a provider's machine the present name of its template.
pub(super) async fn of_control_plane(
    context: &Context,
    renaming: &Renaming,
    writer: &Writer,
) -> anyhow::Result<bool> {
    let mut has_written = false;
    for key in &renaming.machines {
        let Some((kind, mut machine)) = read(context, writer.api(), key).await? else {
            continue;
        };
        let metadata: ObjectMeta = serde_json::from_value(machine["metadata"].take())?;
        let origin = metadata
            .annotations
            .as_ref()
            .and_then(|it| it.get(names::CLONED_FROM_NAME));
        if origin.is_some_and(|it| renaming.equal.contains(it)) {
            let mut patch = Patch::new(&Meta::of(&metadata));
            patch.annotate(names::CLONED_FROM_NAME, None, Some(&renaming.present));
            patch.because("its control plane's template differs from its own only in its name");
            writer.write(patch.into_write(&kind)).await?;
            has_written = true;
        }
    }
    Ok(has_written)
}
