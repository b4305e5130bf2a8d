//! When a Node is asked. A dead one is silent within [`PERIOD`] and [`TRIES`] times [`BETWEEN_TRIES`].

use std::time::Duration;

use tokio::time::Instant;

/// From the start of one check of a Node to the next.
pub const PERIOD: Duration = Duration::from_millis(1100);
/// A check that has no answer tries again this soon, and does not wait for the kernel to resend.
pub const BETWEEN_TRIES: Duration = Duration::from_millis(125);
/// With 5 % of the packets lost each way, all of them fail once in 10^11 checks.
pub const TRIES: u32 = 11;
/// After so many a Node is late. The rest last a period, so when the first of many is silent, all the others are late.
pub const TRIES_UNTIL_LATE: u32 = 2;
/// How often the results are looked at.
pub const REVIEW_PERIOD: Duration = Duration::from_millis(100);
/// Checks begin in batches, this far apart. Waking the thread for each check would cost as much as the check.
const BETWEEN_BATCHES: Duration = Duration::from_millis(22);

/// When the first batch at or after `earliest` begins, if one began at `origin`.
pub fn next_batch(origin: Instant, earliest: Instant) -> Instant {
    let step = BETWEEN_BATCHES.as_nanos();
    let batches = (earliest - origin).as_nanos().div_ceil(step);
    origin + Duration::from_nanos_u128(batches * step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_that_start_at_any_time_share_batches_and_keep_their_period() {
        let origin = Instant::now();
        let at = |millis| origin + Duration::from_millis(millis);
        for (earliest, expected) in [(0, 0), (1, 22), (21, 22), (22, 22), (5000, 5016)] {
            let batch = next_batch(origin, at(earliest));
            assert_eq!(batch, at(expected));
            assert_eq!(next_batch(origin, batch + PERIOD), batch + PERIOD);
        }
    }
}
