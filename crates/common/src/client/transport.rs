//! The connection to one API server: proxy, TLS, HTTP/2 with pings, credentials.

use std::{error::Error, io, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{
                HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use rustls::{CertificateError, pki_types::ServerName};
use tokio::net::TcpStream;
use tower::{
    BoxError, ServiceBuilder, ServiceExt, service_fn, timeout::Timeout, util::BoxCloneSyncService,
};

use super::{ApiError, ServerUrl, error::root_cause, tls::client_config};

/// Every API server's certificate has this name, while few have each server's own address.
const SERVICE_NAME: &str = "kubernetes.default.svc";

pub(super) type Transport = BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>;
/// A stream to the server, which is itself encrypted where it goes through an `https` proxy.
type Tcp = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// Whether a proxy may be used.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    AsConfigured,
    Direct,
}

/// How long a server may be silent.
#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub connect: Duration,
    pub ping_after: Duration,
    pub ping_timeout: Duration,
}

impl Timeouts {
    /// With somewhere else to go, a silent server is left within 3 s.
    pub const SHORT: Self = Self {
        connect: Duration::from_secs(2),
        ping_after: Duration::from_secs(1),
        ping_timeout: Duration::from_millis(1500),
    };

    /// With one address, bear with a busy server, but reconnect in time to renew the Lease.
    pub const LONG: Self = Self {
        connect: Duration::from_secs(10),
        ping_after: Duration::from_secs(2),
        ping_timeout: Duration::from_secs(4),
    };
}

/// Builds a transport with no connection yet. Certificate files are read now.
pub(super) fn build(
    config: &Config,
    server: &ServerUrl,
    timeouts: Timeouts,
    route: Route,
) -> Result<Transport, BoxError> {
    let tcp = tcp(config, server, route)?;
    let by_address = tls(config, config.tls_server_name.as_deref(), tcp.clone())?;
    // The kubeconfig's own address is checked exactly as kubectl checks it.
    let replaced = config.tls_server_name.is_none() && server.uri() != &config.cluster_url;
    let by_service_name = if replaced {
        Some(tls(config, Some(SERVICE_NAME), tcp)?)
    } else {
        None
    };
    let connect = service_fn(move |uri: Uri| {
        let first = by_address.clone().oneshot(uri.clone()).boxed();
        let second = by_service_name
            .clone()
            .map(|connector| connector.oneshot(uri).boxed());
        async move {
            match (first.await, second) {
                (Err(error), Some(second)) if is_name_mismatch(&*error) => second.await,
                (outcome, _) => outcome,
            }
        }
    });
    let client = Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(timeouts.ping_after)
        .http2_keep_alive_timeout(timeouts.ping_timeout)
        .http2_keep_alive_while_idle(true)
        .http2_max_frame_size(1 << 18)
        .build(BoxCloneSyncService::new(Timeout::new(
            connect,
            timeouts.connect,
        )));
    // As kubectl, send no credentials in clear.
    let credentials = if server.is_tls() {
        config.auth_layer()?
    } else {
        None
    };
    let stack = ServiceBuilder::new()
        .layer(config.extra_headers_layer()?)
        .option_layer(credentials);
    Ok(BoxCloneSyncService::new(
        stack.map_err(BoxError::from).service(client),
    ))
}

/// Tells a request that never left from one whose fate is unknown.
pub(super) fn classify(error: &BoxError) -> ApiError {
    match error.downcast_ref::<hyper_util::client::legacy::Error>() {
        Some(cause) if !cause.is_connect() => ApiError::interrupted(cause),
        _ => ApiError::Unreachable(root_cause(&**error)),
    }
}

/// As in kubectl, a `proxy-url` is always used, and `HTTPS_PROXY` neither for loopback nor for what `NO_PROXY` lists.
fn proxies(config: &Config, server: &ServerUrl) -> Matcher {
    let variable = |name: &str| {
        std::env::var(name)
            .or_else(|_| std::env::var(name.to_lowercase()))
            .unwrap_or_default()
    };
    let Some(proxy) = &config.proxy_url else {
        return Matcher::builder().build();
    };
    let builder = Matcher::builder().all(proxy.to_string());
    let is_from_environment = variable("HTTPS_PROXY")
        .parse::<Uri>()
        .is_ok_and(|named| named == *proxy);
    if is_from_environment {
        builder
            .no(format!(
                "{},localhost,127.0.0.0/8,::1",
                variable("NO_PROXY")
            ))
            .build()
    } else if server.uri() == &config.cluster_url {
        builder.build()
    } else {
        builder.no(variable("NO_PROXY")).build()
    }
}

fn tcp(config: &Config, server: &ServerUrl, route: Route) -> Result<Tcp, BoxError> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_keepalive(Some(Duration::from_secs(15)));
    let proxy = match route {
        Route::AsConfigured => proxies(config, server).intercept(server.uri()),
        Route::Direct => None,
    };
    let Some(proxy) = proxy else {
        return Ok(Tcp::new(
            direct
                .map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        ));
    };
    if matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), direct);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Tcp::new(
            socks
                .map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        ));
    }
    // kubectl verifies an `https` proxy against the cluster's CA too.
    let to_proxy = HttpsConnectorBuilder::new()
        .with_tls_config(client_config(config)?)
        .https_or_http()
        .enable_http1()
        .wrap_connector(direct);
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(Tcp::new(tunnel.map_err(BoxError::from)))
}

fn tls(config: &Config, name: Option<&str>, tcp: Tcp) -> Result<HttpsConnector<Tcp>, BoxError> {
    let mut builder = HttpsConnectorBuilder::new()
        .with_tls_config(client_config(config)?)
        .https_or_http();
    if let Some(name) = name {
        let name = ServerName::try_from(name.to_owned())?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_all_versions().wrap_connector(tcp))
}

fn is_name_mismatch(error: &(dyn Error + 'static)) -> bool {
    // `io::Error::source` steps over the error that it wraps.
    if let Some(inner) = error
        .downcast_ref::<io::Error>()
        .and_then(io::Error::get_ref)
    {
        return is_name_mismatch(inner);
    }
    matches!(
        error.downcast_ref(),
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
        ))
    )
}
