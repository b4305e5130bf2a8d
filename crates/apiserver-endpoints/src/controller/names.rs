//! Resolves `--address`es, again and again.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, ensure};
use tracing::{info, warn};

use super::{Duty, Keeper, metrics};
use crate::{
    cli::Host,
    plan::{members::Addresses, objects::publishable},
};

const PERIOD: Duration = Duration::from_secs(2);

/// A host's addresses that could be published; never none. The system's resolver has its own deadlines.
pub async fn resolve(host: &Host) -> anyhow::Result<Addresses> {
    let name = match host {
        Host::Ip(ip) => return Ok([*ip].into()),
        Host::Name(name) => name,
    };
    let found = tokio::net::lookup_host((&**name, 0))
        .await
        .map_err(|error| anyhow::anyhow!("cannot resolve {name}: {error}"))?;
    let addresses: Addresses = found
        .map(|socket| socket.ip().to_canonical())
        .filter(|ip| publishable(*ip))
        .collect();
    ensure!(
        !addresses.is_empty(),
        "{name} has only loopback or link-local addresses"
    );
    Ok(addresses)
}

impl Keeper {
    pub(super) async fn follow_name(self, host: Host) {
        let name = host.to_string();
        let mut failing = false;
        loop {
            let outcome = resolve(&host).await.and_then(|mut addresses| {
                let family = self.state.lock().cluster_ip.as_ref().map(IpAddr::is_ipv4);
                addresses.retain(|ip| family.is_none_or(|is_ipv4| is_ipv4 == ip.is_ipv4()));
                (!addresses.is_empty())
                    .then_some(addresses)
                    .with_context(|| format!("{name} has no address of the Service's family"))
            });
            metrics::UNRESOLVED.add(i64::from(outcome.is_err()) - i64::from(failing));
            let was_failing = std::mem::replace(&mut failing, outcome.is_err());
            match outcome {
                Ok(addresses) => {
                    if self
                        .state
                        .lock()
                        .resolved
                        .insert(name.clone(), addresses.clone())
                        .as_ref()
                        != Some(&addresses)
                    {
                        info!("--address {name} is {addresses:?}");
                        self.queue.add(Duty::Publish);
                    }
                }
                Err(error) if !was_failing => warn!("{error}; keeping its last addresses"),
                Err(_) => {}
            }
            if matches!(host, Host::Ip(_)) {
                return;
            }
            tokio::time::sleep(PERIOD).await;
        }
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
