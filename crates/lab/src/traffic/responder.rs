//! An HTTP server that answers with its name, as a Pod or an outside host.

use std::net::SocketAddr;

use tokio_util::task::AbortOnDropHandle;

use crate::RUNTIME;

/// It stops listening when dropped.
pub struct Responder {
    _server: AbortOnDropHandle<()>,
}

impl Responder {
    /// Starts listening at `address`.
    pub fn start(address: SocketAddr, name: &str) -> Self {
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind(address))
            .expect("a free address");
        let name = name.to_owned();
        let app = axum::Router::new().fallback(async move || name.clone());
        let server =
            RUNTIME.spawn(async { axum::serve(listener, app).await.expect("it never ends") });
        Self {
            _server: AbortOnDropHandle::new(server),
        }
    }
}
