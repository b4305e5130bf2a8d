//! Resolves `--address`es, again and again.

use std::{net::IpAddr, time::Duration};

use anyhow::ensure;
use tracing::{info, warn};

use super::{context::Context, key::ReconcileKey, metrics};
use crate::model::address::{Addresses, Host, only_publishable};

const PERIOD: Duration = Duration::from_secs(2);

pub(super) async fn follow_name(context: Context, host: Host) {
    let name = host.to_string();
    let mut failing = false;
    let record = |found: anyhow::Result<Addresses>| {
        let outcome = found.and_then(|found| {
            let mut addresses = only_publishable(&host, found)?;
            let family = context
                .state
                .lock()
                .observed
                .cluster_ip
                .as_ref()
                .map(IpAddr::is_ipv4);
            addresses.retain(|ip| family.is_none_or(|is_ipv4| is_ipv4 == ip.is_ipv4()));
            ensure!(
                !addresses.is_empty(),
                "{name} has no address of the Service's family"
            );
            Ok(addresses)
        });
        metrics::UNRESOLVED.add(i64::from(outcome.is_err()) - i64::from(failing));
        let was_failing = std::mem::replace(&mut failing, outcome.is_err());
        match outcome {
            Ok(addresses) => {
                if context
                    .state
                    .lock()
                    .observed
                    .resolved
                    .insert(name.clone(), addresses.clone())
                    .as_ref()
                    != Some(&addresses)
                {
                    info!("--address {name} is {addresses:?}");
                    context.queue.add(ReconcileKey::Publish);
                }
            }
            Err(error) if !was_failing => warn!("{error}; keeping its last addresses"),
            Err(_) => {}
        }
    };
    host.follow(PERIOD, record).await;
}
