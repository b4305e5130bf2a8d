//! Asks each server's `/readyz`, again and again.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use trimtab_common::{Api, ApiError};

use super::{Duty, Keeper, metrics, state::State};
use crate::plan::health::Record;

/// With the deadline, this puts a frozen server's failure at 1.9 s at the latest.
const PERIOD: Duration = Duration::from_millis(400);
const DEADLINE: Duration = Duration::from_millis(1500);

/// The checks of one server, which end when this is dropped.
pub struct Check {
    pub record: Record,
    _task: AbortOnDropHandle<Option<()>>,
}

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

impl Keeper {
    /// Starts and stops checks, so that exactly `servers` have one.
    pub(super) fn check_only(&self, state: &mut State, servers: &BTreeSet<SocketAddr>) {
        state.checks.retain(|server, _| servers.contains(server));
        for &server in servers {
            let start = || Check {
                record: Record::default(),
                _task: self
                    .process
                    .spawn_while_held(self.clone().keep_checking(server)),
            };
            state.checks.entry(server).or_insert_with(start);
        }
    }

    async fn keep_checking(self, server: SocketAddr) {
        let check = checker(self.process.api(), server);
        loop {
            let started = Instant::now();
            let outcome = check().await;
            // A failure that took longer than any deadline was our own pause.
            if outcome.is_ok() || started.elapsed() < DEADLINE + PERIOD * 2 {
                self.record(server, outcome);
            }
            tokio::time::sleep(PERIOD.saturating_sub(started.elapsed())).await;
        }
    }

    fn record(&self, server: SocketAddr, outcome: Result<(), String>) {
        metrics::CHECKS
            .with_label_values(&[if outcome.is_ok() { "passed" } else { "failed" }])
            .inc();
        if self
            .state
            .lock()
            .checks
            .get_mut(&server)
            .is_some_and(|check| check.record.observe(outcome.is_ok(), Instant::now()))
        {
            match outcome {
                Ok(()) => info!("{server} is ready"),
                Err(why) => warn!("{server} is down: {why}"),
            }
            self.queue.add(Duty::Publish);
            self.queue.add(Duty::Lease);
        }
    }
}
