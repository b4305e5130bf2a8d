//! One check of a server's `/readyz`.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use trimtab_common::{Api, ApiError};

/// With the deadline, this puts a frozen server's failure at 1.9 s at the latest.
pub const PERIOD: Duration = Duration::from_millis(400);

pub const DEADLINE: Duration = Duration::from_millis(1500);

/// A function that checks `server` over one connection. Credentials follow only a verified certificate.
pub fn checker(
    api: &Api,
    server: SocketAddr,
) -> impl Fn() -> BoxFuture<'static, Result<(), String>> + use<> {
    let client = format!("https://{server}")
        .parse()
        .map_err(anyhow::Error::msg)
        .and_then(|url| api.peer(url))
        .map_err(|error| error.to_string());
    move || {
        let client = client.clone();
        let check = async move {
            let client = client?;
            let started = Instant::now();
            match client.probe(DEADLINE).await {
                // A connection that was merely closed says nothing about the server.
                Err(ApiError::Interrupted(_)) if started.elapsed() < PERIOD => {
                    client.probe(DEADLINE).await
                }
                outcome => outcome,
            }
            .map_err(|error| error.to_string())
        };
        check.boxed()
    }
}
