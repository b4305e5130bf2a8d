//! Which objects are left as they are while another cannot be read.
//!
//! The cache has an old state of an unreadable object, or none. Either way a plan that counted on it could make or
//! delete the wrong Machines.

use kube::api::ObjectMeta;

use crate::model::{names, owners};

/// An object of any kind.
#[derive(Clone, Copy)]
pub struct Described<'a> {
    pub kind: &'a str,
    pub meta: &'a ObjectMeta,
}

/// Whether the plan for `object`, of the Cluster `cluster_name`, needs `unreadable`.
pub fn depends_on(object: Described, cluster_name: &str, unreadable: Described) -> bool {
    if object.meta.namespace != unreadable.meta.namespace {
        return false;
    }
    let name = object.meta.name.as_deref();
    let label = |key: &str| {
        unreadable
            .meta
            .labels
            .as_ref()?
            .get(key)
            .map(String::as_str)
    };
    let controls = |owner: Described, child: Described| {
        owners::controller(child.meta)
            .is_some_and(|reference| Some(&reference.uid) == owner.meta.uid.as_ref())
    };
    let is_deleting = object.meta.deletion_timestamp.is_some();
    let is_of_cluster = label(names::CLUSTER_NAME) == Some(cluster_name);
    let is_needed = match (object.kind, unreadable.kind) {
        (_, "Cluster") => unreadable.meta.name.as_deref() == Some(cluster_name),
        (own, other) if own == other => unreadable.meta.name.as_deref() == name,
        ("MachineDeployment", "Machine") => label(names::DEPLOYMENT_NAME) == name,
        ("MachineHealthCheck", "Machine") => is_of_cluster,
        ("Machine", "MachineDrainRule") => is_deleting,
        ("Cluster", _) => is_deleting && is_of_cluster,
        _ => false,
    };
    is_needed || controls(object, unreadable) || controls(unreadable, object)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `Kind/name`, then `<owner` for its controller, and `!` if it is being deleted.
    fn meta(text: &str) -> (&str, ObjectMeta) {
        let (kind, rest) = text.trim_end_matches('!').split_once('/').unwrap();
        let (name, owner) = rest.split_once('<').unwrap_or((rest, "nobody"));
        let meta = json!({
            "name": name,
            "uid": name,
            "deletionTimestamp": text.ends_with('!').then_some("2026-01-01T00:00:00Z"),
            "labels": { names::CLUSTER_NAME: "c", names::DEPLOYMENT_NAME: "md" },
            "ownerReferences": [{ "apiVersion": "", "kind": "", "name": owner, "uid": owner, "controller": true }],
        });
        (kind, serde_json::from_value(meta).unwrap())
    }

    #[test]
    fn only_what_needs_an_unreadable_object_is_held() {
        for (object, unreadable, is_held) in [
            ("MachineDeployment/md", "MachineDeployment/md", true),
            ("MachineDeployment/other", "MachineDeployment/md", false),
            ("MachineSet/s<md", "MachineDeployment/md", true),
            ("MachineSet/t<other", "MachineDeployment/md", false),
            ("MachineDeployment/md", "MachineSet/s<md", true),
            ("MachineDeployment/md", "Machine/m<s", true),
            ("MachineSet/s<md", "Machine/m<s", true),
            ("Machine/n<s", "Machine/m<s", false),
            ("MachineHealthCheck/h", "Machine/m<s", true),
            ("Machine/m<s", "Cluster/c", true),
            ("Machine/m<s", "Cluster/d", false),
            ("Cluster/c", "MachineDeployment/md", false),
            ("Cluster/c!", "MachineDeployment/md", true),
            ("Machine/m<s", "MachineDrainRule/r", false),
            ("Machine/m<s!", "MachineDrainRule/r", true),
        ] {
            let parts = [meta(object), meta(unreadable)];
            let [first, second] = parts
                .each_ref()
                .map(|(kind, meta)| Described { kind, meta });
            assert_eq!(
                depends_on(first, "c", second),
                is_held,
                "{object} on {unreadable}"
            );
        }
    }
}
