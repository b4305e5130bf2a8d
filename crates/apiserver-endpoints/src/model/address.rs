//! Addresses of API servers, and the hosts that `--address` names.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::ensure;

pub type Addresses = BTreeSet<IpAddr>;

/// Whether Pods could reach a server there, and the API server would accept it as an endpoint.
pub fn publishable(ip: IpAddr) -> bool {
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(link_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

/// A value of `--address`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Ip(IpAddr),
    Name(String),
}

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

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
