//! The client of one cluster: its reads, and the deadline and the metrics of every request.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashSet;
use http::{
    HeaderMap, HeaderValue, Method, Request,
    header::{ACCEPT, CONTENT_TYPE, USER_AGENT, WARNING},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use parking_lot::Mutex;
use prometheus::{HistogramVec, IntCounterVec};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::{
    collection,
    collection::Collection,
    credentials::Credentials,
    error::{ApiError, Refusal},
    failover::{Failover, Servers as _},
    progress::{Revision, Unreadable, Watches},
    retry::Retries,
    server_url::ServerUrl,
    servers::ApiServers,
    streams::ConnectionNumber,
    transport::{Route, Timeouts},
};
use crate::{metrics, proto};

pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";

/// The server gives up on a read after 60 s, and says why.
pub(crate) const READ_DEADLINE: Duration = Duration::from_secs(65);

/// The server gives up on a write after 34 s, admission webhooks included.
const WRITE_DEADLINE: Duration = Duration::from_secs(35);

/// The largest answer that is held in memory at once.
const LARGEST_ANSWER: usize = 256 << 20;

/// One audit for so many other requests keeps the audits under 1 % of the load.
const REQUESTS_PER_AUDIT: u32 = 125;

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Requests to API servers. The code is \"none\" when no answer came.";
    metrics::counter("trimtab_api_requests_total", help, &["verb", "code"])
});

static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "Time until an API server began to answer.";
    metrics::histogram(
        "trimtab_api_request_duration_seconds",
        help,
        &["verb"],
        metrics::SECONDS,
    )
});

/// A client of one cluster. Clones share its connections.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

pub(super) struct Shared {
    failover: Failover<ApiServers>,
    namespace: String,
    /// Requests since the last audit.
    unaudited: AtomicU32,
    is_retrying: AtomicBool,
    agent: String,
    warnings_logged: Mutex<HashSet<HeaderValue>>,
    forbidden: Notify,
    watches: Watches,
}

impl Api {
    /// A client of `servers` with the credentials of `config`. `agent` is also its field manager.
    pub fn new(
        mut config: kube::Config,
        servers: &[ServerUrl],
        agent: &str,
    ) -> anyhow::Result<Self> {
        config.headers.push((
            USER_AGENT,
            format!("{agent}/{}", env!("CARGO_PKG_VERSION")).try_into()?,
        ));
        let timeouts = if servers.len() > 1 {
            Timeouts::SHORT
        } else {
            Timeouts::LONG
        };
        REQUESTS.with_label_values(&["GET", "200"]);
        DURATION.with_label_values(&["GET"]);
        let credentials = Credentials::new(config).map_err(anyhow::Error::msg)?;
        Self::assemble(credentials, servers, timeouts, Route::AsConfigured, agent)
    }

    /// Has the client retry as kubectl does, for a subcommand, which has no queue to do that.
    pub(crate) fn retrying(self) -> Self {
        self.0.is_retrying.store(true, Ordering::Relaxed);
        self
    }

    /// A client of one more server of this cluster, verified against the same CA, for health checks.
    pub fn peer(&self, server: ServerUrl) -> anyhow::Result<Self> {
        // The check is of the address that Pods will dial, and they take no proxy.
        let credentials = self.0.failover.servers.credentials.clone();
        Self::assemble(
            credentials,
            &[server],
            Timeouts::SHORT,
            Route::Direct,
            &self.0.agent,
        )
    }

    /// Names more servers of this cluster, to turn to when none of those that the user has named is ready.
    pub fn add_fallbacks(&self, servers: &[ServerUrl]) -> anyhow::Result<()> {
        let failover = &self.0.failover;
        let known = failover.servers.count();
        let outcome = failover
            .servers
            .add_fallbacks(servers, *failover.active.borrow());
        if failover.servers.count() > known {
            failover.note_new_servers();
        }
        outcome.map_err(|error| anyhow::anyhow!("{error}"))
    }

    fn assemble(
        credentials: Arc<Credentials>,
        servers: &[ServerUrl],
        timeouts: Timeouts,
        route: Route,
        agent: &str,
    ) -> anyhow::Result<Self> {
        let namespace = credentials.config().default_namespace.trim().to_owned();
        let servers = ApiServers::new(credentials, servers, timeouts, route)
            .map_err(|error| anyhow::anyhow!("{error}"))?;
        Ok(Self(Arc::new(Shared {
            failover: Failover::new(servers),
            namespace,
            unaudited: AtomicU32::new(0),
            is_retrying: AtomicBool::new(false),
            agent: agent.to_owned(),
            warnings_logged: Mutex::default(),
            forbidden: Notify::new(),
            watches: Watches::default(),
        })))
    }

    /// The objects that this client's watches have set aside. A plan must not take them for deleted.
    pub fn unreadable(&self) -> Vec<Unreadable> {
        self.0.watches.unreadable()
    }

    pub(crate) fn replace_credentials(&self, config: &kube::Config) -> Result<(), String> {
        self.0.failover.servers.credentials.replace(config)
    }

    /// Whether enough requests have been sent to pay for an audit, which this then counts as made.
    pub(crate) fn afford_audit(&self) -> bool {
        let spend = |count| (count >= REQUESTS_PER_AUDIT).then_some(0);
        self.0
            .unaudited
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend)
            .is_ok()
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The namespace of the kubeconfig's context, or of the Pod.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// Asks the most preferred server's `/readyz`.
    pub async fn probe(&self, deadline: Duration) -> Result<(), ApiError> {
        self.0.failover.servers.probe(0, deadline).await
    }

    /// Reads one object, consistently.
    pub async fn get<T: DeserializeOwned>(
        &self,
        from: &Collection,
        name: &str,
    ) -> Result<Option<T>, ApiError> {
        let body = self.read(from, name, JSON).await?;
        Ok(body.map(|body| serde_json::from_slice(&body)).transpose()?)
    }

    /// Reads one object, consistently, as protobuf.
    pub async fn get_protobuf<T>(
        &self,
        from: &Collection,
        name: &str,
        decode: fn(&[u8]) -> Result<T, proto::Malformed>,
    ) -> Result<Option<T>, ApiError> {
        let body = self.read(from, name, proto::MEDIA_TYPE).await?;
        Ok(body
            .map(|body| decode(proto::unwrap_envelope(&body)?))
            .transpose()?)
    }

    /// Reads a whole collection, consistently. For small ones: a large one goes through a `Source`.
    pub async fn list<T: DeserializeOwned>(&self, from: &Collection) -> Result<Vec<T>, ApiError> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
        }
        let body = self.call(get(&from.selection_url(&[])?, JSON)?).await?;
        Ok(serde_json::from_slice::<List<T>>(&body)?
            .items
            .unwrap_or_default())
    }

    /// Has the server take `object` through admission as if to create it, and store nothing.
    pub async fn try_create(
        &self,
        kind: &Collection,
        object: &serde_json::Value,
    ) -> Result<(), ApiError> {
        let url = kind.url(&[], &[("dryRun", "All")])?;
        let body = (JSON, serde_json::to_vec(object)?.into());
        self.call(request(Method::POST, &url, JSON, Some(body))?)
            .await
            .map(drop)
    }

    /// The same for a merge patch, which is sent as `field_manager`.
    pub async fn try_patch(
        &self,
        kind: &Collection,
        name: &str,
        field_manager: &str,
        patch: &serde_json::Value,
    ) -> Result<(), ApiError> {
        let query = [("dryRun", "All"), ("fieldManager", field_manager)];
        let url = kind.url(&[name], &query)?;
        let body = (MERGE_PATCH, serde_json::to_vec(patch)?.into());
        self.call(request(Method::PATCH, &url, JSON, Some(body))?)
            .await
            .map(drop)
    }

    /// The resources of one API version, such as `apps/v1`; none if the server does not serve it.
    pub async fn discover(&self, api_version: &str) -> Result<Option<APIResourceList>, ApiError> {
        match self
            .call(get(&collection::discovery_url(api_version)?, JSON)?)
            .await
        {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => Ok(Some(serde_json::from_slice(&outcome?)?)),
        }
    }

    /// A JSON document that is no resource, such as `/version`.
    pub async fn document<T: DeserializeOwned>(&self, path: &'static str) -> Result<T, ApiError> {
        Ok(serde_json::from_slice(&self.call(get(path, JSON)?).await?)?)
    }

    /// The revision that a kind has now. `sample` is any small selection of it.
    pub async fn revision_now(&self, sample: &Collection) -> Result<Revision, ApiError> {
        let list: serde_json::Value =
            serde_json::from_slice(&self.call(get(&sample.selection_url(&[])?, JSON)?).await?)?;
        Ok(list["metadata"]["resourceVersion"]
            .as_str()
            .and_then(|text| text.parse().ok())
            .unwrap_or(0))
    }

    /// The revision up to which this client's watch of `kind` has reported; 0 if there is none.
    pub fn revision_seen(&self, kind: &Collection) -> Revision {
        self.0.watches.reached(kind).unwrap_or(0)
    }

    async fn read(
        &self,
        from: &Collection,
        name: &str,
        accept: &'static str,
    ) -> Result<Option<Bytes>, ApiError> {
        match self.call(get(&from.url(&[name], &[])?, accept)?).await {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Sends JSON outside any plan: the Lease, Events, access reviews.
    pub(crate) async fn send_json(
        &self,
        method: Method,
        to: &Collection,
        segments: &[&str],
        body: &serde_json::Value,
    ) -> Result<serde_json::Value, ApiError> {
        let content_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            JSON
        };
        let url = to.url(segments, &[("fieldManager", self.agent())])?;
        let answer = self
            .call(request(
                method,
                &url,
                JSON,
                Some((content_type, body.to_string().into())),
            )?)
            .await?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// Sends a request and reads all of its answer, within one deadline.
    pub(crate) async fn call(&self, request: Request<Bytes>) -> Result<Bytes, ApiError> {
        let is_read = request.method() == Method::GET;
        let deadline = if is_read {
            READ_DEADLINE
        } else {
            WRITE_DEADLINE
        };
        let attempt = || async { collect(self.exchange(&request).await?).await };
        // Boxed, since it would otherwise be most of every reconcile's future.
        Box::pin(self.with_retries(is_read, deadline, attempt)).await
    }

    /// Starts a list or a watch. The caller puts deadlines on the body.
    pub(crate) async fn open(&self, url: &str, accept: &'static str) -> Result<Incoming, ApiError> {
        self.open_on(ConnectionNumber::default(), url, accept).await
    }

    /// As [`Self::open`], on a connection that has a stream reserved for it.
    pub(crate) async fn open_on(
        &self,
        connection: ConnectionNumber,
        url: &str,
        accept: &'static str,
    ) -> Result<Incoming, ApiError> {
        let mut request = get(url, accept)?;
        request.extensions_mut().insert(connection);
        // Boxed, so that an open watch does not keep the room that opening it took.
        Box::pin(self.with_retries(true, READ_DEADLINE, || self.exchange(&request))).await
    }

    /// Each attempt has `deadline`, and one that misses it is the last.
    async fn with_retries<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        is_read: bool,
        deadline: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T, ApiError> {
        let mut retries = if self.0.is_retrying.load(Ordering::Relaxed) {
            Retries::as_kubectl()
        } else {
            Retries::default()
        };
        loop {
            let error = match timeout(deadline, attempt()).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => error,
                Err(_) => return Err(ApiError::timed_out(deadline)),
            };
            if !retries.wait(&error, is_read).await {
                return Err(error);
            }
        }
    }

    async fn exchange(&self, request: &Request<Bytes>) -> Result<Incoming, ApiError> {
        let verb = request.method().as_str();
        let started = Instant::now();
        let failover = &self.0.failover;
        self.0.unaudited.fetch_add(1, Ordering::Relaxed);
        let outcome = failover
            .send(request.method() == Method::GET, |position| {
                failover.servers.send_to(position, request)
            })
            .await;
        let status = outcome.as_ref().map(http::Response::status).ok();
        REQUESTS
            .with_label_values(&[
                verb,
                status.as_ref().map_or("none", http::StatusCode::as_str),
            ])
            .inc();
        DURATION
            .with_label_values(&[verb])
            .observe(started.elapsed().as_secs_f64());
        let (head, body) = outcome?.into_parts();
        self.log_warnings(&head.headers);
        if head.status.is_success() {
            return Ok(body);
        }
        if head.status == http::StatusCode::FORBIDDEN {
            self.0.forbidden.notify_one();
        }
        Err(ApiError::Refused(Refusal::from_response(
            head.status,
            &head.headers,
            &collect(body).await?,
        )))
    }

    fn log_warnings(&self, headers: &HeaderMap) {
        const MOST_DISTINCT: usize = 100;
        for warning in headers.get_all(WARNING) {
            let mut logged = self.0.warnings_logged.lock();
            // A header's value shares its buffer with the whole response, so keep a copy.
            let Ok(copy) = HeaderValue::from_bytes(warning.as_bytes()) else {
                continue;
            };
            if logged.len() < MOST_DISTINCT && logged.insert(copy) {
                let text = String::from_utf8_lossy(warning.as_bytes());
                let text = text.trim_start_matches("299 - ");
                // Using a deprecated API is our choice, and nothing that a user could act on.
                if text.contains("is deprecated in") {
                    tracing::debug!("the API server notes: {text}");
                } else {
                    tracing::warn!("the API server notes: {text}");
                }
            }
        }
    }

    /// The program's name, which is also its field manager.
    pub fn agent(&self) -> &str {
        &self.0.agent
    }

    pub(crate) fn watches(&self) -> &Watches {
        &self.0.watches
    }

    /// Wakes after a request was forbidden.
    pub(crate) async fn forbidden(&self) {
        self.0.forbidden.notified().await;
    }

    /// Signals each change of server, upon which a watch moves too.
    pub fn server_changes(&self) -> watch::Receiver<usize> {
        self.0.failover.active.subscribe()
    }

    pub(crate) async fn find_ready_server(&self) -> Result<(), Vec<(String, ApiError)>> {
        self.0.failover.find_ready(Duration::from_secs(5)).await
    }

    pub(crate) async fn supervise(&self) {
        self.0.failover.supervise().await;
    }
}

pub(super) fn get(url: &str, accept: &'static str) -> Result<Request<Bytes>, ApiError> {
    request(Method::GET, url, accept, None)
}

pub(crate) fn request(
    method: Method,
    url: &str,
    accept: &'static str,
    content: Option<(&'static str, Bytes)>,
) -> Result<Request<Bytes>, ApiError> {
    let builder = Request::builder()
        .method(method)
        .uri(url)
        .header(ACCEPT, accept);
    let request = match content {
        Some((content_type, body)) => builder.header(CONTENT_TYPE, content_type).body(body),
        None => builder.body(Bytes::new()),
    };
    request.map_err(|error| ApiError::Invalid(error.to_string()))
}

pub(super) async fn collect(body: Incoming) -> Result<Bytes, ApiError> {
    let body = Limited::new(body, LARGEST_ANSWER).collect().await;
    Ok(body
        .map_err(|error| ApiError::interrupted(&*error))?
        .to_bytes())
}
