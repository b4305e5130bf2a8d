//! A plan in terms of what is published, whichever slice happens to hold it.

use std::collections::{BTreeMap, BTreeSet};

use md5::{Digest, Md5};
use serde::Serialize;
use trimtab_common::Text;

use crate::{
    model::{Address, Endpoint, Endpoints, Meta, Slice, Target, names},
    plan::{Edit, Plan},
};

/// One fact that the cluster has and should not, or lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    /// `Endpoints`, `EndpointSlice`, or `Service` for a fault in its selector.
    pub kind: &'static str,
    pub fact: String,
    pub change: Side,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// The cluster has it, and Trimtab would take it away.
    Remove,
    /// Trimtab would add it.
    Add,
}

/// Every difference that `plan` would mend; none only if it has no changes.
pub fn of(plan: &Plan) -> BTreeSet<Difference> {
    let mut balance: BTreeMap<(&'static str, String), i64> = BTreeMap::new();
    for change in &plan.changes {
        let (kind, before, after) = match &change.edit {
            Edit::Endpoints(step) => (
                "Endpoints",
                step.before().map(endpoints_facts),
                step.after().map(endpoints_facts),
            ),
            Edit::Slice(step) => (
                "EndpointSlice",
                step.before().map(slice_facts),
                step.after().map(slice_facts),
            ),
        };
        for (facts, weight) in [(before, -1), (after, 1)] {
            facts
                .into_iter()
                .flatten()
                .for_each(|fact| *balance.entry((kind, fact)).or_default() += weight);
        }
    }
    let side = |weight: i64| if weight < 0 { Side::Remove } else { Side::Add };
    let unbalanced = balance.into_iter().filter(|(_, weight)| *weight != 0);
    let mut differences: BTreeSet<_> = unbalanced
        .map(|((kind, fact), weight)| Difference {
            kind,
            fact,
            change: side(weight),
        })
        .collect();
    if differences.is_empty()
        && let Some(change) = plan.changes.first()
    {
        let kind = if matches!(change.edit, Edit::Slice(_)) {
            "EndpointSlice"
        } else {
            "Endpoints"
        };
        differences.insert(Difference {
            kind,
            fact: format!("another grouping: {}", change.reason),
            change: Side::Add,
        });
    }
    differences
}

fn meta_facts(meta: &Meta, what: &str) -> Vec<String> {
    let name = &meta.key.name;
    let labels = meta
        .labels
        .iter()
        .map(|(key, value)| format!("{name}: label {key}={value}"));
    let annotations = meta.annotations.iter().map(|(key, value)| match &**key {
        // A spec is long, and its `send` may hold a password.
        names::LAST_POLICY => {
            let digest = Md5::digest(value.as_bytes());
            format!("{name}: annotation {key}, the spec with the digest {digest:.8x}")
        }
        _ => format!("{name}: annotation {key}={value}"),
    });
    let owners = meta
        .owners
        .iter()
        .map(|owner| format!("{name}: owner {} {} {}", owner.kind, owner.name, owner.uid));
    labels
        .chain(annotations)
        .chain(owners)
        .chain([format!("{name}: {what}")])
        .collect()
}

fn slice_facts(slice: &Slice) -> Vec<String> {
    let mut facts = meta_facts(&slice.meta, &format!("an {} slice", slice.address_type()));
    facts.extend(
        slice
            .endpoints
            .iter()
            .map(|endpoint| format!("{} on {}", describe_endpoint(endpoint), slice.ports)),
    );
    if slice.endpoints.is_empty() {
        facts.push(format!(
            "{}: empty, with {}",
            slice.meta.key.name, slice.ports
        ));
    }
    facts
}

fn endpoints_facts(endpoints: &Endpoints) -> Vec<String> {
    let mut facts = meta_facts(&endpoints.meta, "the object");
    for subset in &endpoints.subsets {
        facts.extend(subset.addresses().map(|(address, ready)| {
            format!("{} on {}", describe_address(address, ready), subset.ports)
        }));
    }
    facts
}

fn describe_endpoint(endpoint: &Endpoint) -> String {
    let conditions = endpoint.conditions;
    let flags = [
        ("ready", conditions.ready),
        ("serving", conditions.serving),
        ("terminating", conditions.terminating),
    ];
    let mut words: Vec<_> = endpoint.addresses.iter().map(ToString::to_string).collect();
    words.extend(endpoint.target.as_deref().map(describe_target));
    words.extend(
        flags
            .iter()
            .filter_map(|(name, value)| Some(format!("{name}={}", (*value)?))),
    );
    words.extend(named([
        ("hostname", &endpoint.hostname),
        ("node", &endpoint.node),
        ("zone", &endpoint.zone),
    ]));
    words.extend(
        endpoint
            .hints
            .iter()
            .flat_map(|hints| hints.zones.iter().chain(&hints.nodes))
            .map(|name| format!("for={name}")),
    );
    words.join(" ")
}

fn describe_address(address: &Address, ready: bool) -> String {
    let mut words = vec![address.ip.to_string()];
    words.extend(address.target.as_deref().map(describe_target));
    words.push(format!("ready={ready}"));
    words.extend(named([
        ("hostname", &address.hostname),
        ("node", &address.node),
    ]));
    words.join(" ")
}

fn describe_target(target: &Target) -> String {
    let uid: String = target
        .uid
        .as_deref()
        .unwrap_or_default()
        .chars()
        .take(8)
        .collect();
    format!("{}({uid})", target.name.as_deref().unwrap_or_default())
}

fn named<const N: usize>(fields: [(&str, &Option<Text>); N]) -> impl Iterator<Item = String> {
    fields
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)))
}
