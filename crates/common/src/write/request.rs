//! One planned change, and the HTTP request that makes it.

use bytes::Bytes;
use http::Method;
use kube::core::PartialObjectMeta;
use serde_json::{Value, json};

use crate::{
    Api, ApiError, Collection, Key, client,
    client::JSON,
    proto,
    text::one_line,
    watch::{Encoding, Revision},
};

/// The answer to a protobuf write is wanted only for its revision, so ask for the metadata alone.
const METADATA_ONLY: &str =
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// One conditional change to one object, and the reason for it.
#[derive(Debug)]
pub struct Write {
    pub(super) collection: Collection,
    pub(super) key: Key,
    pub(super) verb: Verb,
    pub(super) subresource: Option<&'static str>,
    pub(super) body: Body,
    pub(super) reason: String,
    pub(super) routine: bool,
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
pub(crate) enum Verb {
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

    pub(super) fn new(
        kind: &Collection,
        key: &Key,
        verb: Verb,
        body: Body,
        reason: String,
    ) -> Self {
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

    pub(super) fn verb(&self) -> &'static str {
        match self.verb {
            Verb::Create => "create",
            Verb::Update => "update",
            Verb::Patch => "patch",
            Verb::Delete { .. } => "delete",
        }
    }

    pub(super) fn describe(&self) -> String {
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
    pub(super) fn base_revision(&self) -> Option<Revision> {
        match &self.body {
            Body::Json(object) => object["metadata"]["resourceVersion"].as_str()?.parse().ok(),
            Body::Protobuf(envelope) => revision_in(envelope),
        }
    }

    /// The field manager, other than ours, that has written to the object last.
    pub(super) async fn last_other_writer(&self, api: &Api) -> Option<String> {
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

    pub(super) fn request(&self, manager: &str) -> Result<http::Request<Bytes>, ApiError> {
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
            Verb::Patch => (Method::PATCH, client::MERGE_PATCH),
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
pub(crate) fn revision_in(answer: &[u8]) -> Option<Revision> {
    let identity = match proto::unwrap_envelope(answer) {
        Ok(object) => Encoding::Protobuf.identity(object),
        Err(_) => Encoding::Json.identity(answer),
    };
    identity.ok()?.resource_version.parse().ok()
}
