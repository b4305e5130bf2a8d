//! The API servers of one client, each with its connection.

use std::{collections::hash_map::Entry, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use kube::Config;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use tower::{BoxError, ServiceExt};
use tracing::debug;

use super::{
    ApiError, Refusal, ServerUrl,
    credentials::Credentials,
    failover::Servers,
    streams::ConnectionNumber,
    transport::{self, Route, Timeouts, Transport},
};

/// A control plane seldom has more than five servers.
const MOST_FALLBACKS: usize = 8;

pub(super) struct ApiServers {
    pub credentials: Arc<Credentials>,
    /// Those that the user has named, and then the fallbacks. A position, once there, stays.
    servers: RwLock<Vec<Arc<Server>>>,
    named: usize,
}

struct Server {
    url: ServerUrl,
    timeouts: Timeouts,
    route: Route,
    connection: Mutex<Connection>,
}

struct Connection {
    transport: Transport,
    /// Further connections, each made when a watch first needs it.
    for_watches: foldhash::HashMap<ConnectionNumber, Transport>,
    /// The settings that it was last built from, and when.
    config: Arc<Config>,
    built: Instant,
}

impl Server {
    fn new(
        config: Arc<Config>,
        url: &ServerUrl,
        timeouts: Timeouts,
        route: Route,
    ) -> Result<Arc<Self>, BoxError> {
        let connection = Connection {
            transport: transport::build(&config, url, timeouts, route)?,
            for_watches: foldhash::HashMap::default(),
            config,
            built: Instant::now(),
        };
        Ok(Arc::new(Self {
            url: url.clone(),
            timeouts,
            route,
            connection: Mutex::new(connection),
        }))
    }

    fn transport(
        &self,
        connection: &mut Connection,
        number: ConnectionNumber,
    ) -> Result<Transport, BoxError> {
        if number == ConnectionNumber::default() {
            return Ok(connection.transport.clone());
        }
        Ok(match connection.for_watches.entry(number) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let new =
                    transport::build(&connection.config, &self.url, self.timeouts, self.route)?;
                place.insert(new).clone()
            }
        })
    }
}

impl ApiServers {
    pub fn new(
        credentials: Arc<Credentials>,
        urls: &[ServerUrl],
        timeouts: Timeouts,
        route: Route,
    ) -> Result<Self, BoxError> {
        let servers = urls
            .iter()
            .map(|url| Server::new(credentials.config(), url, timeouts, route))
            .collect::<Result<Vec<_>, BoxError>>()?;
        if servers.is_empty() {
            return Err("no API server is named".into());
        }
        Ok(Self {
            credentials,
            named: servers.len(),
            servers: RwLock::new(servers),
        })
    }

    /// Adds each of `urls` that is new, in the place of a fallback that is neither among them nor `in_use`.
    pub fn add_fallbacks(&self, urls: &[ServerUrl], in_use: usize) -> Result<(), BoxError> {
        let mut servers = self.servers.write();
        for url in urls {
            if servers.iter().any(|server| server.url == *url) {
                continue;
            }
            let stale = (self.named..servers.len())
                .find(|&position| position != in_use && !urls.contains(&servers[position].url));
            let new = || {
                Server::new(
                    self.credentials.config(),
                    url,
                    Timeouts::SHORT,
                    Route::Direct,
                )
            };
            match stale {
                Some(position) => servers[position] = new()?,
                None if servers.len() < self.named + MOST_FALLBACKS => servers.push(new()?),
                None => break,
            }
        }
        Ok(())
    }

    fn at(&self, position: usize) -> Arc<Server> {
        self.servers.read()[position].clone()
    }

    pub async fn send_to(
        &self,
        position: usize,
        request: &Request<Bytes>,
    ) -> Result<Response<Incoming>, ApiError> {
        let server = &self.at(position);
        let mut request = request.clone().map(Full::new);
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        *request.uri_mut() = server
            .url
            .join(path)
            .map_err(|error| ApiError::Invalid(error.to_string()))?;
        // As kubectl, send no credentials in clear.
        if server.url.is_tls()
            && let Some(authorization) = self.credentials.authorization().await?
        {
            request.headers_mut().insert(AUTHORIZATION, authorization);
        }
        let transport = {
            let mut connection = server.connection.lock();
            if !Arc::ptr_eq(&connection.config, &self.credentials.config()) {
                self.rebuild(server, &mut connection);
            }
            let number = request.extensions().get().copied().unwrap_or_default();
            server
                .transport(&mut connection, number)
                .map_err(|error| transport::classify(&error))?
        };
        let outcome = transport
            .oneshot(request)
            .boxed()
            .await
            .map_err(|error| transport::classify(&error));
        match &outcome {
            Ok(response) if response.status() == StatusCode::UNAUTHORIZED => {
                self.credentials.refused();
                self.reconnect(server);
            }
            Ok(_) => {}
            Err(_) => self.reconnect(server),
        }
        outcome
    }

    /// Drops the connection and reads the certificate files again, which picks up rotated ones.
    fn reconnect(&self, server: &Server) {
        let mut connection = server.connection.lock();
        if connection.built.elapsed() >= Duration::from_secs(1) {
            self.rebuild(server, &mut connection);
        }
    }

    fn rebuild(&self, server: &Server, connection: &mut Connection) {
        connection.built = Instant::now();
        connection.config = self.credentials.config();
        match transport::build(
            &connection.config,
            &server.url,
            server.timeouts,
            server.route,
        ) {
            Ok(transport) => {
                connection.transport = transport;
                connection.for_watches.clear();
            }
            Err(error) => debug!("keeping the credentials in use: {error}"),
        }
    }
}

impl Servers for ApiServers {
    fn count(&self) -> usize {
        self.servers.read().len()
    }

    fn name(&self, position: usize) -> String {
        self.at(position).url.to_string()
    }

    async fn probe(&self, position: usize, deadline: Duration) -> Result<(), ApiError> {
        // A slow credential plugin says nothing about the server.
        if self.at(position).url.is_tls() {
            self.credentials.authorization().await?;
        }
        let ask = async {
            let mut request = Request::new(Bytes::new());
            *request.uri_mut() = http::Uri::from_static("/readyz");
            let (head, body) = self.send_to(position, &request).await?.into_parts();
            let body = Limited::new(body, 1 << 16)
                .collect()
                .await
                .map_err(|error| ApiError::interrupted(&*error))?;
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
                self.reconnect(&self.at(position));
                Err(ApiError::timed_out(deadline))
            })
    }
}
