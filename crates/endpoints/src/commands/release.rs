//! `release`: moves a live Service back to kube-controller-manager. It needs no running Trimtab.

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::ResourceExt;
use serde_json::json;

use super::handover::{Handover, annotated_selector, has, is_kept_by, spec_selector};
use crate::model::{Labels, Manager, Selector, names};

/// Returns what to tell the user.
pub async fn run(handover: &Handover<'_>) -> anyhow::Result<String> {
    let key = handover.key;
    let service = handover.service().await?;
    let slices = handover.slices().await?;
    let had_selector = spec_selector(&service).is_some();
    if !had_selector {
        selector_to_restore(&service, &slices).with_context(|| format!("cannot release {key}"))?;
    }
    let move_back = |service: &core::Service| {
        let own = [names::SELECTOR, names::ADOPTING];
        let mut patch = json!({ "metadata": { "annotations": { own[0]: null, own[1]: null } } });
        if spec_selector(service).is_none() {
            patch["spec"] =
                json!({ "selector": selector_to_restore(service, &slices).ok()?.to_map() });
        } else if !own
            .iter()
            .any(|name| service.annotations().contains_key(*name))
        {
            return None;
        }
        Some(patch)
    };
    handover.edit("moving its selector back", move_back).await?;
    if handover.is_dry_run() {
        return Ok(format!("would release {key}"));
    }
    ensure!(
        spec_selector(&handover.service().await?).is_some(),
        "{key} was edited meanwhile: run release again"
    );
    handover.give_up_fields().await?;
    let covered = handover
        .wait(handover.timeout, |slices| {
            has(slices, Manager::Pods) && !has(slices, Manager::Mirror)
        })
        .await?;
    ensure!(
        covered,
        "{key} has its selector back, but kube-controller-manager has written no slice yet, so Trimtab's stay: run release again"
    );
    // A running Trimtab withdraws its slices by itself. If the selector was back already, it has had its chance.
    if had_selector
        || !handover
            .await_trimtab(|slices| !has(slices, Manager::Trimtab))
            .await?
    {
        handover.delete_trimtabs_slices().await?;
    }
    // Upstream replaces an Endpoints' labels, but keeps its annotations.
    let forget_selector = |endpoints: &core::Endpoints| {
        endpoints.annotations().get(names::LAST_SELECTOR)?;
        Some(json!({ "metadata": { "annotations": { names::LAST_SELECTOR: null } } }))
    };
    handover
        .edit_endpoints("the Service has its selector", forget_selector)
        .await?;
    Ok(format!(
        "{key} is released: it has its selector back, and Trimtab's own slices are gone"
    ))
}

/// The annotation, or else the last good selector, as a `spec.selector`.
fn selector_to_restore(
    service: &core::Service,
    slices: &[EndpointSlice],
) -> anyhow::Result<Labels> {
    let is_own = |slice: &&EndpointSlice| {
        let mut owners = slice.owner_references().iter();
        is_kept_by(slice, Manager::Trimtab)
            && owners.any(|owner| Some(&owner.uid) == service.metadata.uid.as_ref())
    };
    let last_good = slices
        .iter()
        .filter(is_own)
        .find_map(|slice| Selector::parse(slice.annotations().get(names::LAST_SELECTOR)?).ok());
    let selector = annotated_selector(service).or_else(|error| last_good.ok_or(error))?;
    selector.as_labels().map_err(|it| {
        anyhow!("a Service's selector cannot say \"{it}\": first edit the annotation down to key=value pairs")
    })
}
