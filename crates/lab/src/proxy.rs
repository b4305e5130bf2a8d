//! Faults between a controller and a real API server.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Client, RUNTIME};

/// What a [`Balancer`] does with connections, old and new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Passes bytes on.
    Open,
    /// Closes them.
    Cut,
    /// Passes nothing and says nothing, like a partition.
    Silent,
}

/// A TCP load balancer that sends each connection to the first backend that accepts it.
pub struct Balancer {
    /// Where it listens.
    pub address: SocketAddr,
    link: watch::Sender<Link>,
    _task: AbortOnDropHandle<()>,
}

impl Balancer {
    /// Listens at `ip` on any port.
    pub fn start(ip: IpAddr, backends: &[SocketAddr]) -> Self {
        Self::start_at(SocketAddr::new(ip, 0), backends)
    }

    /// Listens at `address`.
    pub fn start_at(address: SocketAddr, backends: &[SocketAddr]) -> Self {
        let listener = RUNTIME
            .block_on(TcpListener::bind(address))
            .expect("a free address");
        let address = listener.local_addr().expect("an address");
        let backends = backends.to_vec();
        let (link, state) = watch::channel(Link::Open);
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, backends.clone(), state.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self {
            address,
            link,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// The URL of the API servers behind it.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Changes the state of the link.
    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn relay(mut client: TcpStream, backends: Vec<SocketAddr>, mut state: watch::Receiver<Link>) {
    let mut copy = std::pin::pin!(async {
        let mut server = TcpStream::connect(&backends[..]).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    });
    loop {
        let link = *state.borrow_and_update();
        if link == Link::Cut {
            return;
        }
        tokio::select! {
            biased;
            changed = state.changed() => if changed.is_err() { return },
            _ = &mut copy, if link == Link::Open => return,
        }
    }
}

/// What a [`Meddler`] does to one request.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Nothing.
    None,
    /// Answers with this status and `Retry-After`, in place of the server.
    Refuse(u16, u32),
    /// Passes the request on after this long.
    Delay(std::time::Duration),

    /// Lets the server act, and breaks the answer off.
    LoseAnswer,
    /// Replaces the first piece of the answer's body, and ends the body there.
    Garble(fn(Bytes) -> Bytes),
    /// Spreads each JSON value of the answer over many lines, as Cluster API's in-memory API server does.
    Indent,
    /// Holds each piece of the answer's body back while the gate is shut.
    Hold(Gate),
    /// Holds the request back while the gate is shut, and delivers it even if its sender has gone.
    HoldRequest(Gate),
}

/// Holds traffic while it is shut. It starts open.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<watch::Sender<bool>>);

impl Gate {
    /// Shuts or opens the gate.
    pub fn shut(&self, shut: bool) {
        self.0.send_replace(shut);
    }

    async fn writer(&self) {
        let _ = self.0.subscribe().wait_for(|shut| !shut).await;
    }
}

type Rule = Box<dyn FnMut(&str, &str) -> Fault + Send>;

/// A plain HTTP front for a real API server, on loopback, that tampers with chosen requests.
pub struct Meddler {
    /// Its URL, for `--api-server`.
    pub url: String,
    _task: AbortOnDropHandle<io::Result<()>>,
}

impl Meddler {
    /// Forwards as `client`'s user. `rule` is given each request's method and URL.
    pub fn start(client: &Client, rule: impl FnMut(&str, &str) -> Fault + Send + 'static) -> Self {
        let listener = RUNTIME
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let kube = client.kube.clone();
        let rule = Arc::new(Mutex::new(Box::new(rule) as Rule));
        let handler = async move |request: axum::extract::Request| {
            let fault = rule.lock()(request.method().as_str(), &request.uri().to_string());
            let answer = tokio::spawn(forward(kube, request, fault))
                .await
                .ok()
                .and_then(Result::ok);
            answer.unwrap_or_else(|| {
                Response::builder()
                    .status(502)
                    .body(Body::empty())
                    .expect("a response")
            })
        };
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        let task = RUNTIME
            .spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self {
            url,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn forward(
    kube: kube::Client,
    request: axum::extract::Request,
    fault: Fault,
) -> anyhow::Result<Response> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    head.headers.remove(http::header::HOST);
    match &fault {
        Fault::Refuse(code, seconds) => {
            return Ok(Response::builder()
                .status(*code)
                .header("retry-after", *seconds)
                .body(Body::empty())?);
        }
        Fault::HoldRequest(gate) => gate.writer().await,
        Fault::Delay(delay) => tokio::time::sleep(*delay).await,
        _ => {}
    }
    let (mut head, body) = kube
        .send(http::Request::from_parts(head, body.into()))
        .await?
        .into_parts();
    head.headers.remove(http::header::CONTENT_LENGTH);
    let pieces = body.into_data_stream();
    let body = match fault {
        Fault::LoseAnswer => Body::from_stream(futures::stream::iter([Err::<Bytes, _>(
            io::Error::other("lost"),
        )])),
        Fault::Garble(garble) => Body::from_stream(pieces.take(1).map_ok(garble)),
        Fault::Indent => Body::from_stream(
            pieces.map_ok(|piece| String::from_utf8_lossy(&piece).replace("\":{", "\": {\n  ")),
        ),
        Fault::Hold(gate) => Body::from_stream(pieces.then(move |piece| {
            let gate = gate.clone();
            async move {
                gate.writer().await;
                piece
            }
        })),
        _ => Body::from_stream(pieces),
    };
    Ok(Response::from_parts(head, body))
}

/// A forward proxy on loopback. Whatever it is asked for, it leads to one server.
pub struct Tunnel {
    /// For a kubeconfig's `proxy-url`.
    pub url: String,
    _task: AbortOnDropHandle<()>,
}

impl Tunnel {
    /// One that takes `CONNECT`.
    pub fn http(server: SocketAddr) -> Self {
        Self::start("http", move |client| connect(client, server))
    }

    /// One that takes `CONNECT` over TLS, with a certificate from `authority`.
    pub fn https(server: SocketAddr, authority: &crate::pki::Authority) -> Self {
        use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
        let identity = authority.issue("proxy", None, &["127.0.0.1"]);
        let certificate =
            CertificateDer::from_pem_slice(identity.certificate.as_bytes()).expect("a certificate");
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).expect("a key");
        #[expect(deprecated, reason = "the provider that the controllers use")]
        let config = rustls::ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::ring::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .expect("a TLS version")
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
        let acceptor =
            tokio_rustls::TlsAcceptor::from(Arc::new(config.expect("a TLS configuration")));
        Self::start("https", move |client| {
            let handshake = acceptor.accept(client);
            async move { connect(handshake.await?, server).await }
        })
    }

    /// One that speaks RFC 1928, without authentication, and takes IPv4 addresses.
    pub fn socks5(server: SocketAddr) -> Self {
        Self::start("socks5", move |mut client| async move {
            let [_version, methods] = client.read_u16().await?.to_be_bytes();
            client.read_exact(&mut vec![0; methods.into()]).await?;
            client.write_all(&[5, 0]).await?;
            client.read_exact(&mut [0; 10]).await?;
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
        })
    }

    fn start<F>(scheme: &str, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<(u64, u64)>> + Send + 'static,
    {
        let listener = RUNTIME
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .expect("a free port");
        let url = format!("{scheme}://{}", listener.local_addr().expect("an address"));
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client));
            }
        });
        Self {
            url,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn connect(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    server: SocketAddr,
) -> io::Result<(u64, u64)> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(client.read_u8().await?);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
}
