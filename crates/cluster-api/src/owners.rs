//! Owner references and finalizers. An owner is known by its kind, name and UID.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use trimtab_common::Key;

/// Any of the kinds that have a fixed type.
pub trait Object: Resource<DynamicType = ()> {}

impl<K: Resource<DynamicType = ()>> Object for K {}

pub fn key(meta: &ObjectMeta) -> Key {
    Key::new(
        meta.namespace.as_deref().unwrap_or_default(),
        meta.name.as_deref().unwrap_or_default(),
    )
}

pub fn all(meta: &ObjectMeta) -> impl Iterator<Item = &OwnerReference> {
    meta.owner_references.iter().flatten()
}

pub fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    all(meta).find(|owner| owner.controller == Some(true))
}

pub fn refers_to<K: Object>(reference: &OwnerReference, owner: &K) -> bool {
    let meta = owner.meta();
    reference.kind == K::kind(&())
        && Some(&reference.name) == meta.name.as_ref()
        && Some(&reference.uid) == meta.uid.as_ref()
}

pub fn is_controlled_by(meta: &ObjectMeta, owner: &impl Object) -> bool {
    meta.namespace == owner.meta().namespace
        && controller(meta).is_some_and(|reference| refers_to(reference, owner))
}

/// Adds `owner`, in place of any reference to an object of its kind and name.
pub fn add<K: Object>(meta: &mut ObjectMeta, owner: &K, as_controller: bool) {
    if all(meta).any(|it| refers_to(it, owner) && (!as_controller || it.controller == Some(true))) {
        return;
    }
    let owners = meta.owner_references.get_or_insert_default();
    owners.retain(|it| it.kind != K::kind(&()) || it.name != owner.name_any());
    let flag = as_controller.then_some(true);
    owners.extend(owner.owner_ref(&()).map(|it| OwnerReference {
        controller: flag,
        block_owner_deletion: flag,
        ..it
    }));
}

/// Removes every owner of kind `K`.
pub fn remove<K: Object>(meta: &mut ObjectMeta) {
    remove_if(meta, |owner| owner.kind == K::kind(&()));
}

pub fn remove_if(meta: &mut ObjectMeta, is_unwanted: impl Fn(&OwnerReference) -> bool) {
    if let Some(owners) = &mut meta.owner_references {
        owners.retain(|owner| !is_unwanted(owner));
    }
}

pub fn set_finalizer(meta: &mut ObjectMeta, name: &str, present: bool) {
    match meta
        .finalizers
        .iter()
        .flatten()
        .position(|finalizer| finalizer == name)
    {
        Some(position) if !present => {
            drop(meta.finalizers.get_or_insert_default().remove(position));
        }
        None if present => meta
            .finalizers
            .get_or_insert_default()
            .push(name.to_owned()),
        _ => {}
    }
}

pub fn is_deleting(object: &impl Object) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// The garbage collector is to release the object's children, as `kubectl delete --cascade=orphan` asks.
pub fn is_orphaning(object: &impl Object) -> bool {
    object
        .finalizers()
        .iter()
        .any(|finalizer| finalizer == "orphan")
}

/// When an object was created, in Unix seconds.
pub fn created(object: &impl Object) -> i64 {
    object
        .meta()
        .creation_timestamp
        .as_ref()
        .map_or(0, |time| time.0.as_second())
}
