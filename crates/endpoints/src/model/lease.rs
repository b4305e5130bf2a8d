//! What matters of an application's Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1 as coordination;
use trimtab_common::text::one_line;

/// Two records differ if the Lease has been renewed or has changed hands, and for nothing else.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    /// Empty if it has been given up.
    pub holder: String,
    /// By the holder's clock.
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

    /// The holder, as it may stand in a message.
    pub fn printable_holder(&self) -> String {
        one_line(&self.holder.chars().take(253).collect::<String>())
    }

    /// Tells this renewal from every other. Policies' statuses store it.
    pub fn renewal(&self) -> String {
        let holder = self.printable_holder();
        let pod = holder.split('_').next().unwrap_or_default().to_owned();
        match self.renewed {
            Some(time) => format!("{pod} at {time}"),
            None => pod,
        }
    }
}
