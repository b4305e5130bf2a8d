//! Asks one Node whether it is there, for ever.

use std::{future::pending, net::SocketAddr, sync::Arc};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use trimtab_common::probe::is_reachable;

use crate::plan::node_check::{Reach, timing::*};

/// Dropping it ends the checks.
pub struct Prober {
    pub address: SocketAddr,
    reach: Arc<Mutex<Reach>>,
    _task: AbortOnDropHandle<()>,
}

impl Prober {
    /// Probers with the same `origin` share their batches.
    pub fn start(thread: &Handle, origin: Instant, address: SocketAddr) -> Self {
        let reach = Arc::default();
        let task = thread.spawn(follow(origin, address, Arc::clone(&reach)));
        Self {
            address,
            reach,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn reach(&self) -> Reach {
        *self.reach.lock()
    }
}

async fn follow(origin: Instant, address: SocketAddr, reach: Arc<Mutex<Reach>>) {
    // The Nodes' checks are spread over the period.
    let mut due = Instant::now() + PERIOD.mul_f64(fastrand::f64());
    loop {
        due = next_batch(origin, due);
        sleep_until(due).await;
        let was_silent = *reach.lock() == Reach::Silent;
        // Boxed, so that a task is small between its checks.
        let answers = if was_silent {
            Box::pin(timeout(PERIOD, is_reachable(address))).await == Ok(true)
        } else {
            Box::pin(insist(address, || *reach.lock() = Reach::Late)).await
        };
        *reach.lock() = if answers {
            Reach::Answers
        } else {
            Reach::Silent
        };
        due = Instant::now().max(due + PERIOD);
    }
}

/// Tries are counted, and not time, so that a pause of this process makes no Node silent.
async fn insist(address: SocketAddr, report_late: impl Fn()) -> bool {
    let mut open = FuturesUnordered::new();
    for tried in 0..TRIES {
        if tried == TRIES_UNTIL_LATE {
            report_late();
        }
        // The first stays open for a distant Node. The others close, or a large outage would use up the sockets.
        let patience = BETWEEN_TRIES * if tried == 0 { TRIES } else { 3 };
        open.push(timeout(patience, is_reachable(address)));
        let answer = async {
            while let Some(outcome) = open.next().await {
                if outcome == Ok(true) {
                    return;
                }
            }
            pending::<()>().await;
        };
        if timeout(BETWEEN_TRIES, answer).await.is_ok() {
            return true;
        }
    }
    false
}
