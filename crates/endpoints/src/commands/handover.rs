//! `adopt` and `release`: moving a live Service between kube-controller-manager and Trimtab.
//!
//! These only edit the Service, and wait. The running controller does the rest, so an interrupted command
//! leaves nothing half done, and editing the manifest by hand has the same effect.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use trimtab_common::{Api, Key, Write, Writer, cli};

use super::lookup;
use crate::model::{
    Labels, Manager, Pod, Selector,
    collections::{ENDPOINTS, PODS, SERVICES, SLICES},
    names,
};

/// A running Trimtab answers in milliseconds.
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Target {
    /// The Service
    #[arg(value_name = "NAMESPACE/SERVICE")]
    service: Key,
    /// How long to wait for the controllers to finish the move
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = cli::duration)]
    timeout: Duration,
}

struct Handover<'a> {
    writer: Writer,
    key: &'a Key,
    timeout: Duration,
}

pub async fn adopt(api: &Api, target: &Target, dry_run: bool) -> anyhow::Result<()> {
    let key = &target.service;
    let handover = Handover::new(api, target, dry_run);
    let service = handover.service().await?;
    ensure!(
        service.spec.as_ref().and_then(|spec| spec.type_.as_deref()) != Some("ExternalName"),
        "{key} is an ExternalName, which has no endpoints"
    );
    if let Some(selector) = spec_selector(&service) {
        if dry_run {
            cli::print(format_args!(
                "would move the selector {selector} of {key} to the annotation {}",
                names::SELECTOR
            ));
            return Ok(());
        }
        handover
            .ask_trimtab(target.timeout.min(ANSWER_DEADLINE))
            .await?;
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
        if dry_run {
            cli::print(format_args!("{key} is adopted already"));
            return Ok(());
        }
    }
    let taken = handover
        .wait(target.timeout, |slices| {
            has(slices, Manager::Trimtab) && !has(slices, Manager::Pods)
        })
        .await?;
    ensure!(
        taken,
        "the selector of {key} has moved, but no Trimtab has finished taking it: start one and run adopt again, or run release"
    );
    handover.stop_mirroring().await?;
    let settled = handover
        .wait(target.timeout, |slices| !has(slices, Manager::Mirror))
        .await?;
    ensure!(
        settled,
        "Trimtab keeps {key}, but kube-controller-manager has yet to delete its mirrored slice: run adopt again"
    );
    cli::print(format_args!(
        "{key} is adopted: Trimtab keeps its endpoints. To undo: trimtab-endpoints release {key}"
    ));
    Ok(())
}

pub async fn release(api: &Api, target: &Target, dry_run: bool) -> anyhow::Result<()> {
    let key = &target.service;
    let handover = Handover::new(api, target, dry_run);
    let service = handover.service().await?;
    if spec_selector(&service).is_none() {
        as_spec_selector(&service).with_context(|| format!("cannot release {key}"))?;
    }
    let move_back = |service: &core::Service| {
        let mut patch = json!({ "metadata": { "annotations": { names::SELECTOR: null, names::ADOPTING: null } } });
        if spec_selector(service).is_none() {
            patch["spec"] = json!({ "selector": as_spec_selector(service).ok()?.to_map() });
        }
        [names::SELECTOR, names::ADOPTING]
            .iter()
            .any(|name| service.annotations().contains_key(*name))
            .then_some(patch)
    };
    handover.edit("moving its selector back", move_back).await?;
    if dry_run {
        return Ok(());
    }
    ensure!(
        spec_selector(&handover.service().await?).is_some(),
        "{key} was edited meanwhile: run release again"
    );
    // A running Trimtab withdraws its slices by itself. This is for one that has been removed.
    let covered = handover
        .wait(target.timeout, |slices| {
            has(slices, Manager::Pods) && !has(slices, Manager::Mirror)
        })
        .await?;
    ensure!(
        covered,
        "{key} has its selector back, but kube-controller-manager has written no slice yet, so Trimtab's stay: run release again"
    );
    if !handover
        .wait(target.timeout.min(ANSWER_DEADLINE), |slices| {
            !has(slices, Manager::Trimtab)
        })
        .await?
    {
        handover.delete_trimtabs_slices().await?;
    }
    cli::print(format_args!(
        "{key} is released: it has its selector back, and Trimtab's own slices are gone"
    ));
    Ok(())
}

fn spec_selector(service: &core::Service) -> Option<Selector> {
    let selector = service.spec.as_ref()?.selector.as_ref()?;
    Selector::equal_to(
        &selector
            .iter()
            .map(|(key, value)| (&**key, &**value))
            .collect(),
    )
}

fn annotated_selector(service: &core::Service) -> anyhow::Result<Selector> {
    let text = service
        .annotations()
        .get(names::SELECTOR)
        .with_context(|| format!("it has no annotation {}", names::SELECTOR))?;
    Selector::parse(text).with_context(|| format!("annotation {}", names::SELECTOR))
}

fn as_spec_selector(service: &core::Service) -> anyhow::Result<Labels> {
    let selector = annotated_selector(service)?;
    selector.as_labels().map_err(|it| {
        anyhow!("a Service's selector cannot say \"{it}\": first edit the annotation down to key=value pairs")
    })
}

fn is_kept_by(slice: &EndpointSlice, manager: Manager) -> bool {
    slice.metadata.deletion_timestamp.is_none()
        && slice
            .labels()
            .get(names::SLICE_MANAGED_BY)
            .is_some_and(|label| label == manager.label())
}

fn has(slices: &[EndpointSlice], manager: Manager) -> bool {
    slices.iter().any(|slice| is_kept_by(slice, manager))
}

impl<'a> Handover<'a> {
    fn new(api: &Api, target: &'a Target, dry_run: bool) -> Self {
        Self {
            writer: Writer::for_command(api, dry_run),
            key: &target.service,
            timeout: target.timeout,
        }
    }

    async fn service(&self) -> anyhow::Result<core::Service> {
        match self
            .writer
            .api()
            .get(&SERVICES.within(&self.key.namespace), &self.key.name)
            .await?
        {
            Some(service) => Ok(service),
            None => Err(lookup::unknown_service(self.writer.api(), self.key).await),
        }
    }

    async fn slices(&self) -> anyhow::Result<Vec<EndpointSlice>> {
        // The Service exists, so its name is a valid label value.
        let own = SLICES.within(&self.key.namespace).labelled(&format!(
            "{}={}",
            names::SERVICE_NAME,
            self.key.name
        ));
        Ok(self.writer.api().list(&own).await?)
    }

    /// Patches the Service as it is now, and again if somebody else was first.
    async fn edit(
        &self,
        reason: &str,
        patch_for: impl Fn(&core::Service) -> Option<Value>,
    ) -> anyhow::Result<()> {
        for _ in 0..10 {
            let service = self.service().await?;
            let Some(patch) = patch_for(&service) else {
                return Ok(());
            };
            let revision = service.resource_version().unwrap_or_default();
            match self
                .writer
                .write(Write::patch(&SERVICES, self.key, &revision, patch, reason).routine())
                .await
            {
                Err(error) if error.is_conflict() => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        bail!("{} keeps changing: try again", self.key)
    }

    /// Has Trimtab publish its slices beside upstream's. A Lease would show only that some process runs;
    /// this shows that it sees the Service and may write for it.
    async fn ask_trimtab(&self, timeout: Duration) -> anyhow::Result<()> {
        let mark = |value: Option<&'static str>| {
            move |_: &core::Service| {
                Some(json!({ "metadata": { "annotations": { names::ADOPTING: value } } }))
            }
        };
        // Slices left by an earlier attempt would pass for an answer.
        self.edit("withdrawing an earlier request", mark(None))
            .await?;
        if !self
            .wait(timeout, |slices| !has(slices, Manager::Trimtab))
            .await?
        {
            self.delete_trimtabs_slices().await?;
        }
        self.edit("asking Trimtab to take it", mark(Some("true")))
            .await?;
        if !self
            .wait(timeout, |slices| has(slices, Manager::Trimtab))
            .await?
        {
            self.edit("nobody answered", mark(None)).await?;
            bail!(
                "no Trimtab is running to take {}, so it is left as it was. Run trimtab-endpoints --services annotated, without --dry-run",
                self.key
            );
        }
        Ok(())
    }

    /// A Trimtab that runs its Endpoints controller has done this already.
    async fn stop_mirroring(&self) -> anyhow::Result<()> {
        let endpoints = self
            .writer
            .api()
            .get::<core::Endpoints>(&ENDPOINTS.within(&self.key.namespace), &self.key.name)
            .await?;
        let Some(endpoints) = endpoints.filter(|it| {
            it.labels()
                .get(names::SKIP_MIRROR)
                .is_none_or(|skip| skip != "true")
        }) else {
            return Ok(());
        };
        let patch = json!({ "metadata": { "labels": { names::SKIP_MIRROR: "true" } } });
        let write = Write::patch(
            &ENDPOINTS,
            self.key,
            &endpoints.resource_version().unwrap_or_default(),
            patch,
            "Trimtab has its slices",
        );
        match self.writer.write(write.routine()).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A Pod that is ready, and that Trimtab's slices list but upstream's do not.
    async fn pod_that_upstream_lacks(
        &self,
        slices: &[EndpointSlice],
    ) -> anyhow::Result<Option<String>> {
        let endpoints = |manager| {
            slices
                .iter()
                .filter(move |it| is_kept_by(it, manager))
                .flat_map(|it| it.endpoints.iter().flatten())
        };
        let covered: foldhash::HashSet<_> = endpoints(Manager::Pods)
            .map(|endpoint| &endpoint.addresses)
            .collect();
        let selector =
            spec_selector(&self.service().await?).context("the Service has lost its selector")?;
        for endpoint in
            endpoints(Manager::Trimtab).filter(|endpoint| !covered.contains(&endpoint.addresses))
        {
            let Some(name) = endpoint
                .target_ref
                .as_ref()
                .and_then(|pod| pod.name.as_deref())
            else {
                continue;
            };
            let pod = self
                .writer
                .api()
                .get_protobuf(&PODS.within(&self.key.namespace), name, Pod::decode)
                .await?;
            let is_due = pod.is_some_and(|pod| {
                // A successor of the same name has another address, which these slices do not serve.
                let is_listed = pod
                    .ips
                    .iter()
                    .flatten()
                    .any(|ip| endpoint.addresses.iter().any(|it| **it == **ip));
                is_listed
                    && pod.ready
                    && !pod.terminating
                    && !pod.finished
                    && selector.matches(&pod.labels)
            });
            if is_due {
                return Ok(Some(name.to_owned()));
            }
        }
        Ok(None)
    }

    /// Deletes Trimtab's slices, once no ready Pod depends on them.
    async fn delete_trimtabs_slices(&self) -> anyhow::Result<()> {
        let deadline = Instant::now() + self.timeout;
        let mut announced = false;
        let slices = loop {
            let slices = self.slices().await?;
            let Some(pod) = self.pod_that_upstream_lacks(&slices).await? else {
                break slices;
            };
            ensure!(
                Instant::now() < deadline,
                "kube-controller-manager has yet to list the ready Pod {pod}, so Trimtab's slices stay: run this again"
            );
            if !std::mem::replace(&mut announced, true) {
                cli::print(format_args!(
                    "waiting for kube-controller-manager to list the ready Pod {pod}"
                ));
            }
            sleep(POLL_INTERVAL).await;
        };
        for slice in slices
            .iter()
            .filter(|slice| is_kept_by(slice, Manager::Trimtab))
        {
            let write = Write::delete(
                &SLICES,
                &Key::of(slice),
                &slice.uid().unwrap_or_default(),
                None,
                "the Service has its selector",
            );
            self.writer.write(write.routine()).await?;
        }
        Ok(())
    }

    /// Whether the Service's slices came to meet `condition` within `timeout`.
    async fn wait(
        &self,
        timeout: Duration,
        condition: impl Fn(&[EndpointSlice]) -> bool,
    ) -> anyhow::Result<bool> {
        let deadline = Instant::now() + timeout;
        while !condition(&self.slices().await?) {
            if Instant::now() >= deadline {
                return Ok(false);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(true)
    }
}
