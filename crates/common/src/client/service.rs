//! A client of an HTTP service that is no API server.

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use kube::Config;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tower::ServiceExt;

use super::{
    JSON, ServerUrl,
    error::root_cause,
    request,
    transport::{self, Route, Timeouts},
};

/// Posts `form` on a connection of its own, and reads at most `limit` bytes of the answer. The system's authorities are
/// trusted.
pub async fn post_form(
    server: &ServerUrl,
    path: &str,
    form: &[(&str, &str)],
    limit: usize,
) -> Result<(StatusCode, Bytes), String> {
    let encode = |(key, value): &(&str, &str)| {
        format!("{key}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
    };
    let body = form.iter().map(encode).collect::<Vec<_>>().join("&");
    let content = ("application/x-www-form-urlencoded", body.into());
    let exchange = async {
        let config = Config::new(server.uri().clone());
        let transport = transport::build(&config, server, Timeouts::LONG, Route::AsConfigured)?;
        let url = server.join(path)?.to_string();
        let request = request(Method::POST, &url, JSON, Some(content))?;
        let answer = transport.oneshot(request.map(Full::new)).await?;
        let status = answer.status();
        let body = Limited::new(answer.into_body(), limit).collect().await?;
        Ok((status, body.to_bytes()))
    };
    let describe = |error: tower::BoxError| root_cause(&*error);
    exchange.await.map_err(describe)
}
