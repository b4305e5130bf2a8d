//! A `ClusterResourceSet`: which Clusters it is for, and how far it has got with them. What each Cluster is sent is
//! planned with its binding, so that one that does not answer holds up no other.

pub mod binding;
pub mod content;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{ResourceExt, core::Selector};
use trimtab_common::conditions::Editor;

use self::content::Lookup;
use super::{Problem, standing::Claim, summary, validation};
use crate::model::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, ResourceRef, names, owners,
};

const APPLIED: &str = "ResourcesApplied";

/// A Cluster of the set's namespace.
pub struct Recipient<'a> {
    pub cluster: &'a Cluster,
    pub binding: Option<&'a ClusterResourceSetBinding>,
    /// Why the last attempt to send it this set's resources failed.
    pub failure: Option<String>,
}

pub struct View<'a> {
    pub set: &'a ClusterResourceSet,
    /// By name.
    pub recipients: Vec<Recipient<'a>>,
    /// Whether any binding still has an entry for the set.
    pub is_bound: bool,
    pub find: &'a dyn Fn(&ResourceRef) -> Lookup,
    pub claim: &'a Claim,
    pub now: Timestamp,
}

pub struct Plan {
    pub set: ClusterResourceSet,
    /// Resources as they are, and with the set as an owner, which has `clusterctl move` take them along.
    pub owned: Vec<OwnedResource>,
}

pub struct OwnedResource {
    pub resource: ResourceRef,
    pub old: ObjectMeta,
    pub new: ObjectMeta,
}

fn selector(set: &ClusterResourceSet) -> Result<Selector, Problem> {
    Selector::try_from(set.spec.cluster_selector.clone())
        .map_err(|error| Problem::new("InvalidSpec", format!("spec.clusterSelector: {error}")))
}

/// An empty selector selects no Cluster.
fn selects(set: &ClusterResourceSet, cluster: &Cluster) -> bool {
    !owners::is_deleting(cluster)
        && selector(set)
            .is_ok_and(|it| !it.selects_all() && validation::selects(&it, Some(cluster.labels())))
}

pub fn plan(view: &View) -> Plan {
    let stored = view.set;
    let mut plan = Plan {
        set: stored.clone(),
        owned: Vec::new(),
    };
    let pause = view.claim.pause(&stored.metadata, None);
    let status = plan.set.status.get_or_insert_default();
    let mut editor = Editor::new(&mut status.conditions, stored.metadata.generation, view.now);
    view.claim
        .report_pause(&stored.metadata, pause.as_deref(), &mut editor);
    if pause.is_some() {
        return plan;
    }
    if owners::is_deleting(stored) {
        if !view.is_bound {
            owners::set_finalizer(&mut plan.set.metadata, names::RESOURCE_SET_FINALIZER, false);
        }
        return plan;
    }
    summary::report_problem(&mut editor, selector(stored).err().as_ref());
    let lookups: Vec<_> = stored
        .spec
        .resources
        .iter()
        .map(|it| (it, (view.find)(it)))
        .collect();
    // Until each resource has been read, what is stored stands.
    if lookups.iter().all(|(_, lookup)| *lookup != Lookup::Pending) {
        match check_applied(view, &lookups) {
            Ok(()) => editor.set(APPLIED, true, "Applied", ""),
            Err(problem) => editor.set(APPLIED, false, problem.reason, &problem.message),
        }
        status.observed_generation = stored.metadata.generation;
    }
    owners::set_finalizer(&mut plan.set.metadata, names::RESOURCE_SET_FINALIZER, true);
    plan.set
        .spec
        .strategy
        .get_or_insert_with(|| "ApplyOnce".into());
    for (resource, lookup) in lookups {
        if let Lookup::Found(summary) = lookup
            && plan.owned.iter().all(|it| it.resource != *resource)
        {
            let mut new = summary.metadata.clone();
            owners::add(&mut new, stored, false);
            plan.owned.push(OwnedResource {
                resource: resource.clone(),
                old: summary.metadata.clone(),
                new,
            });
        }
    }
    plan
}

fn check_applied(view: &View, lookups: &[(&ResourceRef, Lookup)]) -> Result<(), Problem> {
    let selected: Vec<_> = view
        .recipients
        .iter()
        .filter(|it| selects(view.set, it.cluster))
        .collect();
    for (resource, lookup) in lookups {
        let summary = match lookup {
            Lookup::Found(summary) => summary,
            Lookup::Unusable(problem) => return Err(problem.clone()),
            Lookup::Pending => continue,
        };
        let mut waiting = selected
            .iter()
            .filter(|it| binding::is_due(it.binding, view.set, resource, &summary.hash));
        if let Some(first) = waiting.next() {
            let why = first
                .failure
                .as_ref()
                .map(|why| format!(": {why}"))
                .unwrap_or_default();
            let message = format!(
                "{} Clusters lack {resource}, such as {}{why}",
                waiting.count() + 1,
                first.cluster.name_any()
            );
            return Err(Problem::new("NotApplied", message));
        }
    }
    Ok(())
}
