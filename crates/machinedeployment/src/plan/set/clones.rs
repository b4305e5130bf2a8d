//! The bootstrap config and the infrastructure machine of a new Machine.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    model::{Machine, Reference, json::pruned, names, owners, owners::Object},
    plan::inherit,
};

/// The clone of `template` for `machine`, which `owner` owns without controlling it.
pub fn clone_of(
    template: &Value,
    reference: &Reference,
    api_version: &str,
    machine: &Machine,
    owner: &impl Object,
) -> Value {
    let mut clone = Some(template["spec"]["template"].clone())
        .filter(Value::is_object)
        .unwrap_or(json!({}));
    let own: ObjectMeta = serde_json::from_value(clone["metadata"].take()).unwrap_or_default();
    let mut meta = ObjectMeta {
        name: Some(machine.name_any()),
        labels: own.labels,
        annotations: own.annotations,
        ..ObjectMeta::default()
    };
    let inherited = inherit::inherited(&machine.metadata);
    inherit::apply(&mut meta, &inherited.labels, &inherited.annotations);
    meta.annotations.get_or_insert_default().extend([
        (names::CLONED_FROM_NAME.into(), reference.name.clone()),
        (
            names::CLONED_FROM_KIND.into(),
            format!("{}.{}", reference.kind, reference.api_group),
        ),
    ]);
    owners::add(&mut meta, owner, false);
    clone["apiVersion"] = api_version.into();
    clone["kind"] = reference.cloned_as("").kind.into();
    clone["metadata"] = pruned(&meta);
    clone
}
