//! Providers' templates, whose kinds are known only at run time: where they are, and whether they have the finalizer.

use foldhash::HashMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, ObjectMeta};
use kube::core::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use serde_json::json;
use trimtab_cluster_api::{GroupKind, names::TEMPLATE_FINALIZER, owners};
use trimtab_common::{
    Api, ApiError, Collection, Write,
    watch::{Event, Source},
};

use super::{Meta, Patch, TemplateKey};

/// Where nearly all providers have their kinds.
pub const GROUPS: [&str; 2] = [
    "bootstrap.cluster.x-k8s.io",
    "infrastructure.cluster.x-k8s.io",
];

#[derive(Deserialize)]
pub struct Template {
    pub metadata: ObjectMeta,
}

impl Template {
    pub fn is_kept(&self) -> bool {
        let mut finalizers = self.metadata.finalizers.iter().flatten();
        finalizers.any(|it| it == TEMPLATE_FINALIZER)
    }

    /// The write that adds or removes the finalizer; none if it is as wanted.
    pub fn keep(&self, kind: &Collection, is_in_use: bool) -> Option<Write> {
        if self.is_kept() == is_in_use {
            return None;
        }
        let mut wanted = self.metadata.clone();
        owners::set_finalizer(&mut wanted, TEMPLATE_FINALIZER, is_in_use);
        let mut patch = Patch::new(&Meta::of(&self.metadata));
        patch.change["metadata"]["finalizers"] = json!(wanted.finalizers);
        Some(patch.into_write(kind))
    }
}

/// The namespaced kinds in some API groups.
#[derive(Clone, Default)]
pub struct Kinds(pub HashMap<GroupKind, Collection>);

impl Kinds {
    /// Providers share a group and not its versions, so each kind is taken in the most preferred one that has it.
    pub async fn discover(api: &Api, is_wanted: impl Fn(&str) -> bool) -> Result<Self, ApiError> {
        let served: APIGroupList = api.document("/apis").await?;
        let mut kinds = Self::default();
        for group in served.groups.iter().filter(|it| is_wanted(&it.name)) {
            for version in &group.versions {
                let list = api.discover(&version.group_version).await?;
                let resources = list.into_iter().flat_map(|it| it.resources);
                for resource in resources.filter(|it| it.namespaced && !it.name.contains('/')) {
                    let kind = GroupVersionKind::gvk(&group.name, &version.version, &resource.kind);
                    let plural = &resource.name;
                    let collection = ApiResource::from_gvk_with_plural(&kind, plural);
                    kinds
                        .0
                        .entry(GroupKind::new(&group.name, &resource.kind))
                        .or_insert(Collection::dynamic(collection));
                }
            }
        }
        Ok(kinds)
    }

    pub fn templates(&self) -> impl Iterator<Item = (&GroupKind, &Collection)> {
        self.0
            .iter()
            .filter(|(it, _)| it.kind.ends_with("Template"))
    }
}

/// Calls `each` with every template of one kind.
pub async fn list(
    api: &Api,
    kind: &GroupKind,
    collection: Collection,
    mut each: impl FnMut(TemplateKey, Template),
) -> Result<(), ApiError> {
    let handle = |event: Event<Template>| {
        if let Event::InitApply(template) = event {
            let key = TemplateKey {
                kind: kind.clone(),
                key: owners::key(&template.metadata),
            };
            each(key, template);
        }
    };
    Source::json(collection, |it| it).list(api, handle).await
}
