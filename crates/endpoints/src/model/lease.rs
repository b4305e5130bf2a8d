//! What matters of an application's Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1 as coordination;

/// Two records differ if the Lease has been renewed or has changed hands, and for nothing else.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    /// Empty if it has been given up.
    pub holder: String,
    /// By the holder's clock, and so only ever compared with another renewal.
    pub renewed: Option<jiff::Timestamp>,
    /// None for a Lease that never expires.
    pub duration: Option<Duration>,
}

impl Lease {
    pub fn from_resource(lease: coordination::Lease) -> Self {
        let spec = lease.spec.unwrap_or_default();
        let seconds = spec
            .lease_duration_seconds
            .and_then(|it| u64::try_from(it).ok());
        Self {
            holder: spec.holder_identity.unwrap_or_default(),
            renewed: spec.renew_time.map(|time| time.0),
            duration: seconds.map(Duration::from_secs),
        }
    }

    /// The Pod that the holder names. No Pod's name has an underscore.
    pub fn pod_name(&self) -> &str {
        self.holder.split('_').next().unwrap_or_default()
    }

    /// Tells this renewal from every other.
    pub fn renewal(&self) -> String {
        let pod: String = self.pod_name().chars().take(253).collect();
        match self.renewed {
            Some(time) => format!("{pod} at {time}"),
            None => pod,
        }
    }
}
