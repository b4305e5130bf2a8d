//! Runs the steps that the machine asks for, against anything that lists and watches, and keeps their times.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    WatchStatus,
    audit::{Answer, Change, Question},
    machine::{Machine, Restart, Step},
    wire::Identity,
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
    async fn ask(&mut self, question: &Question) -> Result<Answer, ApiError>;
    async fn open(&mut self, revision: &str, lifetime: Duration) -> Result<Self::Stream, ApiError>;
    async fn follow(&mut self, stream: Self::Stream, tracker: &Tracker<'_>)
    -> Result<(), ApiError>;
    fn afford_audit(&self) -> bool;
    fn restarted(&mut self, cause: &Restart);
    /// What to say if the kind is not served.
    fn advice(&self) -> Option<String>;
}

/// News from the rest of the process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Interruption {
    ServerChanged,
    Doubt,
    Rewound,
}

pub(super) trait Interruptions {
    async fn next(&mut self) -> Interruption;
}

/// The machine, whose status is published after every change.
pub(super) struct Tracker<'a> {
    machine: Mutex<Machine>,
    status: &'a watch::Sender<WatchStatus>,
}

impl<'a> Tracker<'a> {
    pub fn new(machine: Machine, status: &'a watch::Sender<WatchStatus>) -> Self {
        Self {
            machine: Mutex::new(machine),
            status,
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Machine, Instant) -> T) -> T {
        let now = Instant::now();
        let mut machine = self.machine.lock();
        let outcome = change(&mut machine, now);
        let new = machine.status(now);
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
        self.update(|machine, now| machine.saw(object, change, now));
    }

    /// Ends when the open watch is overdue.
    async fn overdue(&self) {
        loop {
            let deadline = self.machine.lock().overdue_at();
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
            let stale_at = self.machine.lock().stale_at();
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
    news: &mut impl Interruptions,
    tracker: &Tracker<'_>,
) {
    let steps = async {
        loop {
            let step =
                tracker.update(|machine, now| machine.next_step(now, || server.afford_audit()));
            // A list goes on where it is: it may be nearly done, and fails by itself on a dead server.
            let is_list = matches!(step, Step::List(_));
            let (restart, pause) = tokio::select! {
                biased;
                restart = interruption(news, tracker), if !is_list => (restart, Duration::ZERO),
                outcome = take(step, server, tracker) => outcome,
            };
            if let Some(cause) = &restart {
                server.restarted(cause);
            }
            if !pause.is_zero() {
                tokio::select! {
                    biased;
                    _ = interruption(news, tracker) => {}
                    () = sleep(pause) => {}
                }
            }
        }
    };
    tokio::join!(steps, tracker.keep_time());
}

/// Waits for news that ends the present step.
async fn interruption(news: &mut impl Interruptions, tracker: &Tracker<'_>) -> Option<Restart> {
    loop {
        match news.next().await {
            Interruption::ServerChanged => return Some(Restart::Failover),
            Interruption::Rewound => {
                tracker.update(|machine, _| machine.rewind());
                return None;
            }
            Interruption::Doubt if tracker.update(Machine::doubt) => return None,
            Interruption::Doubt => {}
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
                    tracker.update(|machine, now| machine.listed(revision, now));
                    (None, Duration::ZERO)
                }
                None => (None, tracker.update(Machine::absent)),
            },
            Step::Ask(question) => {
                let answer = in_time(server.ask(&question)).await?;
                (
                    tracker.update(|machine, now| machine.answered(question, &answer, now)),
                    Duration::ZERO,
                )
            }
            Step::Watch { revision, lifetime } => {
                let asked = Instant::now();
                let stream = in_time(server.open(&revision, lifetime)).await?;
                tracker.update(|machine, now| machine.opened(asked + lifetime, now + lifetime));
                tokio::select! {
                    biased;
                    outcome = server.follow(stream, tracker) => outcome.map(|()| tracker.update(Machine::ended))?,
                    () = tracker.overdue() => tracker.update(Machine::overdue),
                }
            }
        })
    };
    outcome.await.unwrap_or_else(|error: ApiError| {
        tracker.update(|machine, now| machine.failed(&error, server.advice().as_deref(), now))
    })
}
