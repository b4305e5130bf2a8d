//! Hosts that users name as endpoints, and the addresses that those have.

use std::{collections::BTreeSet, fmt, net::IpAddr, str::FromStr, time::Duration};

use tokio::time::sleep;

const NOT_PUBLISHABLE: &str =
    "a loopback, link-local, multicast or unspecified address cannot be an endpoint";

/// An address, or a name for some.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// An address that is [`publishable`].
    Ip(IpAddr),
    /// A DNS name, in lower case.
    Name(String),
}

/// Whether Pods could reach something there, and the API server would accept it as an endpoint.
pub fn publishable(ip: IpAddr) -> bool {
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(link_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

/// Reads an address that is [`publishable`]. `::ffff:a.b.c.d` is IPv4.
pub fn address(text: &str) -> Result<IpAddr, &'static str> {
    match any_address(text) {
        Some(ip) if publishable(ip) => Ok(ip),
        Some(_) => Err(NOT_PUBLISHABLE),
        None => Err("expected an IP address"),
    }
}

fn any_address(text: &str) -> Option<IpAddr> {
    let ip: IpAddr = text.trim().trim_matches(['[', ']']).parse().ok()?;
    Some(ip.to_canonical())
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if any_address(text).is_some() {
            return address(text).map(Self::Ip);
        }
        let name = text.trim().to_ascii_lowercase();
        let is_label = |label: &&str| {
            (1..=63).contains(&label.len())
                && label
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let labels: Vec<_> = name.strip_suffix('.').unwrap_or(&name).split('.').collect();
        let last = labels.last().copied().unwrap_or_default();
        // A last label of digits is a mistyped IP, which the resolver would read in its own way.
        if name.len() > 254 || !labels.iter().all(is_label) || last.parse::<u64>().is_ok() {
            return Err("expected an IP address or a DNS name, without a scheme or a port");
        }
        if last == "localhost" {
            return Err("a loopback address cannot be an endpoint");
        }
        Ok(Self::Name(name))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

impl Host {
    /// All its addresses, publishable or not. The system's resolver takes a thread for each lookup, so this is for a few names.
    pub async fn resolve(&self) -> anyhow::Result<BTreeSet<IpAddr>> {
        let name = match self {
            Self::Ip(ip) => return Ok([*ip].into()),
            Self::Name(name) => name,
        };
        let outcome = tokio::net::lookup_host((&**name, 0)).await;
        let found = outcome.map_err(|error| anyhow::anyhow!("cannot resolve {name}: {error}"))?;
        Ok(found.map(|socket| socket.ip().to_canonical()).collect())
    }

    /// Resolves it now and, if it is a name, again after each `pause`.
    pub async fn follow(
        &self,
        pause: Duration,
        mut record: impl FnMut(anyhow::Result<BTreeSet<IpAddr>>),
    ) {
        loop {
            record(self.resolve().await);
            if matches!(self, Self::Ip(_)) {
                return;
            }
            sleep(pause).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_read_as_people_type_them() {
        for (text, expected) in [
            (" DB.Example.net ", Some("db.example.net")),
            ("db.example.net.", Some("db.example.net.")),
            ("[2001:DB8::1]", Some("2001:db8::1")),
            ("::ffff:203.0.113.7", Some("203.0.113.7")),
            ("::ffff:127.0.0.1", None),
            ("169.254.0.1", None),
            ("app.localhost", None),
            ("203.0.113", None),
            ("010.0.0.1", None),
            ("db.example.net:5432", None),
            ("https://db.example.net", None),
            ("", None),
        ] {
            let host = text.parse::<Host>().ok().map(|it| it.to_string());
            assert_eq!(host.as_deref(), expected, "{text:?}");
        }
    }
}
