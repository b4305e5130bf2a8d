//! The only way by which a plan changes a cluster: conditional, fenced by the Lease, counted and logged.

use std::sync::{
    LazyLock,
    atomic::{AtomicBool, Ordering},
};

use bytes::Bytes;
use http::Method;
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use serde_json::{Value, json};
use tracing::{debug, info};

use crate::{
    Api, ApiError, Collection, Key,
    client::{self, JSON},
    events::{Event, Recorder},
    leader::Term,
    metrics, proto,
    text::one_line,
    watch::{Echo, Encoding, Revision},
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
    term: Term,
    recorder: Option<Recorder>,
    echoes: Mutex<Vec<Echo>>,
    wrote: AtomicBool,
}

impl Pass {
    pub(crate) fn new(api: Api, dry_run: bool, term: Term, recorder: Option<Recorder>) -> Self {
        Self {
            api,
            dry_run,
            term,
            recorder,
            echoes: Mutex::default(),
            wrote: AtomicBool::new(false),
        }
    }

    /// For a subcommand, which needs no Lease and records no Events.
    pub fn for_command(api: &Api, dry_run: bool) -> Self {
        Self::new(api.clone(), dry_run, Term::unelected(), None)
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
        let echo = api
            .watches()
            .expect(&write.collection, &write.key.name, deleted_uid);
        let revision = match self.term.fence(api.call(write.request(api.agent())?)).await {
            Ok(answer) => revision_in(&answer),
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
        self.echoes
            .lock()
            .extend(echo.map(|echo| echo.answered(revision)));
        Ok(())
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

    pub(crate) fn into_echoes(self) -> Vec<Echo> {
        self.echoes.into_inner()
    }
}
