//! `adopt`: moves a live Service from kube-controller-manager to Trimtab.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde_json::json;

use super::handover::{Handover, annotated_selector, has, spec_selector};
use crate::model::{Manager, names};

/// Returns what to tell the user.
pub async fn run(handover: &Handover<'_>) -> anyhow::Result<String> {
    let key = handover.key;
    let service = handover.service().await?;
    ensure!(
        service.spec.as_ref().and_then(|spec| spec.type_.as_deref()) != Some("ExternalName"),
        "{key} is an ExternalName, which has no endpoints"
    );
    if let Some(selector) = spec_selector(&service) {
        if handover.is_dry_run() {
            return Ok(format!(
                "would move the selector {selector} of {key} to the annotation {}",
                names::SELECTOR
            ));
        }
        ask_trimtab(handover).await?;
        let move_selector = |service: &core::Service| {
            let annotations = json!({ names::SELECTOR: spec_selector(service)?.to_string(), names::ADOPTING: null });
            Some(
                json!({ "metadata": { "annotations": annotations }, "spec": { "selector": null } }),
            )
        };
        handover
            .edit("moving its selector to the annotation", move_selector)
            .await?;
    } else {
        annotated_selector(&service)
            .with_context(|| format!("{key} has no spec.selector to move"))?;
        if handover.is_dry_run() {
            return Ok(format!("{key} is adopted already"));
        }
    }
    handover.give_up_fields().await?;
    let taken = handover
        .wait(handover.timeout, |slices| {
            has(slices, Manager::Trimtab) && !has(slices, Manager::Pods)
        })
        .await?;
    ensure!(
        taken,
        "the selector of {key} has moved, but no Trimtab has finished taking it: start one and run adopt again, or run release"
    );
    // A Trimtab that runs its Endpoints controller has done this already.
    let stop_mirroring =
        |endpoints: &core::Endpoints| match endpoints.labels().get(names::SKIP_MIRROR) {
            Some(skip) if skip == "true" => None,
            _ => Some(json!({ "metadata": { "labels": { names::SKIP_MIRROR: "true" } } })),
        };
    handover
        .edit_endpoints("Trimtab has its slices", stop_mirroring)
        .await?;
    let settled = handover
        .wait(handover.timeout, |slices| !has(slices, Manager::Mirror))
        .await?;
    ensure!(
        settled,
        "Trimtab keeps {key}, but kube-controller-manager has yet to delete its mirrored slice: run adopt again"
    );
    eprintln!(
        "warning: `kubectl port-forward`, `logs`, `exec` and `attach` need spec.selector to take svc/{}: name a Pod or its Deployment instead",
        key.name
    );
    eprintln!(
        "warning: load balancers' controllers, such as AWS's and GKE's, find a Service's Pods by spec.selector, and without it give them no readiness gates. If a rollout relies on those, release this Service and use a second one"
    );
    Ok(format!(
        "{key} is adopted: Trimtab keeps its endpoints. To undo: kubectl trimtab endpoints release {key}"
    ))
}

/// Has Trimtab publish its slices beside upstream's. A Lease would show only that some process runs;
/// this shows that it sees the Service and may write for it.
async fn ask_trimtab(handover: &Handover<'_>) -> anyhow::Result<()> {
    let mark = |value: Option<&'static str>| {
        move |_: &core::Service| {
            Some(json!({ "metadata": { "annotations": { names::ADOPTING: value } } }))
        }
    };
    // Slices left by an earlier attempt would pass for an answer.
    handover
        .edit("withdrawing an earlier request", mark(None))
        .await?;
    if !handover
        .await_trimtab(|slices| !has(slices, Manager::Trimtab))
        .await?
    {
        handover.delete_trimtabs_slices().await?;
    }
    handover
        .edit("asking Trimtab to take it", mark(Some("true")))
        .await?;
    if !handover
        .await_trimtab(|slices| has(slices, Manager::Trimtab))
        .await?
    {
        handover.edit("nobody answered", mark(None)).await?;
        bail!(
            "no Trimtab is running to take {}, so it is left as it was. Run trimtab-endpoints --services annotated, without --dry-run",
            handover.key
        );
    }
    Ok(())
}
