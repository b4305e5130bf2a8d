//! A standby that stands in while the leader has missed a renewal.
//!
//! It takes no Lease, so a slow API server deposes nobody. Two replicas may then write at once, which is safe only for a
//! controller that checks its caches against the API server first. See [`super::Role`].

use std::{future::pending, sync::LazyLock, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{Leadership, election::Record, elector::within};
use crate::{
    ApiError,
    cli::Timing,
    metrics::{self, IntGauge},
    text::one_line,
};

/// How often an overdue Lease is read again, in case its watch lags.
const READ_AGAIN: Duration = Duration::from_secs(1);

static STANDING_IN: LazyLock<IntGauge> = LazyLock::new(|| {
    metrics::plain_gauge(
        "trimtab_standing_in",
        "1 while this standby writes in the place of a leader that has missed a renewal.",
    )
});

pub(crate) struct Standby<Read> {
    pub identity: String,
    pub timing: Timing,
    /// The Lease, from a watch.
    pub watched: watch::Receiver<Option<Record>>,
    /// Reads it past the watch.
    pub read: Read,
    /// Why this process's caches cannot be trusted.
    pub obstacles: watch::Receiver<Option<String>>,
}

impl<Read: AsyncFn() -> Result<Option<Record>, ApiError>> Standby<Read> {
    /// Passes each `elected` leadership on to `all`, and stands by between them. For ever.
    pub async fn run(
        mut self,
        mut elected: watch::Receiver<Option<Leadership>>,
        all: &watch::Sender<Option<Leadership>>,
        stopping: &CancellationToken,
    ) {
        loop {
            STANDING_IN.set(0);
            let (overdue, is_overdue) = watch::channel(false);
            let standby = Leadership::standby(is_overdue, stopping.child_token());
            let until_elected = async {
                // With no leader this process is about to be elected, and would sweep twice.
                let identity = &self.identity;
                let _ = self
                    .watched
                    .wait_for(|it| is_anothers(it.as_ref(), identity))
                    .await;
                all.send_replace(Some(standby.clone()));
                self.follow_renewals(&overdue).await;
            };
            let is_current = |it: &Option<Leadership>| it.as_ref().is_some_and(|it| !it.is_over());
            let won = tokio::select! {
                won = async { elected.wait_for(is_current).await.ok()?.clone() } => won,
                () = until_elected => None,
            };
            standby.end();
            STANDING_IN.set(0);
            let Some(leadership) = won else { return };
            all.send_replace(Some(leadership.clone()));
            leadership.over().await;
        }
    }

    async fn follow_renewals(&mut self, overdue: &watch::Sender<bool>) {
        let mut last = self.watched.borrow_and_update().clone();
        let mut due = Instant::now() + self.timing.overdue_after();
        loop {
            let current = match timeout_at(due, self.next_unlike(last.as_ref())).await {
                Ok(renewed) => Ok(renewed),
                // It may be our own watch that is silent.
                Err(_) => within(self.timing.request_deadline(), (self.read)()).await,
            };
            let mut is_overdue = false;
            due = Instant::now() + READ_AGAIN;
            match current {
                Ok(renewed) if renewed != last => {
                    last = renewed;
                    due = Instant::now() + self.timing.overdue_after();
                }
                Ok(same) => {
                    is_overdue = is_anothers(same.as_ref(), &self.identity)
                        && self.obstacles.borrow().is_none();
                }
                Err(_) => {}
            }
            if overdue.send_if_modified(|old| std::mem::replace(old, is_overdue) != is_overdue) {
                STANDING_IN.set(is_overdue.into());
                let leader = one_line(last.as_ref().map_or("", |it| &it.holder));
                if is_overdue {
                    info!("standing in for {leader}, which has missed a renewal");
                } else {
                    info!("no longer standing in");
                }
            }
        }
    }

    async fn next_unlike(&mut self, last: Option<&Record>) -> Option<Record> {
        while self.watched.changed().await.is_ok() {
            let seen = self.watched.borrow_and_update().clone();
            if seen.as_ref() != last {
                return seen;
            }
        }
        pending().await
    }
}

fn is_anothers(lease: Option<&Record>, identity: &str) -> bool {
    lease.is_some_and(|it| !it.holder.is_empty() && it.holder != identity)
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::{super::Role, *};

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Trouble {
        None,
        SilentWatch,
        NoAnswer,
        StaleCaches,
    }

    fn renewal(number: u64) -> Record {
        Record {
            holder: "leader".into(),
            duration: Duration::from_secs(15),
            stamp: number.to_string(),
        }
    }

    /// The half seconds, of the first twenty, in which it stands in for a leader that renews at `renewals` of them.
    async fn stands_in(renewals: &[u64], trouble: Trouble) -> Vec<u64> {
        let stored = watch::Sender::new(Some(renewal(0)));
        let watched = watch::Sender::new(Some(renewal(0)));
        let obstacles = watch::Sender::new(None);
        if trouble == Trouble::StaleCaches {
            obstacles.send_replace(Some("the watch of Pods is silent".to_owned()));
        }
        let standby = Standby {
            identity: "standby".into(),
            timing: Timing::default(),
            watched: watched.subscribe(),
            read: async || match trouble {
                Trouble::NoAnswer => pending().await,
                _ => Ok(stored.borrow().clone()),
            },
            obstacles: obstacles.subscribe(),
        };
        let elected = watch::Sender::new(None);
        let all = watch::Sender::new(None);
        let stopping = CancellationToken::new();
        let observe = async {
            let mut times = Vec::new();
            for time in 0..20 {
                if renewals.contains(&time) {
                    stored.send_replace(Some(renewal(time)));
                    if trouble != Trouble::SilentWatch {
                        watched.send_replace(Some(renewal(time)));
                    }
                }
                sleep(Duration::from_millis(250)).await;
                if all.borrow().as_ref().map(Leadership::role) == Some(Role::StandIn) {
                    times.push(time);
                }
                sleep(Duration::from_millis(250)).await;
            }
            times
        };
        tokio::select! {
            () = standby.run(elected.subscribe(), &all, &stopping) => unreachable!("it never ends"),
            times = observe => times,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_stands_in_only_while_the_leader_is_known_to_be_overdue() {
        for (renewals, trouble, expected) in [
            (&[4, 8, 12, 16][..], Trouble::None, &[][..]),
            (&[4, 12, 16], Trouble::None, &[9, 10, 11]),
            (&[4, 8, 12], Trouble::None, &[17, 18, 19]),
            (&[4, 8, 12, 16], Trouble::SilentWatch, &[]),
            (&[], Trouble::NoAnswer, &[]),
            (&[], Trouble::StaleCaches, &[]),
        ] {
            assert_eq!(stands_in(renewals, trouble).await, expected, "{trouble:?}");
        }
    }
}
