//! Errors that say which part of a name is wrong.

use anyhow::bail;
use k8s_openapi::api::core::v1::Namespace;
use trimtab_common::{Api, Collection, Key};

/// Fails if `namespace` is known not to exist. It passes for a user who may not read namespaces.
pub(super) async fn check_namespace(api: &Api, namespace: &str) -> anyhow::Result<()> {
    if let Ok(None) = api
        .get::<serde::de::IgnoredAny>(&Collection::of::<Namespace>(), namespace)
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
