//! A call of `grpc.health.v1.Health/Check`, as the kubelet makes it.

use std::net::SocketAddr;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE, USER_AGENT};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use super::{Failure, http::AGENT};
use crate::proto::{self, Encoder};

/// A true answer has seven bytes.
const LONGEST_REPLY: usize = 1024;
/// Before each message: whether it is compressed, and four bytes of length.
const PREFIX: usize = 5;

pub async fn ask(stream: TcpStream, address: SocketAddr, service: &str) -> Result<(), Failure> {
    // The library's errors may quote the host.
    let outcome = call(stream, address, service).await;
    let code = |what, code| Err(Failure::Answer(format!("gRPC {what} {code}")));
    match outcome.ok_or_else(|| Failure::answer("the answer is not gRPC"))? {
        Reply::Health(1) => Ok(()),
        Reply::Health(2) => Err(Failure::answer("gRPC says NOT_SERVING")),
        Reply::Health(other) => code("serving status", other),
        Reply::Error(5) => Err(Failure::answer("gRPC does not know the service")),
        Reply::Error(12) => Err(Failure::answer("gRPC has no health service there")),
        Reply::Error(other) => code("error", other),
    }
}

enum Reply {
    Health(i32),
    Error(i32),
}

async fn call(stream: TcpStream, address: SocketAddr, service: &str) -> Option<Reply> {
    let mut message = Encoder::default();
    message.str(1, service);
    let message = message.into_bytes();
    let length = u32::try_from(message.len()).ok()?.to_be_bytes();
    let body = Bytes::from([&[0][..], &length, &message].concat());
    let request = http::Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .header(USER_AGENT, AGENT)
        .body(Full::new(body))
        .ok()?;
    stream.set_nodelay(true).ok()?;
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.ok()?;
    let exchange = async move {
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        let body = Limited::new(body, LONGEST_REPLY).collect().await.ok()?;
        // An error that comes before any message has no trailers.
        let status = body
            .trailers()
            .unwrap_or(&head.headers)
            .get("grpc-status")?;
        match status.to_str().ok()?.parse().ok()? {
            0 => serving_status(&body.to_bytes()).map(Reply::Health),
            code => Some(Reply::Error(code)),
        }
    };
    tokio::join!(exchange, connection).0
}

fn serving_status(body: &[u8]) -> Option<i32> {
    let field = proto::find(body.get(PREFIX..)?, 1).ok()?;
    field.map_or(Some(0), |it| it.int32().ok())
}
