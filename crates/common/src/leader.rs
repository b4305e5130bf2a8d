//! Leader election on a Lease, with upstream's timing.
//!
//! No clock of another host is trusted: a Lease has expired when *we* have seen it unchanged for its
//! duration. A leader stops writing 10 s after it sent its last good renewal, 5 s before anyone may follow.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::Method;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    Api, ApiError, Collection,
    metrics::{self, IntGauge},
    text::one_line,
};

const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_PERIOD: Duration = Duration::from_secs(2);
const STANDBY_PERIOD: Duration = Duration::from_secs(1);
/// Short enough for three attempts before the renew deadline.
const ATTEMPT_DEADLINE: Duration = Duration::from_millis(2600);

pub(crate) static LEADER: LazyLock<IntGauge> = LazyLock::new(|| {
    metrics::plain_gauge(
        "trimtab_leader",
        "1 while this process reconciles: it holds the Lease, or needs none.",
    )
});

/// One unbroken stretch of leadership.
#[derive(Clone)]
pub(crate) struct Term {
    /// None where there is no election.
    valid_until: Option<Arc<Mutex<Instant>>>,
    lost: CancellationToken,
    /// No new work starts: the Lease is lost, or the process is stopping.
    over: CancellationToken,
}

impl Term {
    pub fn unelected() -> Self {
        Self::until(CancellationToken::new())
    }

    pub fn until(over: CancellationToken) -> Self {
        Self {
            valid_until: None,
            lost: CancellationToken::new(),
            over,
        }
    }

    pub fn is_over(&self) -> bool {
        self.over.is_cancelled()
    }

    pub async fn over(&self) {
        self.over.cancelled().await;
    }

    /// Runs a write only while the Lease is certain to be ours. The clock is read at every step of it,
    /// because a process that wakes from a pause runs its tasks in any order.
    pub async fn fence<T>(
        &self,
        write: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let expired = std::future::poll_fn(|_| match &self.valid_until {
            Some(until) if *until.lock() <= Instant::now() => std::task::Poll::Ready(()),
            _ => std::task::Poll::Pending,
        });
        tokio::select! {
            biased;
            () = self.lost.cancelled() => Err(ApiError::Deposed),
            () = expired => Err(ApiError::Deposed),
            outcome = write => outcome,
        }
    }
}

pub(crate) struct Elector {
    api: Api,
    leases: Collection,
    name: String,
    identity: String,
    /// The Lease as last read, whole, so that an update keeps what we do not know; and since when.
    observed: Option<(Value, Instant)>,
}

enum Attempt {
    Ours,
    Theirs(String),
}

impl Elector {
    pub fn new(api: Api, namespace: &str, identity: String) -> Self {
        let (leases, name) = (
            Collection::of::<Lease>().within(namespace),
            api.agent().to_owned(),
        );
        Self {
            api,
            leases,
            name,
            identity,
            observed: None,
        }
    }

    /// Campaigns, leads, and stands by again when the Lease is lost. For ever.
    pub async fn run(&mut self, terms: &watch::Sender<Option<Term>>, stopping: &CancellationToken) {
        loop {
            let valid_until = Arc::new(Mutex::new(self.campaign().await + RENEW_DEADLINE));
            let term = Term {
                valid_until: Some(valid_until.clone()),
                ..Term::until(stopping.child_token())
            };
            info!(lease = self.name, identity = self.identity, "leading");
            LEADER.set(1);
            terms.send_replace(Some(term.clone()));
            let why = self.keep(&valid_until).await;
            term.lost.cancel();
            term.over.cancel();
            LEADER.set(0);
            warn!(lease = self.name, "no longer leading: {why}");
        }
    }

    /// Hands the Lease back, so that a standby need not wait for it to expire.
    pub async fn resign(&mut self) {
        let release = async {
            let Some(mut lease) = self.api.get::<Value>(&self.leases, &self.name).await? else {
                return Ok(());
            };
            if holder(&lease) == self.identity {
                lease["spec"]["holderIdentity"] = "".into();
                lease["spec"]["leaseDurationSeconds"] = 1.into();
                self.api
                    .send_json(Method::PUT, &self.leases, &[&self.name], &lease)
                    .await?;
                info!(lease = self.name, "gave up the Lease");
            }
            Ok(())
        };
        let outcome = timeout(ATTEMPT_DEADLINE, release).await;
        if let Err(error) = outcome.unwrap_or(Err(ApiError::timed_out(ATTEMPT_DEADLINE))) {
            warn!(lease = self.name, "leaving the Lease to expire: {error}");
        }
    }

    /// Returns when the attempt that won began.
    async fn campaign(&mut self) -> Instant {
        let mut last_said = String::new();
        loop {
            let started = Instant::now();
            let (state, pause) = match self.attempt(false).await {
                Ok(Attempt::Ours) => return started,
                Ok(Attempt::Theirs(holder)) => (format!("{holder} leads"), None),
                Err(error) if error.is_conflict() => (last_said.clone(), None),
                Err(error) => (
                    format!("cannot take the Lease: {error}"),
                    error.retry_after(),
                ),
            };
            if state != last_said {
                info!(lease = self.name, "standing by: {}", one_line(&state));
                last_said = state;
            }
            sleep(pause.unwrap_or(STANDBY_PERIOD.mul_f64(1.0 - fastrand::f64() / 4.0))).await;
        }
    }

    /// Renews until that fails for too long, and says why it did.
    async fn keep(&mut self, valid_until: &Mutex<Instant>) -> String {
        let (mut pause, mut failure) = (RENEW_PERIOD, None);
        loop {
            let deadline = *valid_until.lock();
            sleep_until(deadline.min(Instant::now() + pause)).await;
            let started = Instant::now();
            if started >= deadline {
                return format!(
                    "not renewed for 10 s: {}",
                    failure.unwrap_or("the process was paused".to_owned())
                );
            }
            match timeout_at(deadline, self.attempt(failure.is_none())).await {
                Ok(Ok(Attempt::Ours)) => {
                    *valid_until.lock() = started + RENEW_DEADLINE;
                    (pause, failure) = (RENEW_PERIOD.saturating_sub(started.elapsed()), None);
                }
                Ok(Ok(Attempt::Theirs(holder))) => {
                    return format!("{} has the Lease", one_line(&holder));
                }
                Ok(Err(error)) => {
                    pause = error.retry_after().unwrap_or(Duration::from_millis(250));
                    failure = Some(error.to_string());
                }
                Err(_) => failure = Some("no answer".to_owned()),
            }
        }
    }

    /// Takes or renews the Lease. With `just_written`, what we last wrote spares the read.
    async fn attempt(&mut self, just_written: bool) -> Result<Attempt, ApiError> {
        let attempt = async {
            let current = match &self.observed {
                Some((lease, _)) if just_written => Some(lease.clone()),
                _ => self.api.get::<Value>(&self.leases, &self.name).await?,
            };
            if let Some(lease) = &current
                && self
                    .observed
                    .as_ref()
                    .is_none_or(|(seen, _)| seen["spec"] != lease["spec"])
            {
                self.observed = Some((lease.clone(), Instant::now()));
            }
            // A Lease that was deleted still binds us until it would have expired.
            if let Some((seen, since)) = &self.observed
                && !["", &self.identity].contains(&holder(seen))
                && since.elapsed()
                    < seen["spec"]["leaseDurationSeconds"]
                        .as_u64()
                        .map_or(LEASE_DURATION, Duration::from_secs)
            {
                return Ok(Attempt::Theirs(holder(seen).to_owned()));
            }
            let (method, path) = if current.is_some() {
                (Method::PUT, &[&*self.name][..])
            } else {
                (Method::POST, &[][..])
            };
            let written = self
                .api
                .send_json(method, &self.leases, path, &self.claim(current))
                .await?;
            self.observed = Some((written, Instant::now()));
            Ok(Attempt::Ours)
        };
        timeout(ATTEMPT_DEADLINE, attempt)
            .await
            .unwrap_or(Err(ApiError::timed_out(ATTEMPT_DEADLINE)))
    }

    fn claim(&self, current: Option<Value>) -> Value {
        let now = json!(MicroTime(jiff::Timestamp::now()));
        let transitions = current.as_ref().map_or(0, |it| {
            it["spec"]["leaseTransitions"].as_u64().unwrap_or(0) + 1
        });
        let mut lease = current.unwrap_or_else(|| {
            json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": self.name } })
        });
        if holder(&lease) != self.identity {
            lease["spec"]["holderIdentity"] = self.identity.as_str().into();
            lease["spec"]["acquireTime"] = now.clone();
            lease["spec"]["leaseTransitions"] = transitions.into();
        }
        lease["spec"]["leaseDurationSeconds"] = LEASE_DURATION.as_secs().into();
        lease["spec"]["renewTime"] = now;
        lease
    }
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_is_not_sent_once_the_renew_deadline_has_passed() {
        let valid_until = Some(Arc::new(Mutex::new(Instant::now() + RENEW_DEADLINE)));
        let term = Term {
            valid_until,
            ..Term::unelected()
        };
        assert!(term.fence(async { Ok(()) }).await.is_ok());
        let delayed = async {
            sleep(RENEW_DEADLINE).await;
            Ok(())
        };
        assert!(matches!(term.fence(delayed).await, Err(ApiError::Deposed)));
    }
}
