//! When a subcommand sends a request again. The rules are kubectl's.

use std::time::Duration;

use tracing::{debug, warn};

use super::ApiError;

const MOST_RETRIES: u32 = 10;
const AFTER_LOST_ANSWER: Duration = Duration::from_secs(1);
/// A longer pause would pass for a hang.
const LONGEST_SILENT_PAUSE: Duration = Duration::from_secs(5);

/// The retries that one request has left.
#[derive(Default)]
pub(crate) struct Retries(u32);

impl Retries {
    pub fn as_kubectl() -> Self {
        Self(MOST_RETRIES)
    }

    /// Waits until the request may be sent again. False, at once, if it has failed for good.
    pub async fn wait(&mut self, error: &ApiError, is_read: bool) -> bool {
        let Some(pause) = self.next_pause(error, is_read) else {
            return false;
        };
        let line = format!("trying again in {}s: {error}", pause.as_secs());
        if pause > LONGEST_SILENT_PAUSE {
            warn!("{line}");
        } else {
            debug!("{line}");
        }
        tokio::time::sleep(pause).await;
        true
    }

    fn next_pause(&mut self, error: &ApiError, is_read: bool) -> Option<Duration> {
        self.0 = self.0.checked_sub(1)?;
        match error {
            ApiError::Refused(refusal) if matches!(refusal.code, 429 | 500..) => {
                refusal.retry_after
            }
            // A write may have had its effect.
            ApiError::Interrupted(_) if is_read => Some(AFTER_LOST_ANSWER),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Refusal;

    fn refused(code: u16, seconds: Option<u64>) -> ApiError {
        ApiError::Refused(Refusal {
            code,
            retry_after: seconds.map(Duration::from_secs),
            ..Refusal::default()
        })
    }

    #[test]
    fn only_an_invitation_or_a_lost_read_is_retried() {
        for (error, of_read, of_write) in [
            (refused(429, Some(3)), Some(3), Some(3)),
            (refused(503, Some(1)), Some(1), Some(1)),
            (refused(503, None), None, None),
            (refused(409, Some(1)), None, None),
            (ApiError::Interrupted("reset".into()), Some(1), None),
            (ApiError::Unreachable("refused".into()), None, None),
        ] {
            let pause = |is_read| {
                Retries::as_kubectl()
                    .next_pause(&error, is_read)
                    .map(|it| it.as_secs())
            };
            assert_eq!((pause(true), pause(false)), (of_read, of_write), "{error}");
        }
    }
}
