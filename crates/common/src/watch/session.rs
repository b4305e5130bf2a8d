//! The requests of one watch, and the way from their answers to the cache.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use hyper::body::Incoming;
use prometheus::{IntCounterVec, IntGaugeVec};
use tokio::{sync::watch, time::Instant};
use tracing::{debug, warn};

use super::{
    Event, Liveness, Source, Unreadable, WatchStatus,
    audit::{AuditQuery, AuditResult},
    driver,
    driver::{Interruption, Interruptions, Server, Tracker},
    source::reader,
    state::{Restart, WatchState},
    wire::{Change, Frame, Identity},
};
use crate::{
    Api, ApiError, Key,
    client::{Refusal, progress::Progress, streams::ConnectionNumber},
    log, metrics,
};

static RESTARTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Watches that were cut short, by cause: error, failover, expired (the history has gone) or rewound (revisions went back).";
    metrics::counter("trimtab_watch_restarts_total", help, &["resource", "cause"])
});
static AUDITS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter(
        "trimtab_cache_audits_total",
        "Comparisons of a sample of a cache with the API server.",
        &["resource"],
    )
});
static REPAIRS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    metrics::counter(
        "trimtab_cache_repairs_total",
        "Caches that were listed again because they differed from the API server.",
        &["resource"],
    )
});
static UNREADABLE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    metrics::gauge(
        "trimtab_unreadable_objects",
        "Objects that are set aside because they cannot be read. The log names them.",
        &["resource"],
    )
});

struct Session<'a, T, H> {
    source: &'a Source<T>,
    api: &'a Api,
    progress: Arc<Progress>,
    connection: ConnectionNumber,
    handle: H,
}

struct InterruptionSignals {
    server: watch::Receiver<usize>,
    recheck_requests: watch::Receiver<()>,
    rewinds: watch::Receiver<()>,
}

/// Keeps `handle` informed for ever. After any failure it resumes where it was, and lists again only when the
/// server no longer has that part of history, or has another.
pub(crate) async fn run<T: 'static>(
    source: &Source<T>,
    api: &Api,
    liveness: Liveness,
    status: &watch::Sender<WatchStatus>,
    handle: impl FnMut(Event<T>),
) {
    let resource = &*source.collection().resource().plural;
    for cause in ["error", "failover", "expired", "rewound"] {
        RESTARTS.with_label_values(&[resource, cause]);
    }
    AUDITS.with_label_values(&[resource]);
    REPAIRS.with_label_values(&[resource]);
    let watches = api.watches();
    let progress = watches.register(
        source.collection().clone(),
        UNREADABLE.with_label_values(&[resource]),
    );
    let mut interruptions = InterruptionSignals {
        server: api.server_changes(),
        recheck_requests: watches.recheck_requests.subscribe(),
        rewinds: watches.rewinds.subscribe(),
    };
    let reservation = source
        .collection()
        .name()
        .map(|_| watches.streams.reserve());
    let state = WatchState::new(
        source.collection().to_string(),
        liveness,
        source.from_server_cache,
        Instant::now(),
    );
    driver::drive(
        &mut Session {
            source,
            api,
            progress,
            connection: reservation
                .as_ref()
                .map(|it| it.connection)
                .unwrap_or_default(),
            handle,
        },
        &mut interruptions,
        &Tracker::new(state, status),
    )
    .await;
}

/// Watches for a subcommand, which has no `Process` to do that or to move between servers. Never returns.
pub async fn follow<T: 'static>(
    source: &Source<T>,
    api: &Api,
    status: &watch::Sender<WatchStatus>,
    handle: impl FnMut(Event<T>),
) {
    tokio::join!(
        run(source, api, Liveness::Heartbeat, status, handle),
        api.supervise()
    );
}

impl Interruptions for InterruptionSignals {
    async fn next(&mut self) -> Interruption {
        tokio::select! {
            biased;
            _ = self.rewinds.changed() => Interruption::Rewound,
            _ = self.server.changed() => Interruption::ServerChanged,
            _ = self.recheck_requests.changed() => Interruption::RecheckRequested,
        }
    }
}

impl<T: 'static, H: FnMut(Event<T>)> Session<'_, T, H> {
    fn take_in(&mut self, frame: &Frame, identity: &Identity) -> Result<(), ApiError> {
        let key = || Key::new(&identity.namespace, &identity.name);
        match (frame.change, self.source.decode(frame.object)) {
            (Some(Change::Deleted), Ok(object)) => (self.handle)(Event::Delete(object)),
            // An earlier, readable state of it may be cached, which only a list can now remove.
            (Some(Change::Deleted), Err(_)) => {
                return Err(ApiError::Refused(Refusal {
                    code: 410,
                    message: "unreadable deletion".into(),
                    ..Refusal::default()
                }));
            }
            (_, Ok(object)) => (self.handle)(Event::Apply(object)),
            (_, Err(unreadable)) => {
                self.progress.set_aside(key(), *unreadable);
                return Ok(());
            }
        }
        self.progress.take_back(key);
        Ok(())
    }
}

impl<T: 'static, H: FnMut(Event<T>)> Server for Session<'_, T, H> {
    type Stream = Incoming;

    async fn list(
        &mut self,
        since: Option<&str>,
        tracker: &Tracker<'_>,
    ) -> Result<Option<String>, ApiError> {
        let Self {
            source,
            progress,
            handle,
            ..
        } = self;
        let _turn = match source.collection().name() {
            Some(_) => self.api.watches().streams.turn_to_list().await,
            None => None,
        };
        let mut unreadable = BTreeMap::<Key, Unreadable>::new();
        handle(Event::Init);
        let each = |item: &[u8]| {
            let identity = source.encoding.identity(item).unwrap_or_default();
            match source.decode(item) {
                Ok(object) => handle(Event::InitApply(object)),
                Err(object) => {
                    _ = unreadable.insert(Key::new(&identity.namespace, &identity.name), *object);
                }
            }
            tracker.saw(&identity, Some(Change::Listed));
        };
        // Boxed, so that a watch does not keep the room that its list took.
        let revision = match Box::pin(source.read_list(self.api, since, each)).await {
            Err(error) if source.optional && error.is_not_found() => None,
            outcome => Some(outcome?),
        };
        // Before the cache drops them, so that nothing takes them for deleted.
        progress.replace_set_aside(unreadable);
        handle(Event::InitDone);
        progress.relisted(revision.as_deref().unwrap_or("0"));
        Ok(revision)
    }

    async fn ask(&mut self, query: &AuditQuery) -> Result<AuditResult, ApiError> {
        let all = self.source.collection();
        let (url, name) = match query {
            AuditQuery::Object(it) => (
                all.within(&it.namespace)
                    .named(&it.name)
                    .selection_url(&[])?,
                Some(&*it.name),
            ),
            // With a selector the server would go through every object, and give no count.
            AuditQuery::Count if all.is_filtered() => (
                all.named("trimtab-audit").selection_url(&[])?,
                Some("trimtab-audit"),
            ),
            AuditQuery::Count => (all.selection_url(&[("limit", "1")])?, None),
        };
        let encoding = self.source.encoding;
        let mut answer = AuditResult::default();
        let mut items = 0;
        let mut body = reader(self.api.open(&url, encoding.media_type()).await?);
        let each = |item: &[u8]| {
            items += 1;
            if let Ok(identity) = encoding.identity(item)
                && Some(&*identity.name) == name
            {
                answer.object = Some(identity.resource_version.parse().unwrap_or(0));
            }
        };
        let end = encoding.read_page(&mut body, each).await?;
        AUDITS.with_label_values(&[&all.resource().plural]).inc();
        answer.revision = end.resource_version.parse().ok();
        if name.is_none() {
            answer.count = if end.r#continue.is_empty() {
                Some(items)
            } else {
                end.remaining_item_count.map(|more| items + more)
            };
        }
        Ok(answer)
    }

    async fn open(&mut self, revision: &str, lifetime: Duration) -> Result<Incoming, ApiError> {
        let seconds = lifetime.as_secs().to_string();
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", revision),
            ("timeoutSeconds", &seconds),
        ];
        self.api
            .open_on(
                self.connection,
                &self.source.collection().selection_url(&query)?,
                self.source.encoding.media_type(),
            )
            .await
    }

    async fn follow(&mut self, stream: Incoming, tracker: &Tracker<'_>) -> Result<(), ApiError> {
        let encoding = self.source.encoding;
        let mut body = reader(stream);
        let mut buffer = Vec::new();
        while let Some(frame) = encoding.next_frame(&mut body, &mut buffer).await? {
            let identity = encoding.identity(frame.object)?;
            if identity.resource_version.is_empty() {
                return Err(ApiError::Unreadable(
                    "a watch event has no resourceVersion".into(),
                ));
            }
            if frame.change.is_some() {
                self.take_in(&frame, &identity)?;
            }
            tracker.saw(&identity, frame.change);
            let deleted_uid = (frame.change == Some(Change::Deleted)).then_some(&*identity.uid);
            self.progress
                .advance(&identity.resource_version, deleted_uid);
        }
        Ok(())
    }

    fn afford_audit(&self) -> bool {
        self.api.afford_audit()
    }

    fn restarted(&mut self, cause: &Restart) {
        let kind = self.source.collection();
        let resource = &*kind.resource().plural;
        let label = match cause {
            Restart::Error => "error",
            Restart::Failover => "failover",
            Restart::Expired => "expired",
            Restart::Rewound => {
                self.api.watches().rewind(&kind.to_string());
                "rewound"
            }
            Restart::Drift(what) => {
                REPAIRS.with_label_values(&[resource]).inc();
                if let Some(count) = log::admit(&format!("drift of {kind}")) {
                    warn!(
                        "listing {kind} again: {} differs from the API server's, and no event has said so{count}",
                        crate::text::one_line(what)
                    );
                }
                return;
            }
        };
        debug!("the watch of {kind} starts again: {label}");
        RESTARTS.with_label_values(&[resource, label]).inc();
    }

    fn advice(&self) -> Option<String> {
        let kind = self.source.collection();
        let advice = self.source.advice_if_missing.unwrap_or("Install it");
        Some(format!(
            "the CRD or API {kind} is not installed, or does not serve {}. {advice}",
            kind.resource().version
        ))
    }
}
