//! The only way by which a plan changes a cluster: conditional, fenced by the Lease, counted and logged.

use std::sync::{
    LazyLock,
    atomic::{AtomicBool, Ordering},
};

use bytes::Bytes;
use http::Method;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use serde_json::{Value, json};
use tracing::{debug, info};

use crate::{
    Api, ApiError, Collection, Key,
    client::{self, JSON},
    events::{Event, Recorder},
    futility::{self, Round},
    health::WriteHealth,
    leader::Leadership,
    metrics, proto,
    text::one_line,
    watch::{Encoding, PendingWrite, Revision},
};

/// The answer to a protobuf write is wanted only for its revision, so ask for the metadata alone.
const METADATA_ONLY: &str =
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub(crate) static WRITES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help =
        "Planned changes, by result: ok, conflict, error, or dry_run for one that was only logged.";
    metrics::counter("trimtab_writes_total", help, &["verb", "result"])
});

/// One conditional change to one object, and the reason for it.
#[derive(Debug)]
pub struct Write {
    collection: Collection,
    key: Key,
    verb: Verb,
    subresource: Option<&'static str>,
    body: Body,
    reason: String,
    routine: bool,
}

/// An object as it is sent.
#[derive(Debug)]
pub enum Body {
    /// For any kind.
    Json(Value),
    /// For a built-in kind: a whole envelope.
    Protobuf(Vec<u8>),
}

#[derive(Debug, PartialEq)]
enum Verb {
    Create,
    Update,
    Patch,
    Delete { uid: String },
}

impl Write {
    /// Creates an object. Its name is fixed, so that a repeat fails instead of making a second one.
    pub fn create(kind: &Collection, key: &Key, object: Body, reason: impl Into<String>) -> Self {
        Self::new(kind, key, Verb::Create, object, reason.into())
    }

    /// Replaces an object. `object` carries the resourceVersion that was planned from.
    pub fn update(kind: &Collection, key: &Key, object: Body, reason: impl Into<String>) -> Self {
        Self::new(kind, key, Verb::Update, object, reason.into())
    }

    /// Merges `patch` into the object if it is still at `revision`. Fields that it does not name survive.
    pub fn patch(
        kind: &Collection,
        key: &Key,
        revision: &str,
        mut patch: Value,
        reason: impl Into<String>,
    ) -> Self {
        patch["metadata"]["resourceVersion"] = revision.into();
        Self::new(kind, key, Verb::Patch, Body::Json(patch), reason.into())
    }

    /// Deletes the object with that UID, and, given a `revision`, only if it has not changed since.
    pub fn delete(
        kind: &Collection,
        key: &Key,
        uid: &str,
        revision: Option<&str>,
        reason: impl Into<String>,
    ) -> Self {
        let options = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "preconditions": { "uid": uid, "resourceVersion": revision },
        });
        Self::new(
            kind,
            key,
            Verb::Delete {
                uid: uid.to_owned(),
            },
            Body::Json(options),
            reason.into(),
        )
    }

    /// Aims the write at a subresource, such as `status`.
    pub fn subresource(self, name: &'static str) -> Self {
        Self {
            subresource: Some(name),
            ..self
        }
    }

    /// Logs the write only at the level `debug`: for those that happen all day.
    pub fn routine(self) -> Self {
        Self {
            routine: true,
            ..self
        }
    }

    fn new(kind: &Collection, key: &Key, verb: Verb, body: Body, reason: String) -> Self {
        let collection = kind.within(&key.namespace);
        Self {
            collection,
            key: key.clone(),
            verb,
            subresource: None,
            body,
            reason,
            routine: false,
        }
    }

    fn verb(&self) -> &'static str {
        match self.verb {
            Verb::Create => "create",
            Verb::Update => "update",
            Verb::Patch => "patch",
            Verb::Delete { .. } => "delete",
        }
    }

    fn describe(&self) -> String {
        let part = self
            .subresource
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        one_line(&format!(
            "{} {} {}{part}: {}",
            self.verb(),
            self.collection.resource().kind,
            self.key,
            self.reason
        ))
    }

    /// The revision that the write is conditional on, if any.
    fn base_revision(&self) -> Option<Revision> {
        match &self.body {
            Body::Json(object) => object["metadata"]["resourceVersion"].as_str()?.parse().ok(),
            Body::Protobuf(envelope) => revision_in(envelope),
        }
    }

    /// The field manager, other than ours, that has written to the object last.
    async fn last_other_writer(&self, api: &Api) -> Option<String> {
        let objects: Vec<PartialObjectMeta> = api
            .list(&self.collection.named(&self.key.name))
            .await
            .ok()?;
        let entries = objects
            .into_iter()
            .filter_map(|object| object.metadata.managed_fields)
            .flatten();
        entries
            .filter(|entry| entry.manager.as_deref() != Some(api.agent()))
            .max_by_key(|entry| entry.time.clone())?
            .manager
    }

    fn request(&self, manager: &str) -> Result<http::Request<Bytes>, ApiError> {
        let named = self.verb != Verb::Create || self.subresource.is_some();
        let segments: Vec<_> = named
            .then_some(&*self.key.name)
            .into_iter()
            .chain(self.subresource)
            .collect();
        let url = self
            .collection
            .url(&segments, &[("fieldManager", manager)])?;
        let (method, json_type) = match self.verb {
            Verb::Create => (Method::POST, JSON),
            Verb::Update => (Method::PUT, JSON),
            Verb::Patch => (Method::PATCH, "application/merge-patch+json"),
            Verb::Delete { .. } => (Method::DELETE, JSON),
        };
        let (accept, content) = match &self.body {
            Body::Json(value) => (JSON, (json_type, serde_json::to_vec(value)?.into())),
            Body::Protobuf(bytes) => (
                METADATA_ONLY,
                (proto::MEDIA_TYPE, Bytes::copy_from_slice(bytes)),
            ),
        };
        client::request(method, &url, accept, Some(content))
    }
}

/// The revision that a write has made, if its answer gives one.
fn revision_in(answer: &[u8]) -> Option<Revision> {
    let identity = match proto::unwrap_envelope(answer) {
        Ok(object) => Encoding::Protobuf.identity(object),
        Err(_) => Encoding::Json.identity(answer),
    };
    identity.ok()?.resource_version.parse().ok()
}

/// The right to write, for one reconcile or one subcommand.
pub struct Pass {
    api: Api,
    dry_run: bool,
    term: Leadership,
    recorder: Option<Recorder>,
    pending: Mutex<Vec<PendingWrite>>,
    round: Mutex<Round>,
    /// Its key's writes keep being undone, so it is worth a read to say by whom.
    names_other_writers: bool,
    health: Option<WriteHealth>,
    wrote: AtomicBool,
}

impl Pass {
    pub(crate) fn new(
        api: Api,
        dry_run: bool,
        term: Leadership,
        recorder: Option<Recorder>,
    ) -> Self {
        Self {
            api,
            dry_run,
            term,
            recorder,
            pending: Mutex::default(),
            round: Mutex::default(),
            names_other_writers: false,
            health: None,
            wrote: AtomicBool::new(false),
        }
    }

    pub(crate) fn reporting_to(self, health: WriteHealth) -> Self {
        Self {
            health: Some(health),
            ..self
        }
    }

    pub(crate) fn naming_other_writers(self, names_other_writers: bool) -> Self {
        Self {
            names_other_writers,
            ..self
        }
    }

    /// For a subcommand, which needs no Lease and records no Events.
    pub fn for_command(api: &Api, dry_run: bool) -> Self {
        Self::new(api.clone(), dry_run, Leadership::unelected(), None)
    }

    /// The client, for a consistent read where a cache is not enough.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Whether writes are only logged.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// Carries `write` out. Deleting what has already gone is no error.
    pub async fn write(&self, write: Write) -> Result<(), ApiError> {
        self.write_to(&self.api, write).await
    }

    /// Carries `write` out in another cluster.
    pub async fn write_to(&self, api: &Api, write: Write) -> Result<(), ApiError> {
        self.wrote.store(true, Ordering::Relaxed);
        let count = |result| WRITES.with_label_values(&[write.verb(), result]).inc();
        if self.dry_run {
            count("dry_run");
            info!("would {}", write.describe());
            return Ok(());
        }
        let deleted_uid = if let Verb::Delete { uid } = &write.verb {
            Some(&**uid)
        } else {
            None
        };
        let other_writer = if self.names_other_writers {
            write.last_other_writer(api).await
        } else {
            None
        };
        let pending = api
            .watches()
            .expect(&write.collection, &write.key.name, deleted_uid);
        let attempt = self
            .health
            .as_ref()
            .filter(|_| api.is_same(&self.api))
            .map(WriteHealth::attempt);
        let outcome = self.term.fence(api.call(write.request(api.agent())?)).await;
        if let Some(attempt) = attempt {
            attempt.finish(outcome.as_ref().err());
        }
        let answer = match outcome {
            Ok(answer) => answer,
            Err(error) if deleted_uid.is_some() && error.is_not_found() => return Ok(()),
            Err(error) => {
                count(if error.is_conflict() {
                    "conflict"
                } else {
                    "error"
                });
                debug!("failed to {}: {error}", write.describe());
                return Err(error);
            }
        };
        count("ok");
        if write.routine {
            debug!("{}", write.describe());
        } else {
            info!("{}", write.describe());
        }
        let revision = revision_in(&answer);
        self.pending
            .lock()
            .extend(pending.map(|pending| pending.answered(revision)));
        // A write that changes nothing brings no event, and so starts no loop.
        if revision.is_none() || revision != write.base_revision() {
            self.add_to_round(&write, &answer, other_writer);
        }
        Ok(())
    }

    fn add_to_round(&self, write: &Write, answer: &[u8], other_writer: Option<String>) {
        let mut round = self.round.lock();
        let fingerprint = futility::fingerprint(
            (
                write.verb(),
                &write.collection.resource().plural,
                &write.key,
                write.subresource,
            ),
            &write.body,
        );
        round.fingerprint = Some(round.fingerprint.unwrap_or(0).wrapping_add(fingerprint));
        if write.subresource.is_none()
            && let Some(field) = futility::altered_field(&write.body, answer)
        {
            let kind = &write.collection.resource().kind;
            round.altered = Some(format!(
                "a mutating admission webhook or policy changes metadata.{field} of {kind} {}",
                write.key
            ));
        }
        if self.names_other_writers {
            let who = other_writer.map_or("somebody".to_owned(), |manager| {
                format!("the field manager {manager}")
            });
            round.description = format!("{who} keeps undoing this: {}", write.describe());
        }
    }

    /// Logs `event` and has it recorded, without waiting.
    pub fn record(&self, event: Event) {
        event.log();
        if let Some(recorder) = &self.recorder {
            recorder.send(event, self.term.clone());
        }
    }

    pub(crate) fn wrote(&self) -> bool {
        self.wrote.load(Ordering::Relaxed)
    }

    /// The writes that the watches have yet to report, and what all of the writes were.
    pub(crate) fn finish(self) -> (Vec<PendingWrite>, Round) {
        (self.pending.into_inner(), self.round.into_inner())
    }
}
