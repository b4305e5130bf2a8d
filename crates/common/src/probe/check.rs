//! One check of one address.

use std::{net::SocketAddr, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{Failure, grpc, http, tcp};
use crate::hosts::Host;

/// What a check asks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    /// That a connection opens.
    Tcp {
        /// What is then sent, if it is not empty.
        send: String,
        /// What the reply must contain, if it is not empty.
        expect: String,
    },
    /// That a GET gives a status from 200 to 399. A redirect is not followed.
    Http {
        /// The path and the query.
        path: ::http::uri::PathAndQuery,
        /// Whether to use TLS.
        tls: bool,
    },
    /// That the gRPC health service says `SERVING`, without TLS.
    Grpc {
        /// Empty for the server as a whole.
        service: String,
    },
}

impl Probe {
    /// Checks `address`, which is one of `host`'s. It uses no proxy.
    pub async fn run(
        &self,
        host: &Host,
        address: SocketAddr,
        deadline: Duration,
    ) -> Result<(), Failure> {
        // Boxed, so that a task is small between its checks.
        Box::pin(self.ask(host, address, deadline)).await
    }

    async fn ask(
        &self,
        host: &Host,
        address: SocketAddr,
        deadline: Duration,
    ) -> Result<(), Failure> {
        let end = Instant::now() + deadline;
        let timed_out = |_| Failure::timed_out(deadline);
        let stream = timeout_at(end, tcp::connect(address))
            .await
            .map_err(timed_out)??;
        match self {
            Self::Tcp { send, expect } => tcp::ask(stream, send, expect, end, deadline).await,
            Self::Http { path, tls } => {
                let get = http::ask(stream, host, address, path, *tls);
                timeout_at(end, get).await.map_err(timed_out)?
            }
            Self::Grpc { service } => {
                let call = grpc::ask(stream, address, service);
                timeout_at(end, call).await.map_err(timed_out)?
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// Checks a server that gives `answer`, and stays connected until the check has no more to say.
    /// Returns the verdict, and what the server was sent.
    async fn check(probe: &Probe, answer: &str) -> (Result<(), Failure>, String) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let serve = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = vec![0; 1024];
            let length = stream.read(&mut request).await.unwrap();
            stream.write_all(answer.as_bytes()).await.unwrap();
            let _ = stream.read_to_end(&mut Vec::new()).await;
            String::from_utf8_lossy(&request[..length]).into_owned()
        };
        let host = Host::Name("db.example.net.".into());
        let deadline = if answer.is_empty() { 1 } else { 60 };
        let deadline = Duration::from_secs(deadline);
        tokio::join!(probe.run(&host, address, deadline), serve)
    }

    #[tokio::test]
    async fn only_the_status_counts_and_no_body_is_awaited_or_reported() {
        let probe = Probe::Http {
            path: "/healthz?full".parse().unwrap(),
            tls: false,
        };
        for (answer, expected) in [
            (
                "HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\nendless",
                Ok(()),
            ),
            ("HTTP/1.1 302 Found\r\nlocation: /elsewhere\r\n\r\n", Ok(())),
            ("HTTP/1.1 503 secret\r\n\r\nsecret", Err("HTTP status 503")),
            ("secret\r\n\r\n", Err("the answer is not HTTP")),
        ] {
            let (verdict, request) = check(&probe, answer).await;
            assert_eq!(verdict, expected.map_err(Failure::answer));
            assert!(
                request.starts_with("GET /healthz?full HTTP/1.1\r\nhost: db.example.net:"),
                "{request}"
            );
            assert_eq!(request.lines().count(), 6, "{request}");
        }
    }

    #[tokio::test]
    async fn a_reply_is_searched_up_to_a_limit_and_never_reported() {
        let role = |send: &str| Probe::Tcp {
            send: send.into(),
            expect: "master".into(),
        };
        let lacking = Err(Failure::answer("the reply lacks the expected text"));
        for (answer, expected) in [
            ("*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n".into(), Ok(())),
            ("x".repeat(9000) + "master", Ok(())),
            ("x".repeat(17_000) + "master", lacking.clone()),
            (
                "*5\r\n$5\r\nslave\r\n$6\r\nsecret\r\n".into(),
                lacking.clone(),
            ),
            (
                "*5\r\n$5\r\nslave\r\n$14\r\nredis-master-0\r\n".into(),
                lacking.clone(),
            ),
            (
                "*5\r\n$5\r\nslave\r\n$11\r\nmaster.shop\r\n".into(),
                lacking,
            ),
            (
                String::new(),
                Err(Failure::timed_out(Duration::from_secs(1))),
            ),
        ] {
            let outcome = check(&role("ROLE\r\n"), &answer).await;
            assert_eq!(outcome, (expected, "ROLE\r\n".into()), "{answer:.60}");
        }
        let (verdict, _) = check(&role(r"ROLE\r\n"), "").await;
        assert!(verdict.unwrap_err().to_string().contains("double quotes"));
    }

    #[tokio::test]
    async fn what_is_not_grpc_fails_without_being_reported() {
        let probe = Probe::Grpc {
            service: String::new(),
        };
        let (verdict, _) = check(&probe, "HTTP/1.1 400 secret\r\n\r\nsecret").await;
        assert_eq!(verdict, Err(Failure::answer("the answer is not gRPC")));
    }
}
