//! Pauses between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that double from `first` to `longest`, each lengthened by up to a tenth so that clients spread out.
pub(crate) struct Backoff {
    policy: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let policy = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .without_max_times();
        Self {
            policy,
            pauses: policy.build(),
        }
    }

    pub fn next(&mut self) -> Duration {
        // The crate's own jitter adds up to as much again, which would overshoot the bounds that the docs give.
        self.pauses
            .next()
            .unwrap_or_default()
            .mul_f64(1.0 + fastrand::f64() / 10.0)
    }

    pub fn reset(&mut self) {
        self.pauses = self.policy.build();
    }
}
