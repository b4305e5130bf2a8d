//! The address of an API server.

use std::{fmt, net::Ipv4Addr, str::FromStr};

use http::{Uri, uri::Scheme};

/// Scheme, host, port and path prefix of an API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerUrl(Uri);

impl ServerUrl {
    pub(super) fn uri(&self) -> &Uri {
        &self.0
    }

    pub(super) fn is_tls(&self) -> bool {
        self.0.scheme() == Some(&Scheme::HTTPS)
    }

    pub(super) fn join(&self, path_and_query: &str) -> Result<Uri, http::uri::InvalidUri> {
        format!("{self}{path_and_query}").parse()
    }
}

impl FromStr for ServerUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected https://HOST[:PORT][/PREFIX]";
        let text = text.trim();
        // As kubectl, take a bare HOST:PORT to mean HTTPS.
        let text = if text.contains("://") {
            text.to_owned()
        } else {
            format!("https://{text}")
        };
        // A chart writes `[$(HOST_IP)]` without knowing the Node's family.
        let is_ipv4 = text
            .split(['[', ']'])
            .nth(1)
            .is_some_and(|host| host.parse::<Ipv4Addr>().is_ok());
        let text = if is_ipv4 {
            text.replacen(['[', ']'], "", 2)
        } else {
            text
        };
        let uri: Uri = text.parse().map_err(|_| FORM)?;
        let authority = uri
            .authority()
            .filter(|authority| !authority.host().is_empty())
            .ok_or(FORM)?;
        if authority.as_str().contains('@') {
            return Err("credentials belong in the kubeconfig, not in the URL");
        }
        let bad_port = authority.as_str() != authority.host()
            && authority.port_u16().is_none_or(|port| port == 0);
        if bad_port || uri.query().is_some() || !matches!(uri.scheme_str(), Some("https" | "http"))
        {
            return Err(FORM);
        }
        Ok(Self(uri))
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let authority = self
            .0
            .authority()
            .map_or("", |authority| authority.as_str());
        write!(
            f,
            "{}://{authority}{}",
            self.0.scheme_str().unwrap_or_default(),
            self.0.path().trim_end_matches('/')
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_as_people_type_them() {
        for (typed, meant) in [
            (" https://lb:6443/ ", "https://lb:6443/api"),
            ("https://[10.0.0.1]:6443", "https://10.0.0.1:6443/api"),
            ("lb:6443", "https://lb:6443/api"),
            ("https://[fd00::1]:6443", "https://[fd00::1]:6443/api"),
            (
                "https://rancher/k8s/clusters/c1/",
                "https://rancher/k8s/clusters/c1/api",
            ),
        ] {
            assert_eq!(
                typed.parse::<ServerUrl>().unwrap().join("/api").unwrap(),
                meant
            );
        }
        for bad in [
            "",
            "ftp://lb",
            "https://lb:99999",
            "https://lb:0",
            "https://u:p@lb",
            "https://lb?x",
            "a b",
        ] {
            assert!(bad.parse::<ServerUrl>().is_err(), "{bad:?}");
        }
    }
}
