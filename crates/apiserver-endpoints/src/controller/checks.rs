//! Asks each server's `/readyz`, again and again.

use std::{net::SocketAddr, time::Instant};

use tracing::{info, warn};
use trimtab_common::probe::Schedule;

use super::{context::Context, key::ReconcileKey, metrics, state::State};
use crate::model::probe::{DEADLINE, PERIOD, checker};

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
    let recheck = context.state.lock().recheck.subscribe();
    // Losing our own connection is the earliest sign that a server has died.
    let failovers = context.process.api().server_changes();
    // Kept from one pause to the next, so that a signal during a check is not missed.
    let signals = tokio::sync::Mutex::new((recheck, failovers));
    let hurry = async || {
        let (recheck, failovers) = &mut *signals.lock().await;
        tokio::select! {
            Ok(()) = recheck.changed() => {}
            Ok(()) = failovers.changed() => {}
            else => std::future::pending().await,
        }
    };
    let schedule = Schedule {
        period: PERIOD,
        deadline: DEADLINE,
    };
    schedule
        .repeat(check, hurry, |outcome| record(&context, server, outcome))
        .await;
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
