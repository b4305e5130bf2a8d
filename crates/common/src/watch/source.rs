//! What is listed or watched, and how its objects are read.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use bytes::Bytes;
use futures::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use tokio::{io::AsyncBufRead, time::timeout};
use tokio_util::io::StreamReader;
use tracing::warn;

use super::{Encoding, Event, Unreadable};
use crate::{Api, ApiError, Collection, Key, log, proto::Malformed, text::one_line};

const PAGE_SIZE: &str = "500";
/// Such a page is held whole, and the allocator seldom gives that memory back.
const JSON_PAGE_SIZE: &str = "100";
/// For a page, or a whole list from the server's memory. A dead connection is noticed far sooner, by its pings.
const LIST_DEADLINE: Duration = Duration::from_mins(10);
const SMALL_CHUNK: usize = 2048;

type Decoder<T> = Box<dyn Fn(&[u8]) -> Result<T, ApiError> + Send + Sync>;

/// A collection, and how to turn its objects into `T`.
pub struct Source<T> {
    collection: Collection,
    pub(super) encoding: Encoding,
    decode: Decoder<T>,
    pub(super) from_server_cache: bool,
    pub(super) optional: bool,
    pub(super) advice_if_missing: Option<&'static str>,
}

impl<T: 'static> Source<T> {
    /// Objects read as protobuf, which the server has for built-in kinds.
    pub fn protobuf(
        collection: Collection,
        decode: impl Fn(&[u8]) -> Result<T, Malformed> + Send + Sync + 'static,
    ) -> Self {
        let decode: Decoder<T> = Box::new(move |object| Ok(decode(object)?));
        Self {
            collection,
            encoding: Encoding::Protobuf,
            decode,
            from_server_cache: false,
            optional: false,
            advice_if_missing: None,
        }
    }

    /// Objects read as JSON into `J`, of which `keep` keeps what is needed.
    pub fn json<J: DeserializeOwned>(
        collection: Collection,
        keep: impl Fn(J) -> T + Send + Sync + 'static,
    ) -> Self {
        Self::try_json(collection, move |object| Ok(keep(object)))
    }

    /// As [`Self::json`], where `keep` may find an object unreadable.
    pub fn try_json<J: DeserializeOwned>(
        collection: Collection,
        keep: impl Fn(J) -> serde_json::Result<T> + Send + Sync + 'static,
    ) -> Self {
        let decode: Decoder<T> = Box::new(move |object| Ok(keep(serde_json::from_slice(object)?)?));
        Self {
            collection,
            encoding: Encoding::Json,
            decode,
            from_server_cache: false,
            optional: false,
            advice_if_missing: None,
        }
    }

    /// Whole objects, less their managedFields.
    pub fn objects(collection: Collection) -> Self
    where
        T: kube::Resource + DeserializeOwned,
    {
        Self::json(collection, |mut object: T| {
            object.meta_mut().managed_fields = None;
            object
        })
    }

    /// When its history has expired, lists again from the API server's memory, which spares etcd but may be a
    /// little in the past. The first list is always consistent, since only such a list comes in pages.
    pub fn allow_stale_start(self) -> Self {
        Self {
            from_server_cache: true,
            ..self
        }
    }

    /// Takes a kind whose CRD is not installed to have no objects, until it is.
    pub fn optional(self) -> Self {
        Self {
            optional: true,
            ..self
        }
    }

    /// Says how to install the kind's CRD, for the problem that is reported while it is missing.
    pub fn if_missing(self, advice: &'static str) -> Self {
        Self {
            advice_if_missing: Some(advice),
            ..self
        }
    }

    /// What is watched.
    pub fn collection(&self) -> &Collection {
        &self.collection
    }

    /// Lists once, consistently: `Init`, an `InitApply` for each object, `InitDone`.
    pub async fn list(&self, api: &Api, mut handle: impl FnMut(Event<T>)) -> Result<(), ApiError> {
        handle(Event::Init);
        let each = |item: &[u8]| {
            if let Ok(object) = self.decode(item) {
                handle(Event::InitApply(object));
            }
        };
        match self.read_list(api, None, each).await {
            Err(error) if self.optional && error.is_not_found() => {}
            // The server checks rights first, and so refuses even a kind that it does not have.
            Err(error) if self.optional && error.code() == Some(403) => {
                if self.is_served(api).await? {
                    return Err(error);
                }
            }
            outcome => drop(outcome?),
        }
        handle(Event::InitDone);
        Ok(())
    }

    async fn is_served(&self, api: &Api) -> Result<bool, ApiError> {
        let kind = self.collection.resource();
        let served = api.discover(&kind.api_version).await?;
        Ok(served.is_some_and(|list| list.resources.iter().any(|it| it.name == kind.plural)))
    }

    /// Hands each item to `each`, and returns the list's revision.
    pub(super) async fn read_list(
        &self,
        api: &Api,
        since: Option<&str>,
        mut each: impl FnMut(&[u8]),
    ) -> Result<String, ApiError> {
        let page_size = match self.encoding {
            Encoding::Protobuf => PAGE_SIZE,
            Encoding::Json => JSON_PAGE_SIZE,
        };
        let mut next_page = String::new();
        loop {
            let query = match since {
                Some(revision) => [
                    ("resourceVersion", revision),
                    ("resourceVersionMatch", "NotOlderThan"),
                ],
                None => [("limit", page_size), ("continue", &next_page)],
            };
            let body = api
                .open(
                    &self.collection.selection_url(&query)?,
                    self.encoding.media_type(),
                )
                .await?;
            let mut body = reader(body);
            let page = self.encoding.read_page(&mut body, &mut each);
            let end = timeout(LIST_DEADLINE, page)
                .await
                .map_err(|_| ApiError::timed_out(LIST_DEADLINE))??;
            if end.r#continue.is_empty() {
                return Ok(end.resource_version);
            }
            next_page = end.r#continue;
        }
    }

    /// Decodes `object` and lets a panic through, for `fuzz/`.
    pub fn fuzz(&self, object: &[u8]) {
        let _ = (self.decode)(object);
    }

    /// Logs an object that cannot be read.
    pub(super) fn decode(&self, object: &[u8]) -> Result<T, Box<Unreadable>> {
        let cause = match catch_unwind(AssertUnwindSafe(|| (self.decode)(object))) {
            Ok(Ok(decoded)) => return Ok(decoded),
            Ok(Err(ApiError::Unreadable(cause))) => cause,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "reading it has made Trimtab panic".to_owned(),
        };
        let identity = self.encoding.identity(object).unwrap_or_default();
        let key = Key::new(&identity.namespace, &identity.name);
        let line = one_line(&format!(
            "skipping {} {key}, and leaving what depends on it as it is: {cause}",
            self.collection.resource().kind
        ));
        if let Some(count) = log::admit(&line) {
            warn!("{line}{count}");
        }
        Err(Box::new(Unreadable {
            kind: self.collection.clone(),
            metadata: self.encoding.metadata(object),
            key,
            cause,
        }))
    }
}

pub(super) fn reader(body: Incoming) -> impl AsyncBufRead + Unpin {
    // A chunk shares the connection's whole read buffer, and the reader keeps the last one while a watch is quiet.
    let detach = |chunk: Bytes| match chunk.len() {
        ..=SMALL_CHUNK => Bytes::copy_from_slice(&chunk),
        _ => chunk,
    };
    StreamReader::new(
        body.into_data_stream()
            .map_ok(detach)
            .map_err(io::Error::other),
    )
}
