//! The Lease that lists the Nodes which `--node-check` finds silent. A new process goes on from it, and the
//! subcommands read it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_common::Text;

pub const LEASE: &str = "trimtab-endpoints-node-check";
/// Annotations: the Nodes' names, with commas between.
const WITHDRAWN: &str = "trimtab.dev/silent-nodes";
const SPARED: &str = "trimtab.dev/unjudged-nodes";
/// All Nodes may be out of reach, and their names would not fit in an annotation.
const MOST_SPARED: usize = 100;
/// A list that is not renewed counts no longer: the check may have been turned off.
const LASTS: Duration = Duration::from_mins(1);
pub const RENEWAL_PERIOD: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SilentNodes {
    #[serde(rename = "silentNodes")]
    pub withdrawn: BTreeSet<Text>,
    /// Some or all of those whose Pods stay.
    #[serde(rename = "unjudgedNodes")]
    pub spared: BTreeSet<Text>,
}

impl SilentNodes {
    pub fn new(withdrawn: &BTreeSet<Text>, spared: &BTreeSet<Text>) -> Self {
        Self {
            withdrawn: withdrawn.clone(),
            spared: spared.iter().take(MOST_SPARED).cloned().collect(),
        }
    }

    /// Empty if `lease` has run out.
    pub fn listed_on(lease: &Lease, now: Timestamp) -> Self {
        let renewed = lease.spec.as_ref().and_then(|it| it.renew_time.as_ref());
        let ends = renewed.and_then(|it| it.0.checked_add(LASTS).ok());
        if ends.is_none_or(|ends| now >= ends) {
            return Self::default();
        }
        let read = |annotation| {
            let list = lease.annotations().get(annotation);
            let names = list.into_iter().flat_map(|it| it.split(','));
            names.filter(|it| !it.is_empty()).map(Text::from).collect()
        };
        Self {
            withdrawn: read(WITHDRAWN),
            spared: read(SPARED),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.withdrawn.is_empty() && self.spared.is_empty()
    }

    /// The whole Lease, which serves as a merge patch too.
    pub fn lease(&self, now: Timestamp) -> Value {
        let annotations =
            json!({ WITHDRAWN: joined(&self.withdrawn), SPARED: joined(&self.spared) });
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": { "name": LEASE, "annotations": annotations },
            "spec": {
                "renewTime": now.strftime("%FT%T%.6fZ").to_string(),
                "leaseDurationSeconds": LASTS.as_secs(),
            },
        })
    }
}

pub fn joined(nodes: &BTreeSet<Text>) -> String {
    nodes.iter().map(|it| &**it).collect::<Vec<_>>().join(",")
}
