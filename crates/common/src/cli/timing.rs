//! The flags that time an election.

use std::time::Duration;

use anyhow::ensure;

use super::duration;

/// The timing of leader election, as kube-controller-manager's flags of the same names set it.
#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Shared flags", about = None, long_about = None)]
pub(crate) struct Timing {
    /// How long a standby waits for a Lease that is not renewed, rounded up to seconds
    #[arg(long = "leader-elect-lease-duration", global = true, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    pub lease_duration: Duration,

    /// How long a leader goes on without a renewal. Less than the Lease's duration
    #[arg(long = "leader-elect-renew-deadline", global = true, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub renew_deadline: Duration,

    /// How often the Lease is renewed. A standby reads it twice as often
    #[arg(long = "leader-elect-retry-period", global = true, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    pub retry_period: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }
}

impl Timing {
    /// Upstream's rules, and a floor that spares the API server.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.lease_duration > self.renew_deadline,
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline"
        );
        ensure!(
            self.renew_deadline > self.retry_period.mul_f64(1.2),
            "--leader-elect-renew-deadline must be more than 1.2 times --leader-elect-retry-period"
        );
        ensure!(
            self.retry_period >= Duration::from_millis(50),
            "--leader-elect-retry-period must be at least 50ms"
        );
        Ok(())
    }

    /// For one request, so that a second fits before the renew deadline.
    pub fn request_deadline(&self) -> Duration {
        self.renew_deadline.mul_f64(0.4).max(Duration::from_secs(1))
    }

    /// A leader whose Lease has gone unchanged for this long has missed a renewal.
    pub fn overdue_after(&self) -> Duration {
        self.retry_period + Duration::from_millis(500)
    }

    /// A Lease holds whole seconds.
    pub fn stored_duration(&self) -> Duration {
        Duration::from_secs(
            self.lease_duration.as_secs() + u64::from(self.lease_duration.subsec_nanos() > 0),
        )
    }
}
