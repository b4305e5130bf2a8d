//! An HTTP check, as the kubelet makes it.

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use http::{
    header::{ACCEPT, CONNECTION, HOST, USER_AGENT},
    uri::PathAndQuery,
};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use super::Failure;
use crate::hosts::Host;

pub const AGENT: &str = "trimtab-probe";

/// As the kubelet, this verifies no certificate: nothing secret is sent, and nothing is read but the status.
static TLS: LazyLock<Result<TlsConnector, String>> = LazyLock::new(|| {
    let mut config = kube::Config::new(http::Uri::default());
    config.accept_invalid_certs = true;
    config.root_cert = Some(Vec::new());
    let tls = config
        .rustls_client_config()
        .map_err(|error| error.to_string())?;
    Ok(Arc::new(tls).into())
});

pub async fn ask(
    stream: TcpStream,
    host: &Host,
    address: SocketAddr,
    path: &PathAndQuery,
    tls: bool,
) -> Result<(), Failure> {
    let exchange = async {
        let authority = match host {
            Host::Ip(_) => address.to_string(),
            // The dot only keeps the search domains off, and a virtual host is not called by it.
            Host::Name(name) => format!("{}:{}", name.trim_end_matches('.'), address.port()),
        };
        let request = http::Request::get(path.clone())
            .header(HOST, authority)
            .header(USER_AGENT, AGENT)
            .header(ACCEPT, "*/*")
            .header(CONNECTION, "close")
            .body(Empty::new())
            .map_err(|error| error.to_string())?;
        if !tls {
            return get(stream, request).await;
        }
        let name = ServerName::try_from(host.to_string()).map_err(|error| error.to_string())?;
        let secured = TLS.as_ref()?.connect(name, stream).await;
        get(secured.map_err(|_| "the TLS handshake failed")?, request).await
    };
    exchange.await.map_err(Failure::Answer)
}

async fn get(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: http::Request<Empty<Bytes>>,
) -> Result<(), String> {
    let not_http = |_| "the answer is not HTTP".to_owned();
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(not_http)?;
    // The response is dropped unread, which ends the connection.
    let status = async move { sender.send_request(request).await.map(|it| it.status()) };
    let (status, _) = tokio::join!(status, connection);
    match status.map_err(not_http)?.as_u16() {
        200..400 => Ok(()),
        code => Err(format!("HTTP status {code}")),
    }
}
