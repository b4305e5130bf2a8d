//! List, then watch, for ever.
//!
//! This yields kube-runtime's [`Event`]s but is not its `watcher`, which reads only JSON, holds a page
//! of whole objects, hides how far it has got, and cannot be moved to another server.

mod progress;
mod wire;

use std::{io, sync::LazyLock, time::Duration};

use futures::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
pub use kube::runtime::watcher::Event;
use prometheus::IntCounterVec;
use serde::de::DeserializeOwned;
use tokio::{
    io::AsyncBufRead,
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::io::StreamReader;
use tracing::{debug, warn};

pub use self::progress::Revision;
use self::{progress::Progress, wire::Frame};
pub(crate) use self::{
    progress::{Echo, Watches},
    wire::Encoding,
};
use crate::{Api, ApiError, Collection, metrics, proto::Malformed, text::one_line};

const PAGE_SIZE: &str = "500";
/// For a whole unpaged list. A dead connection is noticed far sooner, by its pings.
const LIST_DEADLINE: Duration = Duration::from_mins(10);
/// How long a watch that worked may fail to reconnect before its cache counts as stale.
const STALE_AFTER: Duration = Duration::from_secs(15);

/// How long a watch must stay open before an earlier problem counts as over.
const PROVEN_AFTER: Duration = Duration::from_millis(250);

static RESTARTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Watches that were cut short: by an error, by a change of server, or because history had expired.";
    metrics::counter("trimtab_watch_restarts_total", help, &["resource", "cause"])
});

type Decoder<T> = Box<dyn Fn(&[u8]) -> Result<T, ApiError> + Send + Sync>;

/// A collection, and how to turn its objects into `T`.
pub struct Source<T> {
    collection: Collection,
    encoding: Encoding,
    decode: Decoder<T>,
    from_server_cache: bool,
    optional: bool,
    advice_if_missing: Option<&'static str>,
}

/// How a watch is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchStatus {
    /// The first list is complete.
    pub synced: bool,
    /// Why the cache is not being filled or kept current.
    pub problem: Option<String>,
}

enum Position {
    /// A list is needed, no older than this revision; a consistent one if there is none.
    Unlisted(Option<String>),
    At(String),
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

    /// Lists from the API server's memory, which spares etcd but may start a little in the past.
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
        self.list_since(api, None, &mut handle).await.map(drop)
    }

    /// Keeps `handle` informed for ever. After any failure it resumes where it was, and lists again only
    /// when the server no longer has that part of history.
    pub(crate) async fn run(
        &self,
        api: &Api,
        status: &watch::Sender<WatchStatus>,
        mut handle: impl FnMut(Event<T>),
    ) {
        let progress = api.watches().register(self.collection.clone());
        let [errors, moves, expiries] = ["error", "failover", "expired"]
            .map(|cause| RESTARTS.with_label_values(&[&*self.collection.resource().plural, cause]));
        let mut position = Position::Unlisted(self.from_server_cache.then(|| "0".into()));
        let mut server_changes = api.server_changes();
        let mut backoff = Backoff::default();
        loop {
            server_changes.mark_unchanged();
            let (started, listing) = (Instant::now(), matches!(position, Position::Unlisted(_)));
            let outcome = tokio::select! {
                outcome = self.step(api, &mut position, &progress, status, &mut handle) => outcome,
                // A list goes on where it is: it may be nearly done, and fails by itself on a dead server.
                _ = server_changes.changed(), if !listing => {
                    moves.inc();
                    continue;
                }
            };
            if !listing && started.elapsed() > Duration::from_secs(5) {
                backoff = Backoff::default();
            }
            let pause = match (outcome, &position) {
                (Ok(()), _) if listing => continue,
                (Ok(()), _) => backoff.next(None),
                (Err(error), Position::At(revision)) if error.code() == Some(410) => {
                    expiries.inc();
                    debug!("listing {} again: {error}", self.collection);
                    position = Position::Unlisted(self.from_server_cache.then(|| revision.clone()));
                    backoff.next(None)
                }
                (Err(error), _) if self.optional && error.is_not_found() => {
                    [Event::Init, Event::InitDone]
                        .into_iter()
                        .for_each(&mut handle);
                    position = Position::Unlisted(None);
                    status.send_replace(WatchStatus {
                        synced: true,
                        problem: None,
                    });
                    backoff.next(Some(&error))
                }
                (Err(error), _) => {
                    errors.inc();
                    self.report(status, &error, listing, backoff.failing_for());
                    backoff.next(Some(&error))
                }
            };
            let _ = timeout(pause, server_changes.changed()).await;
        }
    }

    async fn step(
        &self,
        api: &Api,
        position: &mut Position,
        progress: &Progress,
        status: &watch::Sender<WatchStatus>,
        handle: &mut impl FnMut(Event<T>),
    ) -> Result<(), ApiError> {
        match position {
            Position::Unlisted(since) => {
                let outcome = self.list_since(api, since.as_deref(), handle).await;
                // 504: this server's memory has not got as far as we had. etcd has.
                if outcome
                    .as_ref()
                    .is_err_and(|error| matches!(error.code(), Some(410 | 504)))
                {
                    *since = None;
                }
                let revision = outcome?;
                progress.relisted(&revision);
                *position = Position::At(revision);
                status.send_modify(|status| status.synced = true);
                Ok(())
            }
            Position::At(revision) => {
                // Spread out, so that the watches of many processes do not all reopen together.
                let seconds = fastrand::u64(240..480);
                let lifetime = seconds.to_string();
                let query = [
                    ("watch", "true"),
                    ("allowWatchBookmarks", "true"),
                    ("resourceVersion", revision),
                    ("timeoutSeconds", &lifetime),
                ];
                let body = api
                    .open(
                        &self.collection.selection_url(&query)?,
                        self.encoding.media_type(),
                    )
                    .await?;
                let deadline = Duration::from_secs(seconds + 10);
                let following = async {
                    // A server may accept every watch and then send what cannot be read. To call
                    // that recovered each time would hide the problem.
                    let mut events = std::pin::pin!(self.follow(body, revision, progress, handle));
                    if let Ok(outcome) = timeout(PROVEN_AFTER, &mut events).await {
                        return outcome;
                    }
                    status.send_if_modified(|status| status.problem.take().is_some());
                    events.await
                };
                timeout(deadline, following)
                    .await
                    .map_err(|_| ApiError::timed_out(deadline))?
            }
        }
    }

    async fn list_since(
        &self,
        api: &Api,
        since: Option<&str>,
        handle: &mut impl FnMut(Event<T>),
    ) -> Result<String, ApiError> {
        handle(Event::Init);
        let mut next_page = String::new();
        loop {
            let query = match since {
                Some(revision) => [
                    ("resourceVersion", revision),
                    ("resourceVersionMatch", "NotOlderThan"),
                ],
                None => [("limit", PAGE_SIZE), ("continue", &next_page)],
            };
            let body = api
                .open(
                    &self.collection.selection_url(&query)?,
                    self.encoding.media_type(),
                )
                .await?;
            let mut body = reader(body);
            let page = self.encoding.read_page(&mut body, |item| {
                self.decode_or_warn(item)
                    .into_iter()
                    .for_each(|object| handle(Event::InitApply(object)));
            });
            let end = timeout(LIST_DEADLINE, page)
                .await
                .map_err(|_| ApiError::timed_out(LIST_DEADLINE))??;
            if end.r#continue.is_empty() {
                handle(Event::InitDone);
                return Ok(end.resource_version);
            }
            next_page = end.r#continue;
        }
    }

    async fn follow(
        &self,
        body: Incoming,
        revision: &mut String,
        progress: &Progress,
        handle: &mut impl FnMut(Event<T>),
    ) -> Result<(), ApiError> {
        let (mut body, mut buffer) = (reader(body), Vec::new());
        while let Some(frame) = self.encoding.next_frame(&mut body, &mut buffer).await? {
            let (Frame::Changed(object) | Frame::Deleted(object) | Frame::Bookmark(object)) = frame;
            let identity = self.encoding.identity(object)?;
            if identity.resource_version.is_empty() {
                return Err(ApiError::Unreadable(
                    "a watch event has no resourceVersion".into(),
                ));
            }
            let mut deleted_uid = None;
            match frame {
                Frame::Changed(_) => {
                    self.decode_or_warn(object)
                        .into_iter()
                        .for_each(|it| handle(Event::Apply(it)));
                }
                Frame::Deleted(_) => {
                    // An earlier, readable state of it may be cached, which only a list can now remove.
                    handle(Event::Delete(
                        self.decode_or_warn(object).ok_or_else(list_again)?,
                    ));
                    deleted_uid = Some(&*identity.uid);
                }
                Frame::Bookmark(_) => {}
            }
            (*identity.resource_version).clone_into(revision);
            progress.advance(revision, deleted_uid);
        }
        Ok(())
    }

    fn decode_or_warn(&self, object: &[u8]) -> Option<T> {
        let complain = |error: &ApiError| {
            let identity = self.encoding.identity(object).unwrap_or_default();
            let key = crate::Key::new(&identity.namespace, &identity.name);
            warn!(
                "{}",
                one_line(&format!(
                    "skipping {} {key}: {error}",
                    self.collection.resource().kind
                ))
            );
        };
        (self.decode)(object).inspect_err(complain).ok()
    }

    fn report(
        &self,
        status: &watch::Sender<WatchStatus>,
        error: &ApiError,
        listing: bool,
        failing_for: Duration,
    ) {
        let verb = if listing { "list" } else { "watch" };
        let problem = if error.is_not_found() {
            format!(
                "cannot {verb} {kind}: the CRD or API {kind} is not installed, or does not serve {}. {}",
                self.collection.resource().version,
                self.advice_if_missing.unwrap_or("Install it"),
                kind = self.collection,
            )
        } else {
            format!("cannot {verb} {}: {error}", self.collection)
        };
        let is_serious = matches!(error.code(), Some(401 | 403 | 404)) || failing_for > STALE_AFTER;
        if !is_serious && status.borrow().synced {
            debug!("{problem}");
        } else if status.borrow().problem.as_ref() != Some(&problem) {
            warn!("{problem}");
            status.send_modify(|status| status.problem = Some(problem));
        }
    }
}

fn list_again() -> ApiError {
    ApiError::Refused(crate::client::Refusal {
        code: 410,
        message: "unreadable deletion".into(),
        ..Default::default()
    })
}

fn reader(body: Incoming) -> impl AsyncBufRead + Unpin {
    StreamReader::new(body.into_data_stream().map_err(io::Error::other))
}

/// Pauses between attempts that ended soon.
#[derive(Default)]
struct Backoff {
    attempts: u32,
    since: Option<Instant>,
}

impl Backoff {
    fn failing_for(&self) -> Duration {
        self.since.map(|since| since.elapsed()).unwrap_or_default()
    }

    fn next(&mut self, error: Option<&ApiError>) -> Duration {
        self.since.get_or_insert_with(Instant::now);
        // Knocking at a closed port costs the server nothing, so come back soon.
        let unreachable = matches!(error, Some(ApiError::Unreachable(_)));
        let longest = Duration::from_secs(if unreachable { 1 } else { 4 });
        let pause = (Duration::from_millis(20) * (1 << self.attempts.min(10))).min(longest);
        self.attempts = self.attempts.saturating_add(1);
        pause
            .mul_f64(1.0 - fastrand::f64() / 4.0)
            .max(error.and_then(ApiError::retry_after).unwrap_or_default())
    }
}
