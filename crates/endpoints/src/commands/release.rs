//! `release`: moves a live Service back to kube-controller-manager. It needs no running Trimtab.

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::ResourceExt;
use serde_json::json;
use trimtab_common::conditions;

use super::handover::{Handover, annotated_selector, has, is_kept_by, spec_selector};
use crate::model::{Labels, Manager, Selector, names};

/// Returns what to tell the user.
pub async fn run(handover: &Handover<'_>) -> anyhow::Result<String> {
    let key = handover.key;
    let service = handover.service().await?;
    let slices = handover.slices().await?;
    let had_selector = spec_selector(&service).is_some();
    let follows_policy = !had_selector && follows_policy(&service, &slices);
    if !had_selector {
        let cannot = || {
            if follows_policy && !service.annotations().contains_key(names::SELECTOR) {
                format!(
                    "cannot release {key}, which has only an EndpointPolicy and no selector to go back to. Delete the Service once its clients have moved"
                )
            } else {
                format!("cannot release {key}")
            }
        };
        selector_to_restore(&service, &slices).with_context(cannot)?;
    }
    let is_unguarded = service
        .labels()
        .get(names::FORGET_POLICY)
        .is_some_and(|it| it == "true");
    let lifts_guard = follows_policy && !is_unguarded;
    let consequence = if follows_policy {
        ". That ends its EndpointPolicy: every ready Pod that the selector matches takes traffic, standbys too"
    } else {
        ""
    };
    let move_back = |service: &core::Service| {
        let own = [names::SELECTOR, names::ADOPTING];
        let mut patch = json!({ "metadata": { "annotations": { own[0]: null, own[1]: null } } });
        if spec_selector(service).is_none() {
            patch["spec"] =
                json!({ "selector": selector_to_restore(service, &slices).ok()?.to_map() });
            if lifts_guard {
                patch["metadata"]["labels"] = json!({ names::FORGET_POLICY: "true" });
            }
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
        return Ok(format!("would release {key}{consequence}"));
    }
    if lifts_guard {
        let unlabel = |_: &core::Service| {
            Some(json!({ "metadata": { "labels": { names::FORGET_POLICY: null } } }))
        };
        handover
            .edit("admission has let its selector back", unlabel)
            .await?;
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
    // A running Trimtab that has yet to hear of the selector may write another.
    for _ in 0..3 {
        if !has(&handover.slices().await?, Manager::Trimtab) {
            break;
        }
        handover.delete_trimtabs_slices().await?;
    }
    // Upstream replaces an Endpoints' labels, but keeps its annotations.
    let forget_selector = |endpoints: &core::Endpoints| {
        let own = [names::LAST_SELECTOR, names::LAST_POLICY, names::BACKEND];
        own.iter()
            .find(|it| endpoints.annotations().contains_key(**it))?;
        Some(json!({ "metadata": { "annotations": { own[0]: null, own[1]: null, own[2]: null } } }))
    };
    handover
        .edit_endpoints("the Service has its selector", forget_selector)
        .await?;
    Ok(format!(
        "{key} is released: it has its selector back, and Trimtab's own slices are gone{consequence}"
    ))
}

fn follows_policy(service: &core::Service, slices: &[EndpointSlice]) -> bool {
    let conditions = service
        .status
        .as_ref()
        .and_then(|it| it.conditions.as_deref());
    let is_a_policys = |slice: &EndpointSlice| {
        is_kept_by(slice, Manager::Trimtab) && slice.annotations().contains_key(names::BACKEND)
    };
    conditions::holds(conditions.unwrap_or_default(), names::FOLLOWS_POLICY) == Some(true)
        || slices.iter().any(is_a_policys)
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
