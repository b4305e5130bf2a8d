//! Runs the steps that `WatchState` asks for, against anything that lists and watches, and keeps their times.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    WatchStatus,
    audit::{AuditQuery, AuditResult},
    state::{Restart, Step, WatchState},
    wire::{Change, Identity},
};
use crate::ApiError;

/// A server may take this long to begin a watch, or to answer the audit.
const OPEN_DEADLINE: Duration = Duration::from_secs(20);

/// One kind on one cluster, and the cache that its objects go to.
pub(super) trait Server {
    type Stream;

    /// Returns the list's revision; none if the kind is optional and not served.
    async fn list(
        &mut self,
        since: Option<&str>,
        tracker: &Tracker<'_>,
    ) -> Result<Option<String>, ApiError>;
    async fn ask(&mut self, query: &AuditQuery) -> Result<AuditResult, ApiError>;
    async fn open(&mut self, revision: &str, lifetime: Duration) -> Result<Self::Stream, ApiError>;
    async fn follow(&mut self, stream: Self::Stream, tracker: &Tracker<'_>)
    -> Result<(), ApiError>;
    fn afford_audit(&self) -> bool;
    fn restarted(&mut self, cause: &Restart);
    /// What to say if the kind is not served.
    fn advice(&self) -> Option<String>;
}

/// Why the rest of the process ends a watch early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Interruption {
    ServerChanged,
    RecheckRequested,
    Rewound,
}

pub(super) trait Interruptions {
    async fn next(&mut self) -> Interruption;
}

/// The state, whose status is published after every change.
pub(super) struct Tracker<'a> {
    state: Mutex<WatchState>,
    status: &'a watch::Sender<WatchStatus>,
}

impl<'a> Tracker<'a> {
    pub fn new(state: WatchState, status: &'a watch::Sender<WatchStatus>) -> Self {
        Self {
            state: Mutex::new(state),
            status,
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut WatchState, Instant) -> T) -> T {
        let now = Instant::now();
        let mut state = self.state.lock();
        let outcome = change(&mut state, now);
        let new = state.status(now);
        self.status.send_if_modified(|status| {
            let differs = *status != new;
            if differs
                && let Some(problem) = &new.problem
                && let Some(count) = crate::log::admit(problem)
            {
                tracing::warn!("{problem}{count}");
            }
            *status = new;
            differs
        });
        outcome
    }

    /// `change` is none for a bookmark.
    pub fn saw(&self, object: &Identity, change: Option<Change>) {
        self.update(|state, now| state.saw(object, change, now));
    }

    /// Ends when the open watch is overdue.
    async fn overdue(&self) {
        loop {
            let deadline = self.state.lock().overdue_at();
            match deadline {
                Some(time) if time > Instant::now() => sleep_until(time).await,
                _ => return,
            }
        }
    }

    /// Publishes staleness on time, whichever step is hanging.
    async fn keep_time(&self) {
        loop {
            let now = Instant::now();
            let stale_at = self.state.lock().stale_at();
            // A failure may bring that time forward, though never to before a whole period from then.
            sleep_until(
                stale_at.clamp(now + Duration::from_secs(1), now + Duration::from_secs(20)),
            )
            .await;
            self.update(|_, _| ());
        }
    }
}

/// Never returns.
pub(super) async fn drive(
    server: &mut impl Server,
    interruptions: &mut impl Interruptions,
    tracker: &Tracker<'_>,
) {
    let steps = async {
        loop {
            let step = tracker.update(|state, now| state.next_step(now, || server.afford_audit()));
            // A list goes on where it is: it may be nearly done, and fails by itself on a dead server.
            let is_list = matches!(step, Step::List(_));
            let (restart, pause) = tokio::select! {
                biased;
                restart = interruption(interruptions, tracker), if !is_list => (restart, Duration::ZERO),
                outcome = take(step, server, tracker) => outcome,
            };
            if let Some(cause) = &restart {
                server.restarted(cause);
            }
            if !pause.is_zero() {
                tokio::select! {
                    biased;
                    _ = interruption(interruptions, tracker) => {}
                    () = sleep(pause) => {}
                }
            }
        }
    };
    tokio::join!(steps, tracker.keep_time());
}

/// Waits for an interruption that ends the present step.
async fn interruption(
    interruptions: &mut impl Interruptions,
    tracker: &Tracker<'_>,
) -> Option<Restart> {
    loop {
        match interruptions.next().await {
            Interruption::ServerChanged => return Some(Restart::Failover),
            Interruption::Rewound => {
                tracker.update(|state, _| state.rewind());
                return None;
            }
            Interruption::RecheckRequested if tracker.update(WatchState::request_recheck) => {
                return None;
            }
            Interruption::RecheckRequested => {}
        }
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(OPEN_DEADLINE, request)
        .await
        .map_err(|_| ApiError::timed_out(OPEN_DEADLINE))?
}

/// Returns what has gone wrong, and how long to pause.
async fn take(
    step: Step,
    server: &mut impl Server,
    tracker: &Tracker<'_>,
) -> (Option<Restart>, Duration) {
    let outcome = async {
        Ok(match step {
            Step::List(since) => match server.list(since.as_deref(), tracker).await? {
                Some(revision) => {
                    tracker.update(|state, now| state.listed(revision, now));
                    (None, Duration::ZERO)
                }
                None => (None, tracker.update(WatchState::absent)),
            },
            Step::Ask(query) => {
                let answer = in_time(server.ask(&query)).await?;
                (
                    tracker.update(|state, now| state.answered(query, &answer, now)),
                    Duration::ZERO,
                )
            }
            Step::Watch { revision, lifetime } => {
                let asked = Instant::now();
                let stream = in_time(server.open(&revision, lifetime)).await?;
                tracker.update(|state, now| state.opened(asked + lifetime, now + lifetime));
                tokio::select! {
                    biased;
                    outcome = server.follow(stream, tracker) => outcome.map(|()| tracker.update(WatchState::ended))?,
                    () = tracker.overdue() => tracker.update(WatchState::overdue),
                }
            }
        })
    };
    outcome.await.unwrap_or_else(|error: ApiError| {
        tracker.update(|state, now| state.failed(&error, server.advice().as_deref(), now))
    })
}
