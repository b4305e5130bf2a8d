//! Providers' kinds: found by their CRDs' contract labels, and watched from when they are first needed.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;
use trimtab_common::{
    ApiError, Cache, Collection, Key, Pass, Text, Write,
    process::WatchHandle,
    watch::{Event, Source, WatchStatus},
};

use super::{
    context::Context,
    save,
    state::{IndexKey, Kind, State},
};
use crate::{
    model::{Contract, Crd, External, GroupKind, MachineSpec, Reference, owners},
    plan::{Problem, machine::MetadataEdit},
};

/// A kind that is being watched.
pub struct Provider {
    pub collection: Collection,
    /// Filed under the UIDs of the sets that own them.
    pub objects: Cache<External, Text>,
    watch: WatchHandle,
}

/// Where the objects of `reference`'s kind are, given its CRD.
pub fn locate(reference: &Reference, crd: Option<&Crd>) -> Result<(Collection, Contract), Problem> {
    let crd = crd.ok_or_else(|| {
        Problem::new(
            "ProviderNotFound",
            format!(
                "no CRD defines {}.{}: install its provider",
                reference.kind, reference.api_group
            ),
        )
    })?;
    let (contract, version) = crd.contract.as_ref().ok_or_else(|| {
        Problem::new(
            "ProviderNotFound",
            format!(
                "the CRD {} has neither the label cluster.x-k8s.io/v1beta2 nor cluster.x-k8s.io/v1beta1",
                crd.name
            ),
        )
    })?;
    Ok((crd.collection(version), *contract))
}

impl Context {
    /// Starts to watch the kinds of `references`, and gives each a moment to be listed.
    pub(super) async fn watch_kinds(&self, references: impl IntoIterator<Item = Reference>) {
        let statuses: Vec<_> = references
            .into_iter()
            .filter_map(|reference| self.watch_kind(&reference))
            .collect();
        for mut status in statuses {
            let _ = tokio::time::timeout(
                Duration::from_secs(5),
                status.wait_for(|it| it.synced || it.problem.is_some()),
            )
            .await;
        }
    }

    pub(super) async fn edit_metadata(
        &self,
        edits: &[MetadataEdit],
        reason: &str,
        pass: &Pass,
    ) -> Result<(), ApiError> {
        for edit in edits {
            let kind = self
                .state
                .lock()
                .provider(&edit.reference)
                .map(|it| it.collection.clone());
            if let Ok(kind) = kind {
                save::metadata(pass, &kind, &edit.old, &edit.new, reason).await?;
            }
        }
        Ok(())
    }

    /// Deletes the provider's object that `owner` refers to, unless it `is_anothers`. Says what is being waited
    /// for, until the object has gone.
    pub(super) async fn delete_external(
        &self,
        owner: &Key,
        reference: &Reference,
        is_anothers: impl Fn(&ObjectMeta) -> bool,
        pass: &Pass,
    ) -> Result<Option<String>, ApiError> {
        let key = owner.sibling(&reference.name);
        let (kind, cached) = {
            let state = self.state.lock();
            match state.provider(reference) {
                Ok(provider) => (
                    provider.collection.within(&key.namespace),
                    provider.objects.get(&key).map(|it| it.metadata.clone()),
                ),
                // Without its CRD there can be no object.
                Err(_) if state.crd(&reference.group_kind()).is_none() => return Ok(None),
                Err(problem) => return Ok(Some(problem.message)),
            }
        };
        // A cache that lacks it may only be behind, and to believe it would leak a host.
        let found = match cached {
            None => pass
                .api()
                .get::<Value>(&kind, &key.name)
                .await?
                .map(|object| External::read(&object, Contract::V1Beta2).metadata),
            cached => cached,
        };
        let Some(meta) = found.filter(|meta| !is_anothers(meta)) else {
            return Ok(None);
        };
        if meta.deletion_timestamp.is_none() {
            // An object that has no finalizer at this revision goes at once.
            let goes_at_once = meta.finalizers.as_ref().is_none_or(Vec::is_empty);
            let revision = if goes_at_once {
                meta.resource_version.as_deref()
            } else {
                None
            };
            let uid = meta.uid.as_deref().unwrap_or_default();
            pass.write(
                Write::delete(&kind, &key, uid, revision, "its owner is being deleted").routine(),
            )
            .await?;
            if goes_at_once {
                return Ok(None);
            }
        }
        Ok(Some(format!("waiting for {reference} to go")))
    }

    fn watch_kind(
        &self,
        reference: &Reference,
    ) -> Option<tokio::sync::watch::Receiver<WatchStatus>> {
        let mut state = self.state.lock();
        let id = reference.group_kind();
        if !state.providers.contains_key(&id) {
            let (collection, contract) =
                locate(reference, state.crd(&id).map(|crd| &**crd)).ok()?;
            let source = Source::json(collection.within(&self.settings.namespace), move |object| {
                External::read(&object, contract)
            });
            let shared = self.state.clone();
            let kind = id.clone();
            let watch = self
                .process
                .watch_while_held(self.process.api(), source, move |event| {
                    shared.lock().on_external(&kind, event);
                });
            let sets = |it: &External| {
                owners::all(&it.metadata)
                    .filter(|owner| owner.kind == "MachineSet")
                    .map(|it| it.uid.as_str().into())
                    .collect()
            };
            state.providers.insert(
                id.clone(),
                Provider {
                    collection,
                    objects: Cache::indexed(External::key, sets),
                    watch,
                },
            );
        }
        Some(state.providers.get(&id)?.watch.status().clone())
    }
}

impl State {
    fn on_external(&mut self, kind: &GroupKind, event: Event<External>) {
        let is_listed = matches!(event, Event::InitDone);
        let deltas = self
            .providers
            .get_mut(kind)
            .map(|provider| provider.objects.apply(event));
        for delta in deltas.unwrap_or_default() {
            let Some(object) = delta.both().last() else {
                continue;
            };
            let refers = IndexKey::Refers(kind.kind.clone(), object.key());
            for kind in [Kind::Deployment, Kind::Set, Kind::Machine, Kind::Cluster] {
                self.wake(kind, &refers);
            }
            // A control plane matters to its Cluster's sets, and a stray clone to the set that made it.
            for cluster in self.clusters.find(&refers) {
                self.wake_soon(Kind::Set, &IndexKey::Cluster(Key::of(&**cluster)));
            }
            for set in owners::all(&object.metadata).filter(|owner| owner.kind == "MachineSet") {
                self.queue(Kind::Set).add(object.key().sibling(&set.name));
            }
        }
        if is_listed {
            self.sweep_all();
        }
    }

    /// The kind of `reference`, once it has been listed.
    pub fn provider(&self, reference: &Reference) -> Result<&Provider, Problem> {
        let unlisted = || {
            Problem::new(
                "ProviderNotFound",
                format!(
                    "the objects of kind {} have not been listed yet",
                    reference.kind
                ),
            )
        };
        let id = reference.group_kind();
        let Some(provider) = self.providers.get(&id) else {
            locate(reference, self.crd(&id).map(|crd| &**crd))?;
            return Err(unlisted());
        };
        let status = provider.watch.status().borrow();
        if status.synced {
            Ok(provider)
        } else {
            Err(status
                .problem
                .as_ref()
                .map_or_else(unlisted, |why| Problem::new("ProviderNotFound", why)))
        }
    }

    /// The object that `reference` names, in the namespace of `beside`.
    pub fn external(&self, beside: &Key, reference: &Reference) -> Result<&External, Problem> {
        let object = self
            .provider(reference)?
            .objects
            .get(&beside.sibling(&reference.name));
        object
            .map(Arc::as_ref)
            .ok_or_else(|| Problem::new("DoesNotExist", format!("{reference} does not exist")))
    }

    pub fn find_templates(&self, beside: &Key, spec: &MachineSpec) -> Result<(), Problem> {
        spec.references()
            .try_for_each(|template| match self.external(beside, template) {
                _ if !template.kind.ends_with("Template") => Err(Problem::new(
                    "InvalidSpec",
                    format!("{template} is not of a kind that ends in Template"),
                )),
                Err(Problem {
                    reason: "DoesNotExist",
                    message,
                }) => Err(Problem::new("TemplateNotFound", message)),
                outcome => outcome.map(drop),
            })
    }
}
