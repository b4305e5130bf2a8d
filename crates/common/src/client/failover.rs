//! Chooses among the API servers: the most preferred one that answers.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::FuturesOrdered};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use kube::Config;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior},
};
use tower::{BoxError, ServiceExt};
use tracing::{debug, warn};

use super::{
    ApiError, Refusal, ServerUrl,
    transport::{self, Patience, Transport},
};
use crate::{
    metrics::{self, IntCounter},
    text::one_line,
};

const PROBE_PERIOD: Duration = Duration::from_millis(500);
const PROBE_DEADLINE: Duration = Duration::from_millis(1500);
/// Probes in a row that a preferred server must pass before we go back to it.
const PASSES_TO_RETURN: u32 = 6;
/// When servers race to take over, each place in the order of preference is worth this much.
const HEAD_START: Duration = Duration::from_millis(100);

static FAILOVERS: LazyLock<IntCounter> = LazyLock::new(|| {
    metrics::plain_counter(
        "trimtab_api_failovers_total",
        "Changes of API server, returns included.",
    )
});

pub(super) struct Failover {
    pub config: Config,
    patience: Patience,
    servers: Vec<Server>,
    /// The position of the server in use.
    pub active: watch::Sender<usize>,
}

struct Server {
    url: ServerUrl,
    transport: Mutex<(Transport, Instant)>,
}

impl Failover {
    pub fn new(config: Config, urls: &[ServerUrl], patience: Patience) -> Result<Self, BoxError> {
        LazyLock::force(&FAILOVERS);
        let server = |url: &ServerUrl| {
            let transport = Mutex::new((transport::build(&config, url, patience)?, Instant::now()));
            Ok(Server {
                url: url.clone(),
                transport,
            })
        };
        let servers = urls
            .iter()
            .map(server)
            .collect::<Result<Vec<_>, BoxError>>()?;
        if servers.is_empty() {
            return Err("no API server is named".into());
        }
        Ok(Self {
            config,
            patience,
            servers,
            active: watch::Sender::new(0),
        })
    }

    /// Sends `request` to the server in use, and on to the next one only where that cannot repeat a write.
    pub async fn send(&self, request: &Request<Bytes>) -> Result<Response<Incoming>, ApiError> {
        let mut untried = self.servers.len();
        loop {
            let mut changes = self.active.subscribe();
            let (position, is_read) = (
                *changes.borrow_and_update(),
                request.method() == Method::GET,
            );
            let outcome = tokio::select! {
                outcome = self.send_to(position, request) => outcome,
                _ = changes.changed(), if is_read && untried > 1 => {
                    untried -= 1;
                    continue;
                }
            };
            let error = match outcome {
                Err(error @ (ApiError::Unreachable(_) | ApiError::Interrupted(_))) => error,
                answer => return answer,
            };
            if self.servers.len() > 1 && *self.active.borrow() == position {
                self.leave(position, &error).await;
                // An unready server may still do better than one that does not answer.
                self.switch(
                    position,
                    (position + 1) % self.servers.len(),
                    &error.to_string(),
                );
            }
            untried -= 1;
            let may_resend = matches!(error, ApiError::Unreachable(_)) || is_read;
            if untried == 0 || !may_resend {
                return Err(error);
            }
        }
    }

    /// Moves to the most preferred server that is ready, or says what is wrong with each.
    pub async fn find_ready(&self, deadline: Duration) -> Result<(), Vec<(ServerUrl, ApiError)>> {
        let from = *self.active.borrow();
        let probe = |position| async move { (position, self.probe(position, deadline).await) };
        let mut probes: FuturesOrdered<_> = (0..self.servers.len()).map(probe).collect();
        let mut failures: Vec<(ServerUrl, ApiError)> = Vec::new();
        while let Some((position, outcome)) = probes.next().await {
            let Err(error) = outcome else {
                let why = failures
                    .get(from)
                    .map_or("a preferred server is ready".into(), |(_, e)| e.to_string());
                self.switch(from, position, &why);
                return Ok(());
            };
            failures.push((self.servers[position].url.clone(), error));
        }
        Err(failures)
    }

    /// Leaves a server that turns unready, and returns to a preferred one that has recovered. For ever.
    pub async fn supervise(&self) {
        if self.servers.len() > 1 {
            futures::future::join_all(
                (0..self.servers.len()).map(|position| self.watch_over(position)),
            )
            .await;
        }
    }

    async fn watch_over(&self, position: usize) {
        let mut passes = 0;
        let mut ticks = tokio::time::interval(PROBE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if position > *self.active.borrow() {
                continue;
            }
            let outcome = self.probe(position, PROBE_DEADLINE).await;
            let active = *self.active.borrow();
            passes = if outcome.is_ok() && position < active {
                passes + 1
            } else {
                0
            };
            match outcome {
                Ok(()) if passes >= PASSES_TO_RETURN => {
                    self.switch(active, position, "a preferred server is ready");
                }
                Err(error) if position == active => self.leave(position, &error).await,
                _ => {}
            }
        }
    }

    /// Moves to whichever other server is first to prove ready. If none is, as with etcd down, stays.
    async fn leave(&self, from: usize, why: &ApiError) {
        let others = (0..self.servers.len()).filter(|&position| position != from);
        let probe = |(rank, position)| {
            Box::pin(async move {
                tokio::time::sleep(HEAD_START * rank).await;
                self.probe(position, PROBE_DEADLINE)
                    .await
                    .map(|()| position)
            })
        };
        if let Ok((position, _)) = futures::future::select_ok((0..).zip(others).map(probe)).await {
            self.switch(from, position, &why.to_string());
        }
    }

    pub async fn probe(&self, position: usize, deadline: Duration) -> Result<(), ApiError> {
        let ask = async {
            let mut request = Request::new(Bytes::new());
            *request.uri_mut() = http::Uri::from_static("/readyz");
            let (head, body) = self.send_to(position, &request).await?.into_parts();
            let body = Limited::new(body, 1 << 16)
                .collect()
                .await
                .map_err(|e| ApiError::interrupted(&*e))?;
            // A cluster that hides `/readyz` from us has at least answered.
            if head.status.is_success() || head.status == StatusCode::FORBIDDEN {
                return Ok(());
            }
            Err(ApiError::Refused(Refusal::from_response(
                head.status,
                &head.headers,
                &body.to_bytes(),
            )))
        };
        tokio::time::timeout(deadline, ask)
            .await
            .unwrap_or_else(|_| {
                // Behind a load balancer, a new connection may reach a better server.
                self.renew_transport(position);
                Err(ApiError::timed_out(deadline))
            })
    }

    fn switch(&self, from: usize, to: usize, why: &str) {
        // Several requests fail together, and only the first of them moves on.
        let moved = self.active.send_if_modified(|active| {
            let moves = *active == from && from != to;
            if moves {
                *active = to;
            }
            moves
        });
        if moved {
            FAILOVERS.inc();
            warn!(from = %self.servers[from].url, to = %self.servers[to].url, "changing API server: {}", one_line(why));
        }
    }

    async fn send_to(
        &self,
        position: usize,
        request: &Request<Bytes>,
    ) -> Result<Response<Incoming>, ApiError> {
        let server = &self.servers[position];
        let mut request = request.clone().map(Full::new);
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        *request.uri_mut() = server
            .url
            .join(path)
            .map_err(|error| ApiError::Invalid(error.to_string()))?;
        let transport = server.transport.lock().0.clone();
        let outcome = transport
            .oneshot(request)
            .boxed()
            .await
            .map_err(|error| transport::classify(&error));
        if outcome.as_ref().map_or(true, |response| {
            response.status() == StatusCode::UNAUTHORIZED
        }) {
            self.renew_transport(position);
        }
        outcome
    }

    /// Drops the connection and reads the credentials' files again, which picks up rotated ones.
    fn renew_transport(&self, position: usize) {
        let server = &self.servers[position];
        let mut current = server.transport.lock();
        if current.1.elapsed() < Duration::from_secs(1) {
            return;
        }
        current.1 = Instant::now();
        match transport::build(&self.config, &server.url, self.patience) {
            Ok(transport) => current.0 = transport,
            Err(error) => debug!("keeping the credentials in use: {error}"),
        }
    }
}
