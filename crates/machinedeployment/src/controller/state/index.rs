//! How cached objects are found.

use trimtab_common::{Cache, Key, Text};

use crate::model::{MachineSpec, Reference, owners, owners::Object};

/// What an object can be found by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IndexKey {
    /// The UID of its controller.
    Owner(Text),
    /// It has no controller, and is in this namespace.
    Orphan(Text),
    Namespace(Text),
    Cluster(Key),
    /// It refers to the provider's object of this kind and key.
    Refers(Text, Key),
    /// Its Cluster and its provider ID.
    Host(Key, Text),
}

impl IndexKey {
    pub fn owned_by(owner: &impl Object) -> Self {
        Self::Owner(owner.meta().uid.as_deref().unwrap_or_default().into())
    }
}

pub fn cluster_of(object: &impl Object, name: &str) -> Key {
    Key::of(object).sibling(name)
}

pub(super) fn index<'a>(
    object: &impl Object,
    cluster: &str,
    references: impl IntoIterator<Item = &'a Reference>,
) -> Vec<IndexKey> {
    let key = Key::of(object);
    let owner = match owners::controller(object.meta()) {
        Some(owner) => IndexKey::Owner(owner.uid.as_str().into()),
        None => IndexKey::Orphan(key.namespace.clone()),
    };
    let references = references
        .into_iter()
        .map(|it| IndexKey::Refers(it.kind.as_str().into(), key.sibling(&it.name)));
    references
        .chain([
            owner,
            IndexKey::Cluster(key.sibling(cluster)),
            IndexKey::Namespace(key.namespace.clone()),
        ])
        .collect()
}

pub(super) fn index_by_spec(object: &impl Object, spec: &MachineSpec) -> Vec<IndexKey> {
    let mut keys = index(object, &spec.cluster_name, spec.references());
    keys.extend(
        spec.provider_id
            .as_deref()
            .map(|id| IndexKey::Host(cluster_of(object, &spec.cluster_name), id.into())),
    );
    keys
}

/// The objects that are indexed by `key`, by name.
pub fn sorted<'a, K: Object>(cache: &'a Cache<K, IndexKey>, key: &IndexKey) -> Vec<&'a K> {
    let mut found: Vec<_> = cache.find(key).map(|object| &**object).collect();
    found.sort_by_key(|&object| &object.meta().name);
    found
}

/// The objects of `cache` that `owner` controls, oldest first.
pub fn children<'a, K: Object>(cache: &'a Cache<K, IndexKey>, owner: &impl Object) -> Vec<&'a K> {
    let found = cache.find(&IndexKey::owned_by(owner)).map(|child| &**child);
    let mut children: Vec<_> = found
        .filter(|child| owners::is_controlled_by(child.meta(), owner))
        .collect();
    children.sort_by_key(|&child| (owners::created(child), &child.meta().name));
    children
}

/// The controller of `child`, if that is in `cache`.
pub fn parent<'a, K: Object>(cache: &'a Cache<K, IndexKey>, child: &impl Object) -> Option<&'a K> {
    let owner = cache.get(&Key::of(child).sibling(&owners::controller(child.meta())?.name))?;
    owners::is_controlled_by(child.meta(), &**owner).then_some(owner)
}

pub fn orphans<'a, K: Object>(cache: &'a Cache<K, IndexKey>, beside: &Key) -> Vec<&'a K> {
    cache
        .find(&IndexKey::Orphan(beside.namespace.clone()))
        .map(|orphan| &**orphan)
        .collect()
}
