//! The guard that every write goes through.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{ApiError, cli::Timing};

/// By then each watch has brought what a standby wrote, or the process is unready and no longer leads.
const RIVALRY: Duration = Duration::from_secs(30);

/// What this process is to the other replicas, for the length of one reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It holds the Lease, or needs none, and no other replica writes.
    Leader,
    /// It holds the Lease, but has lately missed a renewal, so a standby may have written too.
    LateLeader,
    /// It writes in the place of a leader that has missed a renewal, and that may be writing too.
    StandIn,
    /// It plans, so as to know what is still to be done, and writes nothing.
    Standby,
}

impl Role {
    /// Whether it holds the Lease, or needs none.
    pub fn leads(self) -> bool {
        matches!(self, Self::Leader | Self::LateLeader)
    }

    /// Whether another replica may have written from a newer view of the cluster than ours.
    pub fn has_rival(self) -> bool {
        self != Self::Leader
    }
}

/// One unbroken stretch of leadership, or of standing by for a leader.
#[derive(Clone)]
pub(crate) struct Leadership {
    basis: Basis,
    lost: CancellationToken,
    /// No new work starts: the Lease is lost, or the process is stopping.
    over: CancellationToken,
}

#[derive(Clone)]
enum Basis {
    NoElection,
    Elected(Arc<Mutex<Renewals>>),
    /// True while the leader is overdue.
    Standby(watch::Receiver<bool>),
}

struct Renewals {
    timing: Timing,
    last_sent: Instant,
    /// When one was last answered so late that a standby may have stepped in.
    last_late: Option<Instant>,
}

impl Renewals {
    fn is_overdue(&self) -> bool {
        self.last_sent.elapsed() > self.timing.overdue_after()
    }
}

impl Leadership {
    pub fn unelected() -> Self {
        Self::until(CancellationToken::new())
    }

    pub fn until(over: CancellationToken) -> Self {
        Self {
            basis: Basis::NoElection,
            lost: CancellationToken::new(),
            over,
        }
    }

    /// `sent` is when the write that won was sent.
    pub(super) fn elected(sent: Instant, timing: Timing, over: CancellationToken) -> Self {
        let renewals = Renewals {
            timing,
            last_sent: sent,
            last_late: None,
        };
        Self {
            basis: Basis::Elected(Arc::new(Mutex::new(renewals))),
            ..Self::until(over)
        }
    }

    pub(super) fn standby(is_overdue: watch::Receiver<bool>, over: CancellationToken) -> Self {
        Self {
            basis: Basis::Standby(is_overdue),
            ..Self::until(over)
        }
    }

    /// Takes in a renewal that was sent at `sent`, and has just been answered.
    pub(super) fn extend(&self, sent: Instant) {
        if let Basis::Elected(renewals) = &self.basis {
            let mut renewals = renewals.lock();
            if renewals.is_overdue() {
                renewals.last_late = Some(Instant::now());
            }
            renewals.last_sent = sent;
        }
    }

    pub fn role(&self) -> Role {
        match &self.basis {
            Basis::NoElection => Role::Leader,
            Basis::Elected(renewals) => {
                let renewals = renewals.lock();
                let was_late = renewals.last_late.is_some_and(|it| it.elapsed() < RIVALRY);
                if was_late || renewals.is_overdue() {
                    Role::LateLeader
                } else {
                    Role::Leader
                }
            }
            Basis::Standby(is_overdue) if *is_overdue.borrow() => Role::StandIn,
            Basis::Standby(_) => Role::Standby,
        }
    }

    /// Calls `act` each time that this standby begins to stand in.
    pub async fn on_standing_in(&self, act: impl Fn()) {
        if let Basis::Standby(is_overdue) = &self.basis {
            let mut is_overdue = is_overdue.clone();
            while is_overdue.changed().await.is_ok() {
                if *is_overdue.borrow_and_update() {
                    act();
                }
            }
        }
    }

    pub(super) fn end(&self) {
        self.lost.cancel();
        self.over.cancel();
    }

    pub fn is_over(&self) -> bool {
        self.over.is_cancelled()
    }

    pub async fn over(&self) {
        self.over.cancelled().await;
    }

    /// False once another process may have taken the Lease from us.
    pub(super) fn is_valid(&self) -> bool {
        let is_in_time = match &self.basis {
            Basis::Elected(renewals) => {
                let renewals = renewals.lock();
                renewals.last_sent.elapsed() < renewals.timing.renew_deadline
            }
            Basis::NoElection | Basis::Standby(_) => true,
        };
        is_in_time && !self.lost.is_cancelled()
    }

    /// Runs `work` only while this stretch is valid. The clock is read at every step of it,
    /// because a process that wakes from a pause runs its tasks in any order.
    pub async fn guard<T, E: From<ApiError>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let expired = std::future::poll_fn(|_| {
            if self.is_valid() {
                std::task::Poll::Pending
            } else {
                std::task::Poll::Ready(())
            }
        });
        tokio::select! {
            biased;
            () = self.lost.cancelled() => Err(ApiError::Deposed.into()),
            () = expired => Err(ApiError::Deposed.into()),
            outcome = work => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    fn elected() -> Leadership {
        Leadership::elected(Instant::now(), Timing::default(), CancellationToken::new())
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_reckons_with_a_stand_in_from_a_missed_renewal_on() {
        let leadership = elected();
        let renew_after = async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            let before = leadership.role();
            leadership.extend(Instant::now());
            [before, leadership.role()]
        };
        assert_eq!(renew_after(2).await, [Role::Leader; 2]);
        assert_eq!(renew_after(3).await, [Role::LateLeader; 2]);
        for _ in 0..14 {
            assert_eq!(renew_after(2).await, [Role::LateLeader; 2]);
        }
        assert_eq!(renew_after(2).await, [Role::Leader; 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_is_not_sent_once_the_renew_deadline_has_passed() {
        let deadline = Duration::from_secs(10);
        let leadership = elected();
        assert!(
            leadership
                .guard(async { Ok::<_, ApiError>(()) })
                .await
                .is_ok()
        );
        let delayed = async {
            sleep(deadline).await;
            Ok(())
        };
        assert!(matches!(
            leadership.guard(delayed).await,
            Err(ApiError::Deposed)
        ));
    }
}
