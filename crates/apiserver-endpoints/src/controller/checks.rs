//! Asks each server's `/readyz`, again and again.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::{context::Context, key::ReconcileKey, metrics, state::State};
use crate::model::probe::{DEADLINE, PERIOD, checker};

/// Bounds the rate of checks, however often Leases change.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// Gives a task to exactly the servers that the last plan wants checked.
pub fn start_and_stop(context: &Context, state: &mut State) {
    let wanted = &state.observed.checks;
    state
        .check_tasks
        .retain(|server, _| wanted.contains_key(server));
    for &server in wanted.keys() {
        let start = || {
            context
                .process
                .spawn_while_held(keep_checking(context.clone(), server))
        };
        state.check_tasks.entry(server).or_insert_with(start);
    }
}

async fn keep_checking(context: Context, server: SocketAddr) {
    let check = checker(context.process.api(), server);
    let mut recheck = context.state.lock().recheck.subscribe();
    // Losing our own connection is the earliest sign that a server has died.
    let mut failovers = context.process.api().server_changes();
    loop {
        let started = Instant::now();
        let outcome = check().await;
        // A failure that took longer than any deadline shows that this process was paused, not that the server is down.
        if outcome.is_ok() || started.elapsed() < DEADLINE + PERIOD * 2 {
            record(&context, server, outcome);
        }
        tokio::time::sleep(LEAST_PAUSE).await;
        tokio::select! {
            () = tokio::time::sleep(PERIOD.saturating_sub(started.elapsed())) => {}
            Ok(()) = recheck.changed() => {}
            Ok(()) = failovers.changed() => {}
        }
    }
}

fn record(context: &Context, server: SocketAddr, outcome: Result<(), String>) {
    let result = if outcome.is_ok() { "passed" } else { "failed" };
    metrics::CHECKS.with_label_values(&[result]).inc();
    let mut state = context.state.lock();
    let Some(history) = state.observed.checks.get_mut(&server) else {
        return;
    };
    if history.observe(outcome.is_ok(), Instant::now()) {
        match outcome {
            Ok(()) => info!("{server} is ready"),
            Err(why) => warn!("{server} is down: {why}"),
        }
        context.queue.add(ReconcileKey::Publish);
        context.queue.add(ReconcileKey::Lease);
    }
}
