//! Which Service a name means, and errors that say which part of it is wrong.

use anyhow::bail;
use k8s_openapi::api::core::v1::Namespace;
use serde::de::IgnoredAny;
use trimtab_common::{
    Api, Collection, Key,
    command::{Namespaces, ObjectName},
};

use crate::model::collections::SERVICES;

pub(super) async fn service_key(
    api: &Api,
    name: &ObjectName,
    namespaces: &Namespaces,
) -> anyhow::Result<Key> {
    let key = namespaces.key(name, &["svc", "service", "services"], api.namespace())?;
    // A namespace may be called `svc`, and NAMESPACE/NAME must go on reaching its Services.
    if namespaces.namespace.is_none()
        && let Some(literal) = name.in_prefixed_namespace().filter(|it| *it != key)
        && let Ok(Some(IgnoredAny)) = api
            .get(&SERVICES.within(&literal.namespace), &literal.name)
            .await
    {
        return Ok(literal);
    }
    Ok(key)
}

/// Fails if `namespace` is known not to exist. It passes for a user who may not read namespaces, and for "".
pub(super) async fn check_namespace(api: &Api, namespace: &str) -> anyhow::Result<()> {
    if !namespace.is_empty()
        && let Ok(None) = api
            .get::<IgnoredAny>(&Collection::of::<Namespace>(), namespace)
            .await
    {
        bail!("there is no namespace {namespace:?}");
    }
    Ok(())
}

/// The error for a Service that was not found, which names the part of `key` that is wrong.
pub(super) async fn unknown_service(api: &Api, key: &Key) -> anyhow::Error {
    let wrong_namespace = check_namespace(api, &key.namespace).await.err();
    wrong_namespace.unwrap_or_else(|| {
        anyhow::anyhow!(
            "there is no Service {:?} in namespace {:?}",
            key.name,
            key.namespace
        )
    })
}
