//! How the API servers are found.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
};

use super::address::Host;

/// The flags, once they are known to agree.
#[derive(Clone)]
pub(crate) enum Mode {
    /// `lease`, or with a count `master-count`.
    Beside {
        own: SocketAddr,
        count: Option<NonZeroUsize>,
    },
    Static {
        hosts: Vec<Host>,
        port: u16,
        checked: bool,
    },
}

impl Mode {
    /// The literal addresses that the flags give, and the flag that gives them.
    pub fn literal_addresses(&self) -> (&'static str, Vec<IpAddr>) {
        match self {
            Self::Beside { own, .. } => ("--advertise-address", vec![own.ip()]),
            Self::Static { hosts, .. } => (
                "--address",
                hosts
                    .iter()
                    .filter_map(|host| {
                        if let Host::Ip(ip) = host {
                            Some(*ip)
                        } else {
                            None
                        }
                    })
                    .collect(),
            ),
        }
    }
}
