//! An instance's Lease: which server it stands beside, and which servers it finds answering.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use anyhow::Context;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::ResourceExt;
use serde_json::{Value, json};

/// Marks the Leases of instances.
/// Every instance's Lease has this label.
pub const LABEL: &str = "trimtab.dev/apiserver-member";
const ADDRESS: &str = "trimtab.dev/address";
const ANSWERING: &str = "trimtab.dev/answering";

pub const RENEW_PERIOD: Duration = Duration::from_secs(1);
/// For this long after a renewal, an instance's report that a server answers keeps that server published.
/// It is what a host that dies whole costs, so it leaves room for one late renewal and no more.
pub const PEER_REPORT_LASTS: Duration = Duration::from_millis(2200);
/// For this long after a renewal, a Lease announces its server.
pub const ANNOUNCES_FOR: Duration = Duration::from_secs(15);
/// After this long, any instance deletes the Lease.
pub const ABANDONED_AFTER: Duration = Duration::from_mins(1);

/// What an instance says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub server: SocketAddr,
    pub answering: BTreeSet<SocketAddr>,
}

impl Member {
    pub fn from_lease(lease: &Lease) -> anyhow::Result<Self> {
        let annotation = |name| lease.annotations().get(name).map_or("", String::as_str);
        let socket = |name, text: &str| {
            text.parse::<SocketAddr>()
                .with_context(|| format!("annotation {name}: {text:?} is not IP:PORT"))
        };
        let server = socket(ADDRESS, annotation(ADDRESS))?;
        anyhow::ensure!(
            server.port() != 0 && super::address::publishable(server.ip()),
            "annotation {ADDRESS}: {server} cannot be an endpoint"
        );
        let answering = annotation(ANSWERING)
            .split_terminator(',')
            .map(|text| socket(ANSWERING, text));
        Ok(Self {
            server,
            answering: answering.collect::<Result<_, _>>()?,
        })
    }

    /// The Lease that says this: a whole object, or a merge patch.
    pub fn to_lease(&self, name: &str, holder: &str, now: jiff::Timestamp) -> Value {
        let answering: Vec<_> = self.answering.iter().map(ToString::to_string).collect();
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": name,
                "labels": { LABEL: "true" },
                "annotations": { ADDRESS: self.server.to_string(), ANSWERING: answering.join(",") },
            },
            "spec": { "holderIdentity": holder, "leaseDurationSeconds": ANNOUNCES_FOR.as_secs(), "renewTime": MicroTime(now) },
        })
    }
}
