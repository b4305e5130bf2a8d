//! The guard that every write goes through.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::ApiError;

/// One unbroken stretch of leadership.
#[derive(Clone)]
pub(crate) struct Leadership {
    /// None where there is no election.
    valid_until: Option<Arc<Mutex<Instant>>>,
    lost: CancellationToken,
    /// No new work starts: the Lease is lost, or the process is stopping.
    over: CancellationToken,
}

impl Leadership {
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

    pub(super) fn elected(valid_until: Instant, over: CancellationToken) -> Self {
        Self {
            valid_until: Some(Arc::new(Mutex::new(valid_until))),
            ..Self::until(over)
        }
    }

    pub(super) fn extend(&self, time: Instant) {
        if let Some(until) = &self.valid_until {
            *until.lock() = time;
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

    /// Whether the Lease is certain to be ours now.
    pub(super) fn is_valid(&self) -> bool {
        !self.lost.is_cancelled()
            && self
                .valid_until
                .as_ref()
                .is_none_or(|until| Instant::now() < *until.lock())
    }

    /// Runs `work` only while the Lease is certain to be ours. The clock is read at every step of it,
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
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_is_not_sent_once_the_renew_deadline_has_passed() {
        let deadline = Duration::from_secs(10);
        let leadership = Leadership::elected(Instant::now() + deadline, CancellationToken::new());
        assert!(
            leadership
                .guard(async { Ok::<_, ApiError>(()) })
                .await
                .is_ok()
        );
        let delayed = async {
            tokio::time::sleep(deadline).await;
            Ok(())
        };
        assert!(matches!(
            leadership.guard(delayed).await,
            Err(ApiError::Deposed)
        ));
    }
}
