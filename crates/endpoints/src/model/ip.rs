//! IP addresses as the API server accepts them and as endpoints may hold them.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
};

/// An IP family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Family {
    /// IPv4
    V4,
    /// IPv6
    V6,
}

impl Family {
    /// Kubernetes' name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        }
    }

    /// The family of that name.
    pub fn named(name: &str) -> Option<Self> {
        [Self::V4, Self::V6]
            .into_iter()
            .find(|family| family.name() == name)
    }

    /// The family of `ip`.
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why some text cannot be an endpoint's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadIp {
    /// It is no address at all.
    #[error("is not an IP address")]
    Unparsable,
    /// The API server would refuse the whole object for it.
    #[error("is a loopback, link-local or unspecified address")]
    Special,
}

/// Parses an address into its canonical form. Leading zeros are decimal, and `::ffff:a.b.c.d` is IPv4.
pub fn parse_ip(text: &str) -> Result<IpAddr, BadIp> {
    let ip = text
        .parse()
        .or_else(|_| without_leading_zeros(text).parse::<IpAddr>())
        .map_err(|_| BadIp::Unparsable)?
        .to_canonical();
    let link_local = match ip {
        IpAddr::V4(ip) => {
            ip.is_link_local() || ip.to_bits() >> 8 == Ipv4Addr::new(224, 0, 0, 0).to_bits() >> 8
        }
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.segments()[0] & 0xff0f == 0xff02,
    };
    if link_local || ip.is_loopback() || ip.is_unspecified() {
        Err(BadIp::Special)
    } else {
        Ok(ip)
    }
}

fn without_leading_zeros(text: &str) -> String {
    let trim = |group: &'_ str| {
        let digits = group.trim_end_matches(['.', ':']).len();
        let zeros = group.len() - group.trim_start_matches('0').len();
        group[zeros.min(digits.saturating_sub(1))..].to_owned()
    };
    text.split_inclusive(['.', ':']).map(trim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_that_the_server_accepts_is_made_canonical() {
        for (text, expected) in [
            ("FD00:0:0::0001", Ok("fd00::1")),
            ("010.001.000.004", Ok("10.1.0.4")),
            ("::ffff:10.1.0.5", Ok("10.1.0.5")),
            ("::ffff:010.1.0.5", Ok("10.1.0.5")),
            ("fd00::00000a", Ok("fd00::a")),
            ("10.1.0", Err(BadIp::Unparsable)),
            ("10.1.0.256", Err(BadIp::Unparsable)),
            ("0é", Err(BadIp::Unparsable)),
            ("", Err(BadIp::Unparsable)),
            ("127.0.0.1", Err(BadIp::Special)),
            ("169.254.0.9", Err(BadIp::Special)),
            ("224.0.0.9", Err(BadIp::Special)),
            ("fe80::1", Err(BadIp::Special)),
            ("ff02::1", Err(BadIp::Special)),
            ("::", Err(BadIp::Special)),
        ] {
            assert_eq!(
                parse_ip(text).map(|ip| ip.to_string()),
                expected.map(String::from),
                "{text}"
            );
        }
    }
}
