//! Who owns which field.
//!
//! Cluster API's manager passes labels, annotations and a few fields down by server-side apply, and so can remove
//! only what its own field manager alone owns. Trimtab therefore assigns what it passes down to that manager, and
//! takes what that manager owns as its own to remove.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use serde_json::{Value, json};
use trimtab_common::upstream::Program;

use super::names;
use crate::NAME;

/// Below a Machine's spec, the fields that change in place.
const IN_PLACE: [&str; 4] = ["minReadySeconds", "readinessGates", "taints", "deletion"];

/// An object that takes fields from a parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Child {
    Set,
    Machine,
    /// A bootstrap config or an infrastructure machine.
    Clone,
}

impl Child {
    const ALL: [Self; 3] = [Self::Set, Self::Machine, Self::Clone];

    fn applier(self) -> &'static str {
        match self {
            Self::Set => "capi-machinedeployment",
            Self::Machine => "capi-machineset",
            Self::Clone => "capi-machineset-metadata",
        }
    }

    /// The paths of the fields that `meta`'s object may have from its parent.
    fn inherited_paths(self, meta: &ObjectMeta) -> Vec<Vec<&str>> {
        let labels =
            recorded(meta, names::INHERITED_LABELS).map(|key| vec!["metadata", "labels", key]);
        let annotations = recorded(meta, names::INHERITED_ANNOTATIONS)
            .map(|key| vec!["metadata", "annotations", key]);
        let mut paths: Vec<_> = labels.chain(annotations).collect();
        match self {
            Self::Set => {
                paths.extend(IN_PLACE.map(|field| vec!["spec", "template", "spec", field]));
                paths.extend([
                    vec!["metadata", "annotations", names::DISABLE_CREATE],
                    vec!["spec", "template", "metadata"],
                    vec!["spec", "deletion"],
                    vec!["spec", "machineNaming"],
                ]);
            }
            Self::Machine => paths.extend(IN_PLACE.map(|field| vec!["spec", field])),
            Self::Clone => {}
        }
        paths
    }
}

/// The keys that are listed in one of Trimtab's annotations.
pub fn recorded<'a>(
    meta: &'a ObjectMeta,
    annotation: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let list = meta
        .annotations
        .as_ref()
        .and_then(|all| all.get(annotation));
    list.into_iter().flat_map(|list| list.split_terminator(','))
}

fn entries(meta: &ObjectMeta) -> impl Iterator<Item = &ManagedFieldsEntry> {
    meta.managed_fields.iter().flatten()
}

fn is_by(entry: &ManagedFieldsEntry, manager: &str, subresource: Option<&str>) -> bool {
    entry.manager.as_deref() == Some(manager) && entry.subresource.as_deref() == subresource
}

fn is_applier(entry: &ManagedFieldsEntry) -> bool {
    Child::ALL
        .iter()
        .any(|child| is_by(entry, child.applier(), None))
}

fn owned<'a>(entry: &'a ManagedFieldsEntry, path: &[&str]) -> Option<&'a Value> {
    path.iter()
        .try_fold(&entry.fields_v1.as_ref()?.0, |fields, name| {
            fields.get(format!("f:{name}"))
        })
}

/// The keys of the `labels` or the `annotations` that the manager takes to have come from the parent.
pub fn applied_keys<'a>(meta: &'a ObjectMeta, part: &'a str) -> impl Iterator<Item = &'a str> {
    entries(meta)
        .filter(|entry| is_applier(entry))
        .filter_map(move |entry| owned(entry, &["metadata", part])?.as_object())
        .flat_map(|keys| keys.keys().filter_map(|key| key.strip_prefix("f:")))
}

fn owns_observed_generation(entry: &ManagedFieldsEntry) -> bool {
    entry
        .manager
        .as_deref()
        .is_some_and(|it| Program::ClusterApiManager.writes_as(it))
        && entry.subresource.as_deref() == Some("status")
        && owned(entry, &["status", "observedGeneration"]).is_some()
}

/// Whether the manager was the last to change `status.observedGeneration`, which no provider writes.
pub fn was_observed_by_manager(meta: &ObjectMeta) -> bool {
    entries(meta).any(owns_observed_generation)
}

/// The paths of inherited fields that are still owned by Trimtab's field manager.
pub fn not_handed_over(meta: &ObjectMeta, child: Child) -> Vec<Vec<&str>> {
    let Some(own) = entries(meta).find(|entry| is_by(entry, NAME, None)) else {
        return Vec::new();
    };
    let mut paths = child.inherited_paths(meta);
    paths.retain(|path| owned(own, path).is_some());
    paths
}

/// Shrinks the entries, which are most of an object's size, to what this module reads. They stay whole while
/// [`hand_over`] has something to do, since a write replaces the whole list.
pub fn shrink(meta: &mut ObjectMeta, child: Option<Child>) {
    if child.is_some_and(|child| !not_handed_over(meta, child).is_empty()) {
        return;
    }
    let summary = |entry: &ManagedFieldsEntry| {
        let fields = if owns_observed_generation(entry) {
            json!({ "f:status": { "f:observedGeneration": {} } })
        } else if is_applier(entry) {
            let part = |name| owned(entry, &["metadata", name]);
            let [labels, annotations] = ["labels", "annotations"].map(part);
            labels.or(annotations)?;
            json!({ "f:metadata": { "f:labels": labels, "f:annotations": annotations } })
        } else {
            return None;
        };
        Some(ManagedFieldsEntry {
            manager: entry.manager.clone(),
            operation: entry.operation.clone(),
            subresource: entry.subresource.clone(),
            fields_v1: Some(FieldsV1(fields)),
            ..ManagedFieldsEntry::default()
        })
    };
    meta.managed_fields = Some(entries(meta).filter_map(summary).collect());
}

/// Assigns the inherited fields that Trimtab has written to `stored` to the manager's field manager, in `wanted`.
pub fn hand_over(stored: &ObjectMeta, wanted: &mut ObjectMeta, child: Child) {
    let paths = not_handed_over(stored, child);
    if paths.is_empty() {
        return;
    }
    let mut all: Vec<_> = entries(stored).cloned().collect();
    let mut applier = match all
        .iter()
        .position(|entry| is_by(entry, child.applier(), None))
    {
        Some(position) => all.remove(position),
        None => ManagedFieldsEntry {
            manager: Some(child.applier().into()),
            operation: Some("Apply".into()),
            fields_type: Some("FieldsV1".into()),
            ..ManagedFieldsEntry::default()
        },
    };
    for own in all.iter_mut().filter(|entry| is_by(entry, NAME, None)) {
        applier.api_version = applier.api_version.take().or(own.api_version.clone());
        for path in &paths {
            move_field(
                &mut own.fields_v1.get_or_insert_default().0,
                &mut applier.fields_v1.get_or_insert_default().0,
                path,
            );
        }
    }
    all.push(applier);
    wanted.managed_fields = Some(all);
}

fn move_field(from: &mut Value, to: &mut Value, path: &[&str]) {
    let (Some(siblings), [first, rest @ ..]) = (from.as_object_mut(), path) else {
        return;
    };
    let name = format!("f:{first}");
    let Some(mut field) = siblings.remove(&name) else {
        return;
    };
    if !to.is_object() {
        *to = json!({});
    }
    if rest.is_empty() {
        unite(&mut to[&name], field);
        return;
    }
    move_field(&mut field, &mut to[&name], rest);
    // An empty set of children would claim the field itself.
    if field != json!({}) {
        siblings.insert(name, field);
    }
}

fn unite(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(into), Value::Object(more)) => {
            for (name, field) in more {
                unite(into.entry(name).or_insert(Value::Null), field);
            }
        }
        (into, more) => *into = more,
    }
}
