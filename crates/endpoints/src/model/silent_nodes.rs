//! The Lease that lists the Nodes which `--node-check` has withdrawn. A new process goes on from it, and the
//! subcommands read it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab_common::Text;

pub const LEASE: &str = "trimtab-endpoints-node-check";
/// Annotation: the Nodes' names, with commas between.
const NODES: &str = "trimtab.dev/silent-nodes";
/// A list that is not renewed counts no longer: the check may have been turned off.
const LASTS: Duration = Duration::from_mins(1);
pub const RENEWAL_PERIOD: Duration = Duration::from_secs(15);

/// The Nodes that `lease` lists, unless it has run out.
pub fn listed(lease: &Lease, now: Timestamp) -> BTreeSet<Text> {
    let renewed = lease.spec.as_ref().and_then(|it| it.renew_time.as_ref());
    let ends = renewed.and_then(|it| it.0.checked_add(LASTS).ok());
    let list = lease.annotations().get(NODES);
    let current = list.filter(|_| ends.is_some_and(|ends| now < ends));
    let names = current.into_iter().flat_map(|it| it.split(','));
    names.filter(|it| !it.is_empty()).map(Text::from).collect()
}

/// The whole Lease, which serves as a merge patch too.
pub fn lease(nodes: &BTreeSet<Text>, now: Timestamp) -> Value {
    let names: Vec<_> = nodes.iter().map(|it| &**it).collect();
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": { "name": LEASE, "annotations": { NODES: names.join(",") } },
        "spec": {
            "renewTime": now.strftime("%FT%T%.6fZ").to_string(),
            "leaseDurationSeconds": LASTS.as_secs(),
        },
    })
}
