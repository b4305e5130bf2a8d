//! Addresses of API servers, and the hosts that `--address` names.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::ensure;
pub use trimtab_common::hosts::{Host, publishable};

pub type Addresses = BTreeSet<IpAddr>;

/// Those of a host's addresses that could be published; never none.
pub fn only_publishable(host: &Host, mut found: Addresses) -> anyhow::Result<Addresses> {
    found.retain(|ip| publishable(*ip));
    ensure!(
        !found.is_empty(),
        "{host} has only loopback or link-local addresses"
    );
    Ok(found)
}

pub async fn resolve(host: &Host) -> anyhow::Result<Addresses> {
    only_publishable(host, host.resolve().await?)
}
