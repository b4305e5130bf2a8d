//! `status.versions`: how many Machines run each version of Kubernetes.

use std::collections::BTreeMap;

use super::validation;
use crate::model::{Machine, VersionCount};

/// The longest list that Cluster API's CRDs take on a deployment or a set.
pub const MOST_IN_GROUP: usize = 100;
/// The same on a Cluster.
pub const MOST_IN_CLUSTER: usize = 32;

/// What a Machine's kubelet reports or, until it does, what the Machine asks for.
pub fn of_machine(machine: &Machine) -> Option<VersionCount> {
    let node_info = machine.status.as_ref().and_then(|it| it.node_info.as_ref());
    let reported = node_info.and_then(|info| info["kubeletVersion"].as_str());
    let version = reported
        .filter(|version| !version.is_empty())
        .or(machine.spec.version.as_deref())?;
    Some(VersionCount {
        version: version.into(),
        replicas: Some(1),
    })
}

/// Adds the counts up by version. The oldest comes first, and what is no version last.
pub fn total(counts: impl IntoIterator<Item = VersionCount>, most: usize) -> Vec<VersionCount> {
    let mut sums = BTreeMap::<String, i32>::new();
    for count in counts {
        let sum = sums.entry(count.version).or_default();
        *sum = sum.saturating_add(count.replicas.unwrap_or(0));
    }
    let mut totals: Vec<_> = sums
        .into_iter()
        .filter(|(version, _)| (1..=256).contains(&version.len()))
        .map(|(version, sum)| VersionCount {
            version,
            // A managed control plane has no replicas, and the CRDs refuse a zero.
            replicas: Some(sum).filter(|sum| *sum > 0),
        })
        .collect();
    totals.sort_by_cached_key(|count| {
        let version = validation::version(&count.version);
        (version.is_none(), version)
    });
    totals.truncate(most);
    totals
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::tests::{machine, parse};

    #[test]
    fn the_kubelets_word_counts_once_there_is_one() {
        for (node_info, expected) in [
            (json!(null), "v1.33.0"),
            (json!({ "kubeletVersion": "" }), "v1.33.0"),
            (json!({ "kubeletVersion": "v1.32.4+k3s1" }), "v1.32.4+k3s1"),
        ] {
            let machine = machine("m", 2020, json!({ "status": { "nodeInfo": node_info } }));
            assert_eq!(of_machine(&machine).unwrap().version, expected);
        }
    }

    #[test]
    fn versions_are_added_up_and_listed_from_old_to_new() {
        let count =
            |version, replicas: Option<i32>| json!({ "version": version, "replicas": replicas });
        let counts: Vec<VersionCount> = parse(json!([
            count("latest", Some(1)),
            count("v1.33.10", Some(1)),
            count("v1.33.9", Some(0)),
            count("", Some(1)),
            count("v1.33.10", Some(2)),
        ]));
        assert_eq!(
            json!(total(counts.clone(), 9)),
            json!([
                count("v1.33.9", None),
                count("v1.33.10", Some(3)),
                count("latest", Some(1))
            ])
        );
        assert_eq!(total(counts, 2).len(), 2);
    }
}
