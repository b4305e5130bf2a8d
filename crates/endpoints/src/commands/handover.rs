//! The steps that `adopt` and `release` share.
//!
//! Those commands only edit the Service, and wait. The running controller does the rest, so an interrupted command
//! leaves nothing half done, and editing the manifest by hand has the same effect.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use trimtab_common::{Api, Key, Write, Writer};

use super::lookup;
use crate::model::{
    Manager, Pod, Selector,
    collections::{ENDPOINTS, PODS, SERVICES, SLICES},
    names,
};

/// A running Trimtab answers in milliseconds.
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Handover<'a> {
    writer: Writer,
    pub key: &'a Key,
    pub timeout: Duration,
}

pub fn spec_selector(service: &core::Service) -> Option<Selector> {
    let selector = service.spec.as_ref()?.selector.as_ref()?;
    Selector::equal_to(
        &selector
            .iter()
            .map(|(key, value)| (&**key, &**value))
            .collect(),
    )
}

pub fn annotated_selector(service: &core::Service) -> anyhow::Result<Selector> {
    let text = service
        .annotations()
        .get(names::SELECTOR)
        .with_context(|| format!("it has no annotation {}", names::SELECTOR))?;
    Selector::parse(text).with_context(|| format!("annotation {}", names::SELECTOR))
}

pub fn is_kept_by(slice: &EndpointSlice, manager: Manager) -> bool {
    slice.metadata.deletion_timestamp.is_none()
        && slice
            .labels()
            .get(names::SLICE_MANAGED_BY)
            .is_some_and(|label| label == manager.label())
}

pub fn has(slices: &[EndpointSlice], manager: Manager) -> bool {
    slices.iter().any(|slice| is_kept_by(slice, manager))
}

impl<'a> Handover<'a> {
    pub fn new(api: &Api, key: &'a Key, timeout: Duration, dry_run: bool) -> Self {
        Self {
            writer: Writer::for_command(api, dry_run),
            key,
            timeout,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.writer.is_dry_run()
    }

    pub async fn service(&self) -> anyhow::Result<core::Service> {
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

    pub async fn slices(&self) -> anyhow::Result<Vec<EndpointSlice>> {
        // The Service exists, so its name is a valid label value.
        let own = SLICES.within(&self.key.namespace).labelled(&format!(
            "{}={}",
            names::SERVICE_NAME,
            self.key.name
        ));
        Ok(self.writer.api().list(&own).await?)
    }

    /// Patches the Service as it is now, and again if somebody else was first.
    pub async fn edit(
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
            let write = Write::patch(&SERVICES, self.key, &revision, patch, reason);
            match self.writer.write(write.routine()).await {
                Err(error) if error.is_conflict() => {}
                outcome => return Ok(outcome?),
            }
        }
        bail!("{} keeps changing: try again", self.key)
    }

    /// Patches the marks on its Endpoints, if it has one. A busy Service's is never still, so this names no revision.
    pub async fn edit_endpoints(
        &self,
        reason: &str,
        patch_for: impl Fn(&core::Endpoints) -> Option<Value>,
    ) -> anyhow::Result<()> {
        let own = ENDPOINTS.within(&self.key.namespace);
        let endpoints = self.writer.api().get(&own, &self.key.name).await?;
        if let Some(patch) = endpoints.as_ref().and_then(patch_for) {
            let write = Write::patch(&ENDPOINTS, self.key, "", patch, reason);
            self.writer.write(write.routine()).await?;
        }
        Ok(())
    }

    /// Drops our entry from the Service's managedFields. A server-side apply that changed a field of ours would conflict.
    pub async fn give_up_fields(&self) -> anyhow::Result<()> {
        let without_ours = |service: &core::Service| {
            let (ours, others): (Vec<_>, Vec<_>) = service
                .managed_fields()
                .iter()
                .partition(|entry| entry.manager.as_deref() == Some(crate::NAME));
            if ours.is_empty() {
                return None;
            }
            // An empty list would mean "leave them as they are".
            let entries = if others.is_empty() {
                json!([{}])
            } else {
                json!(others)
            };
            Some(json!({ "metadata": { "managedFields": entries } }))
        };
        self.edit("its fields are the user's", without_ours).await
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
    pub async fn delete_trimtabs_slices(&self) -> anyhow::Result<()> {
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
                eprintln!("waiting for kube-controller-manager to list the ready Pod {pod}");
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

    /// Whether the Service's slices came to meet `condition` as soon as a running Trimtab would make them.
    pub async fn await_trimtab(
        &self,
        condition: impl Fn(&[EndpointSlice]) -> bool,
    ) -> anyhow::Result<bool> {
        self.wait(self.timeout.min(ANSWER_DEADLINE), condition)
            .await
    }

    /// Whether the Service's slices came to meet `condition` within `timeout`.
    pub async fn wait(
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
