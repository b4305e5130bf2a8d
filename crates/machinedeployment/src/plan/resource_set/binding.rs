//! A Cluster's binding: which resources are due there, and the record of those that have been applied.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{content::Lookup, selection::selects};
use crate::{
    model::{
        BindingSpec, Cluster, ClusterResourceSet, ClusterResourceSetBinding, ResourceBinding,
        ResourceRef, SetBinding, conditions::stored_time, owners,
    },
    plan::scope::Scope,
};

pub struct View<'a> {
    pub cluster: Option<&'a Cluster>,
    pub binding: Option<&'a ClusterResourceSetBinding>,
    /// The sets of the namespace that are this process's, by name.
    pub sets: Vec<&'a ClusterResourceSet>,
    pub find: &'a dyn Fn(&ResourceRef) -> Lookup,
    pub scope: &'a Scope,
}

/// A resource that the Cluster has yet to get.
#[derive(Debug, PartialEq)]
pub struct Due {
    pub set: String,
    pub resource: ResourceRef,
    /// Objects that exist are replaced.
    pub replaces: bool,
}

pub struct Plan {
    /// None if there is to be none.
    pub binding: Option<ClusterResourceSetBinding>,
    pub due: Vec<Due>,
}

pub(super) fn is_due(
    binding: Option<&ClusterResourceSetBinding>,
    set: &ClusterResourceSet,
    resource: &ResourceRef,
    hash: &str,
) -> bool {
    let of_set = binding
        .into_iter()
        .flat_map(|it| &it.spec.bindings)
        .filter(|it| it.cluster_resource_set_name == set.name_any());
    let last = of_set
        .flat_map(|it| &it.resources)
        .find(|it| it.resource == *resource);
    last.is_none_or(|last| {
        !last.applied || set.spec.reapplies_changes() && last.hash.as_deref() != Some(hash)
    })
}

pub fn plan(view: &View) -> Plan {
    let mut plan = Plan {
        binding: None,
        due: Vec::new(),
    };
    let Some(cluster) = view
        .cluster
        .filter(|cluster| !owners::is_deleting(*cluster))
    else {
        return plan;
    };
    let mut binding = view.binding.cloned().unwrap_or_else(|| {
        let spec = BindingSpec {
            cluster_name: cluster.name_any(),
            bindings: Vec::new(),
        };
        let mut new = ClusterResourceSetBinding::new(&cluster.name_any(), spec);
        new.metadata.namespace = cluster.namespace();
        new
    });
    for &set in &view.sets {
        let name = set.name_any();
        if owners::is_deleting(set) {
            binding
                .spec
                .bindings
                .retain(|entry| entry.cluster_resource_set_name != name);
            owners::remove_if(&mut binding.metadata, |owner| owners::refers_to(owner, set));
        } else if selects(set, cluster) && view.scope.pause(&set.metadata, Some(cluster)).is_none()
        {
            owners::add(&mut binding.metadata, set, false);
            if binding
                .spec
                .bindings
                .iter()
                .all(|entry| entry.cluster_resource_set_name != name)
            {
                binding.spec.bindings.push(SetBinding {
                    cluster_resource_set_name: name.clone(),
                    resources: Vec::new(),
                });
            }
            let is_wanted = |resource: &&ResourceRef| matches!((view.find)(resource), Lookup::Found(it) if is_due(view.binding, set, resource, &it.hash));
            let due = |resource: &ResourceRef| Due {
                set: name.clone(),
                resource: resource.clone(),
                replaces: set.spec.reapplies_changes(),
            };
            plan.due
                .extend(set.spec.resources.iter().filter(is_wanted).map(due));
        }
    }
    plan.binding = (!binding.spec.bindings.is_empty()).then_some(binding);
    plan
}

/// Notes an attempt: the hash of what was `applied`, or none if it failed. One more failure changes nothing.
pub fn record(
    binding: &mut ClusterResourceSetBinding,
    due: &Due,
    applied: Option<String>,
    now: Timestamp,
) {
    let Some(entry) = binding
        .spec
        .bindings
        .iter_mut()
        .find(|it| it.cluster_resource_set_name == due.set)
    else {
        return;
    };
    let attempt = ResourceBinding {
        resource: due.resource.clone(),
        applied: applied.is_some(),
        hash: applied,
        last_applied_time: Some(stored_time(now)),
    };
    match entry
        .resources
        .iter_mut()
        .find(|it| it.resource == due.resource)
    {
        Some(last) if !last.applied && !attempt.applied => {}
        Some(last) => *last = attempt,
        None => entry.resources.push(attempt),
    }
}
