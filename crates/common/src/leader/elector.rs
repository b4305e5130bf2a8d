//! Campaigns, renews and resigns, against anything that stores a Lease.

use std::{sync::LazyLock, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    Leadership,
    election::{Election, Record},
};
use crate::{
    ApiError,
    cli::Timing,
    health::Check,
    metrics::{self, IntGauge},
    text::one_line,
};

/// A leader bears with a problem for this long, such as a 401 while its token is replaced.
const UNFIT_AFTER: Duration = Duration::from_secs(2);

pub(crate) static LEADER: LazyLock<IntGauge> = LazyLock::new(|| {
    metrics::plain_gauge(
        "trimtab_leader",
        "1 while this process reconciles: it holds the Lease, or needs none.",
    )
});

/// One Lease. A write succeeds only if nobody else has written since this store last read or wrote.
pub(crate) trait Store {
    fn name(&self) -> &str;
    async fn read(&mut self) -> Result<Option<Record>, ApiError>;
    async fn write(&mut self, holder: &str, duration: Duration) -> Result<(), ApiError>;
}

pub(crate) struct Elector<S> {
    store: S,
    identity: String,
    timing: Timing,
    election: Election,
    readiness: Check,
}

enum Attempt {
    /// With the time at which the write was sent.
    Ours(Instant),
    Theirs(String),
}

pub(super) async fn within<T>(
    deadline: Duration,
    request: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    timeout(deadline, request)
        .await
        .map_err(|_| ApiError::timed_out(deadline))?
}

/// Waits until the process has had a problem for a while, and returns it.
async fn lasting(obstacles: &mut watch::Receiver<Option<String>>) -> String {
    loop {
        let problem = match obstacles
            .wait_for(Option::is_some)
            .await
            .map(|it| it.clone())
        {
            Ok(problem) => problem.unwrap_or_default(),
            Err(_) => std::future::pending().await,
        };
        if timeout(UNFIT_AFTER, obstacles.wait_for(Option::is_none))
            .await
            .is_err()
        {
            return problem;
        }
    }
}

impl<S: Store> Elector<S> {
    pub fn new(store: S, identity: String, timing: Timing, readiness: Check) -> Self {
        readiness.report(None);
        Self {
            store,
            election: Election::new(identity.clone(), Instant::now()),
            identity,
            timing,
            readiness,
        }
    }

    /// Campaigns, leads, and stands by again when the Lease is lost. For ever. While `obstacles` names a reason why
    /// this process cannot do the work, it leaves the Lease to another.
    pub async fn run(
        &mut self,
        leaderships: &watch::Sender<Option<Leadership>>,
        mut obstacles: watch::Receiver<Option<String>>,
        stopping: &CancellationToken,
    ) {
        self.election.resume(Instant::now());
        loop {
            let sent = self.campaign(&mut obstacles).await;
            let leadership = Leadership::elected(sent, self.timing, stopping.child_token());
            info!(
                lease = self.store.name(),
                identity = self.identity,
                "leading"
            );
            LEADER.set(1);
            leaderships.send_replace(Some(leadership.clone()));
            // The Lease is left to expire, not handed back: a write that has just been cut off may still land.
            let why = tokio::select! {
                biased;
                why = self.keep(&leadership, sent) => why,
                problem = lasting(&mut obstacles) => format!("giving the Lease up: {problem}"),
            };
            leadership.end();
            LEADER.set(0);
            warn!(lease = self.store.name(), "no longer leading: {why}");
        }
    }

    /// Hands the Lease back, so that a standby need not wait for it to expire.
    pub async fn resign(&mut self) {
        let release = async {
            if self
                .store
                .read()
                .await?
                .is_some_and(|lease| lease.holder == self.identity)
            {
                self.store.write("", Duration::from_secs(1)).await?;
                info!(lease = self.store.name(), "gave up the Lease");
            }
            Ok(())
        };
        if let Err(error) = within(self.timing.request_deadline(), release).await {
            warn!(
                lease = self.store.name(),
                "leaving the Lease to expire: {error}"
            );
        }
    }

    /// Returns when the write that won was sent.
    async fn campaign(&mut self, obstacles: &mut watch::Receiver<Option<String>>) -> Instant {
        let mut last_said = String::new();
        loop {
            if obstacles.borrow().is_some() {
                self.readiness.report(None);
                let _ = obstacles.wait_for(Option::is_none).await;
                self.election.resume(Instant::now());
            }
            let mut pause = self
                .timing
                .retry_period
                .mul_f64(0.5 - fastrand::f64() / 8.0);
            let state = match self.attempt(true).await {
                Ok(Attempt::Ours(sent)) => return sent,
                Ok(Attempt::Theirs(holder)) => format!("{holder} leads"),
                Err(error) if error.is_conflict() => last_said.clone(),
                Err(error) => {
                    // Nobody would lead for as long as a proxy's mistake in Retry-After says.
                    pause = pause.max(
                        error
                            .retry_after()
                            .unwrap_or_default()
                            .min(Duration::from_secs(5)),
                    );
                    format!("cannot take the Lease: {error}")
                }
            };
            if state != last_said {
                info!(
                    lease = self.store.name(),
                    "standing by: {}",
                    one_line(&state)
                );
                last_said = state;
            }
            sleep(pause).await;
        }
    }

    /// Renews until that fails for too long, and says why it did.
    async fn keep(&mut self, leadership: &Leadership, mut sent: Instant) -> String {
        let Timing {
            renew_deadline,
            retry_period,
            ..
        } = self.timing;
        let mut next = sent + retry_period;
        let mut failure = None;
        loop {
            let deadline = sent + renew_deadline;
            sleep_until(deadline.min(next)).await;
            if Instant::now() >= deadline {
                let why = failure.unwrap_or("the process was paused".to_owned());
                return format!("not renewed for {} s: {why}", renew_deadline.as_secs_f64());
            }
            // What we last wrote spares the read, unless a write has failed since.
            match timeout_at(deadline, self.attempt(failure.is_some())).await {
                Ok(Ok(Attempt::Ours(time))) => {
                    sent = time;
                    leadership.extend(sent);
                    next = sent + retry_period;
                    failure = None;
                }
                Ok(Ok(Attempt::Theirs(holder))) => {
                    return format!("{} has the Lease", one_line(&holder));
                }
                Ok(Err(error)) => {
                    next = Instant::now() + error.retry_after().unwrap_or(retry_period / 8);
                    failure = Some(error.to_string());
                }
                Err(_) => failure = Some("no answer".to_owned()),
            }
        }
    }

    /// Takes or renews the Lease. Each request has a deadline of its own, so that a slow server is no obstacle.
    async fn attempt(&mut self, read_first: bool) -> Result<Attempt, ApiError> {
        let deadline = self.timing.request_deadline();
        let requests = async {
            if read_first {
                let current = within(deadline, self.store.read()).await?;
                if let Some(holder) = self.election.read(current, Instant::now()) {
                    return Ok(Attempt::Theirs(holder.to_owned()));
                }
            }
            let sent = Instant::now();
            within(
                deadline,
                self.store
                    .write(&self.identity, self.timing.stored_duration()),
            )
            .await?;
            self.election.claimed(sent);
            Ok(Attempt::Ours(sent))
        };
        let outcome: Result<_, ApiError> = requests.await;
        if let Err(error) = &outcome {
            self.election.failed(error.to_string());
        }
        self.readiness.report(self.election.problem(Instant::now()));
        outcome
    }
}
