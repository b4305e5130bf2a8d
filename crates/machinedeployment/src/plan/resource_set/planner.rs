//! Plans a `ClusterResourceSet`.

use kube::ResourceExt;

use super::{
    binding,
    content::Lookup,
    selection::{selector, selects},
    view::{OwnedResource, Plan, View},
};
use crate::{
    model::{
        ResourceRef,
        conditions::{ConditionType, Editor, Reason},
        names, owners,
    },
    plan::{problem::Problem, summary},
};

const APPLIED: ConditionType = ConditionType::ResourcesApplied;

pub fn plan(view: &View) -> Plan {
    let stored = view.set;
    let mut plan = Plan {
        set: stored.clone(),
        owned: Vec::new(),
    };
    let pause = view.scope.pause(&stored.metadata, None);
    let status = plan.set.status.get_or_insert_default();
    let mut editor = Editor::new(&mut status.conditions, stored.metadata.generation, view.now);
    view.scope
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
            Ok(()) => editor.set(APPLIED, true, Reason::Applied, ""),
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
        .clusters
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
            return Err(Problem::new(Reason::NotApplied, message));
        }
    }
    Ok(())
}
