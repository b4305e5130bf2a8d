//! Health checks of published addresses: when to make them, and a TCP or HTTP check as the kubelet makes it.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, USER_AGENT};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsConnector;

use crate::hosts::Host;

/// Bounds the rate of checks, however often they are hurried.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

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

/// When one address is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// From the start of one check to the start of the next.
    pub period: Duration,
    /// The longest that a check takes.
    pub deadline: Duration,
}

impl Schedule {
    /// Checks for ever, one at a time. The next check is early if `hurry` ends, or if this one has run out of time:
    /// a silent host has then cost a deadline already.
    pub async fn repeat<Check: Future<Output = Result<(), String>>, Hurry: Future>(
        self,
        check: impl Fn() -> Check,
        hurry: impl Fn() -> Hurry,
        mut record: impl FnMut(Result<(), String>),
    ) {
        loop {
            let started = Instant::now();
            let outcome = check().await;
            let took = started.elapsed();
            // A failure that took far longer than the deadline shows that this process was paused, not that the host is down.
            if outcome.is_ok() || took < self.deadline + self.period * 2 {
                record(outcome);
            }
            sleep(LEAST_PAUSE).await;
            if took < self.deadline {
                let _ = timeout(self.period.saturating_sub(started.elapsed()), hurry()).await;
            }
        }
    }
}

/// What a check asks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    /// That a connection opens.
    Tcp,
    /// That a GET gives a status from 200 to 399. A redirect is not followed.
    Http {
        /// The path and the query.
        path: http::uri::PathAndQuery,
        /// Whether to use TLS.
        tls: bool,
    },
}

impl Probe {
    /// Checks `address`, which is one of `host`'s. It uses no proxy and no credentials, and a failure's text has
    /// nothing that the host has sent but the status code.
    pub async fn run(
        &self,
        host: &Host,
        address: SocketAddr,
        deadline: Duration,
    ) -> Result<(), String> {
        // Boxed, so that a task is small between its checks.
        let outcome = timeout(deadline, Box::pin(self.ask(host, address))).await;
        outcome.unwrap_or_else(|_| {
            Err(format!(
                "no answer within {}",
                humantime::format_duration(deadline)
            ))
        })
    }

    async fn ask(&self, host: &Host, address: SocketAddr) -> Result<(), String> {
        let stream = TcpStream::connect(address)
            .await
            .map_err(|error: io::Error| format!("cannot connect: {}", error.kind()))?;
        let Self::Http { path, tls } = self else {
            return Ok(());
        };
        let authority = match host {
            Host::Ip(_) => address.to_string(),
            // The dot only keeps the search domains off, and a virtual host is not called by it.
            Host::Name(name) => format!("{}:{}", name.trim_end_matches('.'), address.port()),
        };
        let request = http::Request::get(path.clone())
            .header(HOST, authority)
            .header(USER_AGENT, "trimtab-probe")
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
    }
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

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// Checks a server that gives `answer` and then stays connected. Returns the verdict, and what the server was sent.
    async fn check(answer: &'static str) -> (Result<(), String>, String) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let serve = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = vec![0; 1024];
            let length = stream.read(&mut request).await.unwrap();
            stream.write_all(answer.as_bytes()).await.unwrap();
            (
                stream,
                String::from_utf8_lossy(&request[..length]).into_owned(),
            )
        };
        let probe = Probe::Http {
            path: "/healthz?full".parse().unwrap(),
            tls: false,
        };
        let host = Host::Name("db.example.net.".into());
        let (verdict, (_, request)) =
            tokio::join!(probe.run(&host, address, Duration::from_mins(1)), serve);
        (verdict, request)
    }

    #[tokio::test]
    async fn only_the_status_counts_and_no_body_is_awaited_or_reported() {
        for (answer, expected) in [
            (
                "HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\nendless",
                Ok(()),
            ),
            ("HTTP/1.1 302 Found\r\nlocation: /elsewhere\r\n\r\n", Ok(())),
            (
                "HTTP/1.1 503 secret\r\n\r\nsecret",
                Err("HTTP status 503".to_owned()),
            ),
            ("secret\r\n\r\n", Err("the answer is not HTTP".to_owned())),
        ] {
            let (verdict, request) = check(answer).await;
            assert_eq!(verdict, expected);
            assert!(
                request.starts_with("GET /healthz?full HTTP/1.1\r\nhost: db.example.net:"),
                "{request}"
            );
            assert_eq!(request.lines().count(), 6, "{request}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_check_that_has_timed_out_is_repeated_without_waiting_for_the_period() {
        let schedule = Schedule {
            period: Duration::from_secs(2),
            deadline: Duration::from_secs(1),
        };
        for (takes, expected) in [(0, [0, 2000, 4000]), (1000, [1000, 2050, 3100])] {
            let started = Instant::now();
            let mut failures = Vec::new();
            let check = || async move {
                sleep(Duration::from_millis(takes)).await;
                Err(String::new())
            };
            let checks = schedule.repeat(check, pending::<()>, |_| {
                failures.push(started.elapsed().as_millis());
            });
            let _ = timeout(Duration::from_millis(4100), checks).await;
            assert_eq!(failures, expected);
        }
    }
}
