//! Providers' kinds: found by their CRDs' contract labels, and watched from when they are first needed.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;
use trimtab_common::{
    ApiError, Cache, Key, Write, Writer,
    watch::{Event, Source, WatchStatus},
};

use crate::{
    controller::{
        context::Context,
        save,
        state::{IndexKey, Kind, State, provider::Provider},
    },
    model::{Contract, External, GroupKind, Reference, owners},
    plan::{providers::locate, writes::MetadataEdit},
};

/// Starts to watch the kinds of `references`, and gives each a moment to be listed.
pub async fn watch_kinds(context: &Context, references: impl IntoIterator<Item = Reference>) {
    let statuses: Vec<_> = references
        .into_iter()
        .filter_map(|reference| watch_kind(context, &reference))
        .collect();
    for mut status in statuses {
        let _ = tokio::time::timeout(
            Duration::from_secs(5),
            status.wait_for(|it| it.synced || it.problem.is_some()),
        )
        .await;
    }
}

pub async fn edit_metadata(
    context: &Context,
    edits: &[MetadataEdit],
    reason: &str,
    writer: &Writer,
) -> Result<(), ApiError> {
    for edit in edits {
        let kind = context
            .state
            .lock()
            .provider(&edit.reference)
            .map(|it| it.collection.clone());
        if let Ok(kind) = kind {
            save::metadata(writer, &kind, &edit.old, &edit.new, reason).await?;
        }
    }
    Ok(())
}

/// Deletes the provider's object that `owner` refers to, unless it `is_anothers`. Says what is being waited
/// for, until the object has gone.
pub async fn delete_external(
    context: &Context,
    owner: &Key,
    reference: &Reference,
    is_anothers: impl Fn(&ObjectMeta) -> bool,
    writer: &Writer,
) -> Result<Option<String>, ApiError> {
    let key = owner.sibling(&reference.name);
    let (kind, cached) = {
        let state = context.state.lock();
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
        None => writer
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
        writer
            .write(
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
    context: &Context,
    reference: &Reference,
) -> Option<tokio::sync::watch::Receiver<WatchStatus>> {
    let mut state = context.state.lock();
    let id = reference.group_kind();
    if !state.providers.contains_key(&id) {
        let (collection, contract) = locate(reference, state.crd(&id).map(|crd| &**crd)).ok()?;
        let source = Source::json(
            collection.within(&context.settings.namespace),
            move |object| External::read(&object, contract),
        );
        let shared = context.state.clone();
        let kind = id.clone();
        let watch = context
            .process
            .watch_while_held(context.process.api(), source, move |event| {
                on_external(&mut shared.lock(), &kind, event);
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

fn on_external(state: &mut State, kind: &GroupKind, event: Event<External>) {
    let is_listed = matches!(event, Event::InitDone);
    let deltas = state
        .providers
        .get_mut(kind)
        .map(|provider| provider.objects.apply(event));
    for delta in deltas.unwrap_or_default() {
        let Some(object) = delta.both().last() else {
            continue;
        };
        let refers = IndexKey::Refers(kind.kind.clone(), object.key());
        for kind in [Kind::Deployment, Kind::Set, Kind::Machine, Kind::Cluster] {
            state.enqueue(kind, &refers);
        }
        // A control plane matters to its Cluster's sets, and an unused clone to the set that made it.
        for cluster in state.clusters.find(&refers) {
            state.enqueue_soon(Kind::Set, &IndexKey::Cluster(Key::of(&**cluster)));
        }
        for set in owners::all(&object.metadata).filter(|owner| owner.kind == "MachineSet") {
            state.queue(Kind::Set).add(object.key().sibling(&set.name));
        }
    }
    if is_listed {
        state.sweep_all();
    }
}
