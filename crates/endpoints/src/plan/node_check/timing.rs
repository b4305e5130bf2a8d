//! When a Node is asked. A dead one is silent within [`PERIOD`] and [`TRIES`] times [`BETWEEN_TRIES`].

use std::time::Duration;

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
