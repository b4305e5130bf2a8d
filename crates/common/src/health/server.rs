//! Serves HTTP to whoever can reach the port, without letting them use up the process's connections.

use std::{collections::VecDeque, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// A connection that has sent no request for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this the oldest connection is closed, so that a probe, which is new, is always answered.
const MOST_CONNECTIONS: usize = 256;

pub(crate) async fn serve(mut listener: TcpListener, routes: Router) {
    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS {
            connections.pop_front();
        }
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(
                TokioIo::new(stream),
                TowerToHyperService::new(routes.clone()),
            );
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
    }
}
