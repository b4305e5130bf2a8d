//! Probes the API servers, and sends each request to the one that is in use.

use std::{sync::LazyLock, time::Duration};

use futures::{StreamExt, stream::FuturesOrdered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, MissedTickBehavior},
};
use tracing::warn;

use super::choice::{Advice, Choice};
use crate::{
    client::ApiError,
    log, metrics,
    metrics::{IntCounter, IntGauge},
    text::one_line,
};

const PROBE_PERIOD: Duration = Duration::from_millis(500);

const PROBE_DEADLINE: Duration = Duration::from_millis(1500);

/// When servers race to take over, each place in the order of preference is worth this much.
const HEAD_START: Duration = Duration::from_millis(100);

static FAILOVERS: LazyLock<IntCounter> = LazyLock::new(|| {
    metrics::plain_counter(
        "trimtab_api_failovers_total",
        "Changes of API server, returns included.",
    )
});

static POSITION: LazyLock<IntGauge> = LazyLock::new(|| {
    metrics::plain_gauge(
        "trimtab_api_server_position",
        "Which --api-server is in use, from 0 for the most preferred.",
    )
});

/// The servers, in order of preference. There is at least one.
pub(crate) trait Servers {
    fn count(&self) -> usize;
    fn name(&self, position: usize) -> String;
    async fn probe(&self, position: usize, deadline: Duration) -> Result<(), ApiError>;
}

pub(crate) struct Failover<S> {
    pub servers: S,
    choice: Mutex<Choice>,
    /// The position of the server in use.
    pub active: watch::Sender<usize>,
    extended: Notify,
}

impl<S: Servers> Failover<S> {
    pub fn new(servers: S) -> Self {
        LazyLock::force(&FAILOVERS);
        LazyLock::force(&POSITION);
        Self {
            choice: Mutex::new(Choice::new(servers.count())),
            active: watch::Sender::new(0),
            extended: Notify::new(),
            servers,
        }
    }

    /// Takes the servers that have been added into use.
    pub fn note_new_servers(&self) {
        self.choice.lock().extend_to(self.servers.count());
        self.extended.notify_one();
    }

    /// Sends a request to the server in use, and on to the next one only where that cannot repeat a write.
    pub async fn send<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        is_read: bool,
        send_to: impl Fn(usize) -> F,
    ) -> Result<T, ApiError> {
        let mut untried = self.servers.count();
        loop {
            untried -= 1;
            let mut changes = self.active.subscribe();
            let position = *changes.borrow_and_update();
            let outcome = tokio::select! {
                biased;
                outcome = send_to(position) => outcome,
                _ = changes.changed(), if is_read && untried > 0 => continue,
            };
            let error = match outcome {
                Err(error @ (ApiError::Unreachable(_) | ApiError::Interrupted(_))) => error,
                answer => return answer,
            };
            if self.servers.count() > 1 && *self.active.borrow() == position {
                self.leave(position, &error).await;
                self.guess(position, &error);
            }
            let may_resend = is_read || matches!(error, ApiError::Unreachable(_));
            if untried == 0 || !may_resend || *self.active.borrow() == position {
                return Err(error);
            }
        }
    }

    /// Moves to the most preferred server that is ready, or says what is wrong with each.
    pub async fn find_ready(&self, deadline: Duration) -> Result<(), Vec<(String, ApiError)>> {
        let from = *self.active.borrow();
        let probe =
            |position| async move { (position, self.servers.probe(position, deadline).await) };
        let mut probes: FuturesOrdered<_> = (0..self.servers.count()).map(probe).collect();
        let mut failures: Vec<(String, ApiError)> = Vec::new();
        while let Some((position, outcome)) = probes.next().await {
            let Err(error) = outcome else {
                let why = failures
                    .get(from)
                    .map_or("a preferred server is ready".into(), |(_, error)| {
                        error.to_string()
                    });
                self.switch(from, position, &why);
                return Ok(());
            };
            failures.push((self.servers.name(position), error));
        }
        Err(failures)
    }

    /// Leaves a server that turns unready, and returns to a preferred one that has recovered. For ever.
    pub async fn supervise(&self) {
        loop {
            let count = self.servers.count();
            let probes = (0..count).map(|position| self.keep_probing(position));
            tokio::select! {
                _ = futures::future::join_all(probes), if count > 1 => {}
                () = self.extended.notified() => {}
            }
        }
    }

    async fn keep_probing(&self, position: usize) {
        let mut ticks = tokio::time::interval(PROBE_PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if !self.choice.lock().is_worth_probing(position) {
                continue;
            }
            let outcome = self.servers.probe(position, PROBE_DEADLINE).await;
            let advice = self.choice.lock().probed(position, outcome.is_ok());
            let active = *self.active.borrow();
            match (advice, outcome) {
                (Advice::Return, _) => self.switch(active, position, "a preferred server is ready"),
                (Advice::Leave, Err(error)) => self.leave(position, &error).await,
                _ => {}
            }
        }
    }

    /// Moves to whichever other server is first to prove ready. If none is, as with etcd down, stays.
    async fn leave(&self, from: usize, why: &ApiError) {
        let others = (0..self.servers.count()).filter(|&position| position != from);
        let probe = |(rank, position)| {
            Box::pin(async move {
                tokio::time::sleep(HEAD_START * rank).await;
                self.servers
                    .probe(position, PROBE_DEADLINE)
                    .await
                    .map(|()| position)
            })
        };
        if let Ok((position, _)) = futures::future::select_ok((0..).zip(others).map(probe)).await {
            self.switch(from, position, &why.to_string());
        }
    }

    fn switch(&self, from: usize, to: usize, why: &str) {
        if self.choice.lock().switch(from, to) {
            self.announce();
            if let Some(count) = log::admit(&format!("failover from {from} to {to}")) {
                warn!(from = %self.servers.name(from), to = %self.servers.name(to), "changing API server: {}{count}", one_line(why));
            }
        }
    }

    fn guess(&self, from: usize, why: &ApiError) {
        let guessed = self.choice.lock().guess(from, Instant::now());
        if let Some(to) = guessed {
            self.announce();
            if let Some(count) = log::admit("no server is ready") {
                warn!(from = %self.servers.name(from), to = %self.servers.name(to), "changing API server, though none is ready: {}{count}", one_line(&why.to_string()));
            }
        }
    }

    fn announce(&self) {
        let active = self.choice.lock().active();
        FAILOVERS.inc();
        POSITION.set(metrics::level(active));
        self.active.send_replace(active);
    }
}
